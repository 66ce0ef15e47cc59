from libc.stdint cimport int64_t

from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut
from tensor.fastpaths.loops cimport Elementwise
from tensor.host.sweep cimport Chain, LoopCall

ctypedef struct Rows:
    char* table
    char* picked  # a row for each index
    int64_t* indices
    Py_ssize_t index_count
    Py_ssize_t row_count
    Py_ssize_t row_bytes
    int part_count
    LoopCall* add


cdef class GatherRows(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class ScatterAdd(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Pick(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Place(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cpdef bint add_at(Tensor total, Tensor values, tuple arrays, object index) except -1
cdef Tensor float_zeros(DType dtype, tuple extents)
