from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport FastPath, Primitive
from tensor.host.sweep cimport Chain


cdef class Chained(FastPath):
    cdef object function
    cdef dict chains
    cdef int operand_count
    cdef int mask_count
    cdef DType last_dtype
    cdef Chain last_chain

    cdef Chain chain_for(self, DType dtype)


cdef class Elementwise(Chained):
    cdef Tensor sweep(self, tuple operands, DType dtype, Tensor target)


cdef Elementwise copier()
cdef int fill(Tensor x, object value)
cdef Tensor filled(tuple extents, object value, DType dtype)
