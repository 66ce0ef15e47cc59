from tensor.array cimport Tensor
from tensor.dlpack.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut


cdef class Allocation(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Counting(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
