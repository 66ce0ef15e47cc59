cimport cython

from tensor.engine.array cimport Tensor
from tensor.engine.recording cimport Recorder


@cython.final
cdef class Key:
    cdef object __weakref__
    cdef tuple missed_by


cpdef Key key_of(Tensor x)
cpdef bint is_missed(object key, object token)
cpdef mark_if_followed(Recorder recorder, object token, object primitive, tuple arguments, object result)
cpdef bint mark_if_missed(object token, object primitive, tuple arguments, object result)
cpdef require_seen(object value, object token)
