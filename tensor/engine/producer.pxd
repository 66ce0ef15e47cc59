from tensor.exchange.frameworks.base cimport Framework
from tensor.exchange.plan cimport Plan
from tensor.core.view cimport View


cdef class Producer(View):
    pass
