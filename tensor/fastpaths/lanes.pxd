from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut

ctypedef struct Lane:  # one line of a table, along the axis that is indexed
    Py_ssize_t length
    Py_ssize_t stride  # in bytes
    Py_ssize_t itemsize
    bint is_adding
    bint has_bad_index

ctypedef struct Run:  # one line of a running sum or product
    Py_ssize_t length
    Py_ssize_t source_stride  # in bytes
    Py_ssize_t target_stride
    Py_ssize_t itemsize
    bint multiplies


cdef class TakeAlongAxis(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class AddAlongAxis(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Running(Shortcut):
    cdef bint multiplies

    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
