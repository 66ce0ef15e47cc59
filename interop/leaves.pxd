cimport cython

from tensor.plan cimport Plan
from tensor.view cimport Deferred, View


@cython.final
cdef class Ties:
    cdef dict first_seen

    cdef list slot(self, Plan plan, object request)


cdef tuple open_nest(object nest)
