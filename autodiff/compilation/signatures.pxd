from tensor.engine.array cimport Tensor
from tensor.exchange.frameworks.base cimport Framework


cpdef bint is_input(object leaf) except -1
cpdef bint is_weak(object leaf) except -1
cpdef tuple static_key(object value)
