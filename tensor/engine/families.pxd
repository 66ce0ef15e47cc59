from tensor.engine.array cimport Tensor

cdef int join_family(Tensor view, Tensor viewed)
cdef bint append_weakly(list references, object member)
