cimport cython

from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive
from tensor.engine.recording cimport seen_only_by
from tensor.core.memory cimport Memory

cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_Track(void*)


@cython.final
cdef class Edge:
    cdef object __weakref__
    cdef object function
    cdef list arguments
    cdef bint conjugates
    cdef bint has_hidden_slices
    cdef readonly Py_ssize_t parent
    cdef readonly list parents
    cdef readonly Edge sibling

    cdef object pull(self, object gradient)
    cdef void release(self) noexcept
    cdef protect(self, dict snapshots)
    cdef void hide_from_collector(self) noexcept


cpdef list rule_arguments(tuple kept, Primitive primitive, tuple arguments, object result)
cpdef Tensor unbroadcast(object gradient, tuple shape, DType dtype)
cdef bint has_shape(Tensor x, tuple shape)
