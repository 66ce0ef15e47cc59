cimport cython
from libc.stdint cimport int64_t

from tensor.exchange.frameworks.base cimport Framework
from tensor.exchange.plan cimport Plan, Request
from tensor.core.view cimport Deferred, View

ctypedef struct Sighting:
    size_t key_start  # in `keys`
    size_t key_length  # 0 in a free place of the table
    Py_ssize_t leaf_index


@cython.final
cdef class Ties:
    cdef Sighting* table
    cdef int place_bits
    cdef int64_t* keys
    cdef size_t keys_length
    cdef size_t keys_room
    cdef dict oddities
    cdef list kept

    cdef Py_ssize_t first_like(self, Py_ssize_t index, object leaf, Framework source, Plan plan, Request request)
    cdef size_t write_key(self, Plan plan, Request request) except 0
