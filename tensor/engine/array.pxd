cimport numpy as cnp

from tensor.engine.operators cimport Arithmetic
from tensor.core.view cimport View

cdef enum:  # flags beside View's
    WEAK = 512  # a traced Python scalar, which takes the dtype of the other operand
    ON_PRODUCER = 256  # ops run in the namespace of the library that owns the memory, although the host can read it


cdef class Tensor(Arithmetic):
    cdef object __weakref__
    cdef public object _key
    cdef public Tensor _base
    cdef public tuple _viewed_by
    cdef public list _views
    cdef public object _view_index


cdef Tensor tensor_on(View view)
cpdef Tensor tensor_of_ndarray(cnp.ndarray array)
