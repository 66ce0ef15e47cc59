from autodiff.tape.edges cimport Edge
from autodiff.tape.graph cimport Graph, Node
from tensor.engine.array cimport Tensor


cdef class GradientTape:
    cdef object __weakref__
    cdef Graph _graph
    cdef dict _watched
    cdef list _spent_nodes

    cdef list _backward(self, list targets, list seeds, list sources, bint keep)
    cdef object _finish(self)
    cdef object _check_unused(self)
