from autodiff.tape.graph cimport Graph
from tensor.engine.array cimport Tensor
from tensor.engine.dispatch cimport Primitive
