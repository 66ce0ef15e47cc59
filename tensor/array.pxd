cimport numpy as cnp

from tensor.engine.recording cimport Key
from tensor.producer cimport Producer
from tensor.view cimport View

cdef enum:  # flags beside View's
    WEAK = 512  # a traced Python scalar, which takes the dtype of the other operand
    ON_PRODUCER = 256  # ops run in the namespace of the library that owns the memory, although the host can read it


cdef class Tensor(Producer):
    cdef object __weakref__
    cdef public Key _key
    cdef public tuple _viewed_by
    cdef public list _family

    cdef bint is_tracked(self) except -1


cdef class Operator:
    cdef object apply(self, tuple arguments)
    cdef bint update(self, Tensor x, object other) except -1


cdef Tensor tensor_on(View view)
cpdef Tensor tensor_of_ndarray(cnp.ndarray array)
cdef int join_family(Tensor view, object primitive, tuple arguments) except -1
cdef int append_weakly(list references, object member) except -1
cdef bint is_basic_index(object index) except -1
