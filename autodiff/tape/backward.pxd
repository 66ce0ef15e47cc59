cimport cython

from autodiff.tape.edges cimport Edge
from autodiff.tape.graph cimport Graph, Node
from tensor.engine.dispatch cimport Primitive


@cython.final
cdef class Totals:
    cdef list nodes
    cdef Py_ssize_t first
    cdef Py_ssize_t end
    cdef bytearray flags
    cdef list gradients
    cdef bint may_overwrite

    cdef start(self, list nodes, list sources, list targets)
    cdef bint wants(self, Py_ssize_t index)
    cdef bint wants_from(self, Edge edge)
    cdef take(self, Py_ssize_t index)
    cdef add(self, Py_ssize_t index, object gradient)
    cdef add_along(self, Edge edge, object gradient, Py_ssize_t result)
    cdef bint update_in_place(self, Edge edge, object gradient, Py_ssize_t result)


cpdef list backward(Graph graph, list targets, list seeds, list sources, bint keep)
