from autodiff.tape.graph cimport Graph, Node
from autodiff.tape.outline cimport Outline
from tensor.engine.array cimport Tensor


cdef class GradientTape:
    cdef object __weakref__
    cdef Graph _graph
    cdef dict _watched
    cdef Outline _last_outline

    cdef list _backward(self, list targets, list seeds, list sources, bint keep)
    cdef Outline _outline_if_spent(self)
    cdef object _finish(self, Outline outline)
    cdef object _check_unused(self)
