from tensor.array cimport Tensor
from tensor.dlpack.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut
from tensor.engine.shortcuts.loops cimport Elementwise


cdef class Concatenation(Shortcut):
    cdef bint stacks

    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
