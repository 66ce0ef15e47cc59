from tensor.frameworks.base cimport Framework
from tensor.exchange.plan cimport Plan
from tensor.view cimport View


cdef class Producer(View):
    pass
