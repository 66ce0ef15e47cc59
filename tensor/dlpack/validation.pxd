from libc.stdint cimport uint64_t

from tensor.dlpack.abi cimport DLTensor
from tensor.view cimport View


cdef View validated_view(DLTensor* source, uint64_t dl_flags)
