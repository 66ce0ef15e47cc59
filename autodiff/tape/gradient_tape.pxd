from autodiff.tape.edges cimport Edge
from autodiff.tape.graph cimport Graph, Node
from tensor.engine.array cimport Tensor
