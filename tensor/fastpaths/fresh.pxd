from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut


cdef class Allocation(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Counting(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
