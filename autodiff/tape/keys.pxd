cimport cython

from tensor.engine.array cimport Tensor
from tensor.engine.recording cimport Recorder


@cython.final
cdef class Key:
    cdef object __weakref__
    cdef tuple missed_by


cpdef Key key_of(Tensor x)
cpdef bint is_missed(object key, object token) except -1
cpdef int mark_if_followed(Recorder recorder, object token, object primitive, tuple arguments, object result) except -1
cpdef bint mark_if_missed(object token, object primitive, tuple arguments, object result) except -1
cpdef int require_seen(object value, object token) except -1
