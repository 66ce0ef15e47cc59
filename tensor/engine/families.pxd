from tensor.array cimport Tensor

cdef int join_family(Tensor view, object primitive, tuple arguments) except -1
cdef int append_weakly(list references, object member) except -1
