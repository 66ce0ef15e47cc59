cimport cython

from tensor.dlpack.abi cimport (
    DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED, DL_ROCM, DL_ROCM_HOST, DL_TPU_HOST, DLDevice
)


@cython.final
cdef class Device:
    cdef DLDevice dl


cdef Device device_from_dl(DLDevice dl)
cpdef Device as_device(object spec)


cdef inline bint is_host(DLDevice device) noexcept nogil:
    # Pinned memory is ordinary host memory to us. Managed memory is not: the host may read it only after a wait.
    return device.device_type in (DL_CPU, DL_CUDA_HOST, DL_ROCM_HOST, DL_TPU_HOST)


cdef inline bint has_streams(DLDevice device) noexcept nogil:
    return device.device_type in (DL_CUDA, DL_CUDA_MANAGED, DL_ROCM)


cdef inline bint has_addresses(DLDevice device) noexcept nogil:
    # Elsewhere `data` may be a handle, to which no offset can be added.
    return is_host(device) or has_streams(device)
