# Compiled, since a `jvp` of small arrays takes 1.7 times as long otherwise.
from tensor.engine.array cimport Tensor
from tensor.engine.dispatch cimport Primitive
