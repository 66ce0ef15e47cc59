from tensor.engine.array cimport Tensor
from tensor.engine.recording cimport Key, Recorder

cdef bint is_missed(Key key, object token) except -1
cdef int mark_if_followed(Recorder recorder, object token, object primitive, tuple arguments, object result) except -1
cdef bint mark_if_missed(object token, object primitive, tuple arguments, object result) except -1
cdef int require_seen(object value, object token) except -1
