from tensor.array cimport Tensor
from tensor.dlpack.dtypes cimport DType

cdef bint is_narrow(DType dtype) noexcept
cpdef DType widened(DType dtype)
cdef DType dtype_of_operands(tuple operands)
