from autodiff.graph cimport Graph
from tensor.array cimport Tensor


cdef class GradientTape:
    cdef object __weakref__
    cdef Graph _graph
    cdef dict _watched
    cdef bint _is_used

    cdef list _backward(self, list targets, list seeds, list sources, bint keep)
    cdef object _finish(self)
    cdef object _check_unused(self)
