cimport cython
cimport numpy as cnp

from tensor.dlpack.abi cimport DLDataType


@cython.final
cdef class DType:
    cdef DLDataType dl
    cdef readonly str name
    cdef readonly str kind
    cdef readonly int itemsize
    cdef readonly bint is_subbyte
    cdef readonly object numpy
    cdef bint numpy_is_builtin
    cdef readonly str torch_name
    cdef readonly str jax_name


cdef DType dtype_from_dl(DLDataType dl)
cdef DType dtype_from_numpy(cnp.dtype descriptor)
cpdef DType as_dtype(object spec)
