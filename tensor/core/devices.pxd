cimport cython

from tensor.core.abi cimport (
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


cdef inline DLDevice plain_device(DLDevice device) noexcept nogil:
    # torch and JAX take pinned memory as the host's, and managed memory as the GPU's.
    if is_host(device):
        return DLDevice(DL_CPU, 0)
    return DLDevice(DL_CUDA, device.device_id) if device.device_type == DL_CUDA_MANAGED else device


cdef inline bint has_addresses(DLDevice device) noexcept nogil:
    # Elsewhere `data` may be a handle, to which no offset can be added.
    return is_host(device) or has_streams(device)
