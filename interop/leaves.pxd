cimport cython

from tensor.view cimport Deferred, Shard, View


@cython.final
cdef class Ties:
    cdef dict first_seen

    cdef list slot(self, View view, object request)


cdef tuple open_nest(object nest)
