from tensor.engine.array cimport Tensor
from tensor.nests.walk cimport Structure

cpdef tuple flatten_tensors(object nest, str role, bint floats_only)
cdef list leaf_keys(Structure structure, object key, list keys)
cpdef Tensor as_seed(object value, Tensor primal, str role, object structure, Py_ssize_t index)
cpdef bint wants_zeros(object unconnected_gradients)
cpdef list unshared(list derivatives, list primals, bint zeros, list held)
