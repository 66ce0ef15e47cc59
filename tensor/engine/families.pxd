from tensor.engine.array cimport Tensor

cdef int join_family(Tensor view, Tensor viewed) except -1
cdef bint append_weakly(list references, object member) except -1
