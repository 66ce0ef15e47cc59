from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType

cdef bint is_narrow(DType dtype)
cpdef DType widened(DType dtype)
cdef DType dtype_of_operands(tuple operands)
