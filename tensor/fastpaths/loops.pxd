from tensor.engine.array cimport Tensor
from tensor.core.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut
from tensor.host.sweep cimport Chain


cdef class Looped(Shortcut):
    cdef object function
    cdef dict chains
    cdef int operand_count
    cdef int mask_count
    cdef DType last_dtype
    cdef Chain last_chain

    cdef Chain chain_for(self, DType dtype)


cdef class Elementwise(Looped):
    cdef bint update(self, Tensor x, object other) except -1
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
    cdef Tensor sweep(self, tuple operands, DType dtype, Tensor target)


cdef class Power(Elementwise):
    cdef dict by_exponent

    cdef Tensor sweep(self, tuple operands, DType dtype, Tensor target)


cdef class Conversion(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Component(Shortcut):
    cdef int offset

    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Filling(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef Elementwise copier()
cdef int fill(Tensor x, object value) except -1
cpdef bint assign_directly(Tensor x, object arrays, object index, object values, bint is_unwatched=*) except -1
