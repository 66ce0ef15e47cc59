cimport cython

from tensor.core.view cimport View
from tensor.nests.walk cimport Structure


@cython.final
cdef class Layout:
    cdef readonly Structure structure
    cdef readonly tuple positions
    cdef readonly list statics

    cpdef fill(self, object arrays)


cdef class Splitter:
    cpdef as_input(self, object leaf)
    cpdef as_static(self, object leaf)
    cpdef key_of(self, object static)
    cpdef tuple signature(self, object leaves, Structure structure)


cpdef tuple flatten_call(tuple args, dict kwargs)
cpdef bint is_scalar(object leaf)
cpdef bint is_held_weakly(object static)
cpdef tuple static_key(object value)
cpdef list selected(object items, object positions)
cpdef list replaced(object items, object positions, object values)
