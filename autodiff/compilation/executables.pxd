from tensor.array cimport Tensor
