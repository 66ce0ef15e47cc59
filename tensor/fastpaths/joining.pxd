from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut
from tensor.fastpaths.loops cimport Elementwise


cdef class Concatenation(Shortcut):
    cdef bint stacks

    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
