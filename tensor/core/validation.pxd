from libc.stdint cimport uint64_t

from tensor.core.abi cimport DLTensor
from tensor.core.view cimport View


cdef View validated_view(DLTensor* source, uint64_t dl_flags)
cdef int validate_into(View view, DLTensor* source, uint64_t dl_flags)
