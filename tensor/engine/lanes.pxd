from tensor.array cimport Tensor
from tensor.dlpack.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut

ctypedef struct Lane:  # one line of a table, along the axis that is indexed
    Py_ssize_t length
    Py_ssize_t stride  # in bytes
    Py_ssize_t itemsize
    bint is_adding
    bint has_bad_index


cdef class TakeAlongAxis(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class AddAlongAxis(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
