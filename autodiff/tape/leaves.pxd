from tensor.engine.array cimport Tensor
from tensor.nests.walk cimport Structure

cpdef refuse_hidden_weights(list leaves, Structure structure, str role)
cpdef tuple flatten_tensors(object nest, str role, bint floats_only)
cpdef Tensor as_seed(object value, Tensor model, str role, object structure, Py_ssize_t index)
cpdef bint wants_zeros(object unconnected_gradients) except -1
cpdef list hand_over(list derivatives, list models, bint zeros, list held)
