from autodiff.tape.edges cimport Edge
from autodiff.tape.graph cimport Graph, Node
from tensor.engine.dispatch cimport Primitive

cpdef list backward(Graph graph, list targets, list seeds, list sources, bint keep)
