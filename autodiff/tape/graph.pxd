cimport cython

from autodiff.tape.edges cimport Edge
from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive
from tensor.engine.recording cimport Recorder


@cython.final
cdef class Node:
    cdef readonly Py_ssize_t index
    cdef readonly tuple shape
    cdef readonly DType dtype
    cdef readonly Edge edges
    cdef Py_ssize_t result_count
    cdef readonly bint is_source
    cdef readonly object label


cdef class Graph(Recorder):
    cdef list nodes
    cdef dict nodes_by_key
    cdef dict snapshots
    cdef object shared
    cdef object token
    cdef readonly bint is_persistent
    cdef readonly bint has_operations

    cpdef clear(self)
    cpdef Node node_of(self, object value)
    cpdef Node follow(self, Tensor value)
    cdef Node add_node(self, Tensor value)
    cdef Edge edges_of(self, Primitive primitive, tuple arguments, object result)
    cdef Edge joint_edge(self, object function, list arguments, tuple operands)
