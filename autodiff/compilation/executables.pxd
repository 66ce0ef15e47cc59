from tensor.engine.array cimport Tensor
