from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport FastPath, Primitive


cdef class Reshape(FastPath):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Permute(FastPath):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Broadcast(FastPath):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Slice(FastPath):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
