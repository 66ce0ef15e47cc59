cimport numpy as cnp

from tensor.core.dtypes cimport DType
from tensor.core.view cimport View

cdef DType FLOAT4, FLOAT4_PAIR

cdef bint is_packed(View view) noexcept
cdef DType value_dtype(DType dtype)
cpdef cnp.ndarray host_values(View view)
cdef View unpacked(View view)
cdef View retyped(View view, DType dtype)
cdef View as_pairs(View packed)
cdef View pack_pairs(object values)
