cimport cython
cimport numpy as cnp

from tensor.core.abi cimport DLDataType


@cython.final
cdef class DType:
    cdef DLDataType dl
    cdef readonly str name
    cdef readonly str kind
    cdef readonly int itemsize
    cdef readonly bint is_subbyte
    cdef cnp.dtype known_numpy
    cdef bint numpy_is_builtin
    cdef bint is_in_numpy
    cdef Py_hash_t hash
    cdef readonly str torch_name
    cdef readonly str jax_name

    cdef cnp.dtype descriptor(self)


cdef DType dtype_from_dl(DLDataType dl)
cdef DType dtype_from_numpy(cnp.dtype descriptor)
cpdef DType as_dtype(object spec)
