cimport cython

from autodiff.tape.edges cimport Edge
from autodiff.tape.graph cimport Graph, Node
from tensor.nests.walk cimport Structure

cdef enum:
    MAX_NODES = 48  # a bit for each in a uint64, beside the one for all earlier nodes
    TAIL_NODES = 16  # how many are kept of a longer tape
    EARLIER = 63


@cython.final
cdef class Outline:
    cdef list nodes
    cdef Py_ssize_t first
    cdef unsigned long long parents[MAX_NODES]

    cdef void link(self, Py_ssize_t place, Py_ssize_t parent) noexcept
    cdef int drop_edges(self) except -1


cdef Outline outline_of(Graph graph)
cdef list leaf_keys(Structure structure, object key, list keys)
