from libc.stdint cimport int64_t, uint64_t

from tensor.core.abi cimport DLTensor
from tensor.core.view cimport View

cdef extern from *:
    bint product_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product) noexcept


cdef View validated_view(DLTensor* source, uint64_t dl_flags)
cdef int validate_into(View view, DLTensor* source, uint64_t dl_flags)
