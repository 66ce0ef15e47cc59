from tensor.array cimport Tensor
from tensor.dlpack.dtypes cimport DType
from tensor.engine.dispatch cimport Primitive, Shortcut
from tensor.engine.recording cimport ThreadState
from tensor.engine.sweep cimport Chain, Sweep
from tensor.memory cimport Memory


cdef class Looped(Shortcut):
    cdef object function
    cdef dict chains
    cdef int operand_count
    cdef int mask_count

    cdef Chain chain_for(self, DType dtype)


cdef class Elementwise(Looped):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)
    cdef Tensor sweep(self, tuple operands, DType dtype, Tensor target)


cdef class Power(Elementwise):
    cdef dict by_exponent

    cdef Tensor sweep(self, tuple operands, DType dtype, Tensor target)


cdef class Reduction(Looped):
    cdef object identity

    cdef Tensor reduce_in_parts(self, Sweep* sweep, Primitive primitive, Tensor result, Py_ssize_t count)
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class MatrixProduct(Shortcut):
    cdef dict chains

    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Conversion(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef class Filling(Shortcut):
    cdef Tensor run(self, Primitive primitive, tuple arguments, DType dtype)


cdef Tensor new_tensor(DType dtype, int ndim, Py_ssize_t* shape)
cpdef bint update_directly(Tensor x, Primitive primitive, object other) except -1
cpdef bint assign_directly(Tensor x, object index, object values) except -1
