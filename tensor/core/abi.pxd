# The DLPack 1.4 ABI, declared from its specification. Field order is the ABI.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    MAJOR_VERSION = 1
    MINOR_VERSION = 4
    MAX_RANK = 64  # our limit, and NumPy's

cdef enum:
    DL_READ_ONLY = 1
    DL_IS_COPIED = 2
    DL_SUBBYTE_PADDED = 4

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_ROCM = 10
    DL_ROCM_HOST = 11
    DL_CUDA_MANAGED = 13
    DL_TPU_HOST = 20

ctypedef struct DLPackVersion:
    uint32_t major
    uint32_t minor

ctypedef struct DLDevice:
    int32_t device_type
    int32_t device_id

ctypedef struct DLDataType:
    uint8_t code
    uint8_t bits
    uint16_t lanes

ctypedef struct DLTensor:
    void* data
    DLDevice device
    int32_t ndim
    DLDataType dtype
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

# Each deleter is called with the struct that holds it, on any thread, with or without the GIL.
ctypedef void (*Deleter)(void*) noexcept nogil

ctypedef struct DLManagedTensor:
    DLTensor dl_tensor
    void* manager_ctx
    Deleter deleter

ctypedef struct DLManagedTensorVersioned:
    DLPackVersion version
    void* manager_ctx
    Deleter deleter
    uint64_t flags
    DLTensor dl_tensor

ctypedef void (*SetError)(void* context, const char* kind, const char* message) noexcept nogil

ctypedef struct DLPackExchangeAPI:
    DLPackVersion version
    DLPackExchangeAPI* prev_api
    int (*managed_tensor_allocator)(DLTensor*, DLManagedTensorVersioned**, void*, SetError) noexcept nogil
    int (*managed_tensor_from_py_object_no_sync)(object, DLManagedTensorVersioned**) except -1
    int (*managed_tensor_to_py_object_no_sync)(DLManagedTensorVersioned*, void**) except -1
    int (*dltensor_from_py_object_no_sync)(object, DLTensor*) except -1
    int (*current_work_stream)(int32_t, int32_t, void**) except -1
