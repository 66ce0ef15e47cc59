from cpython.object cimport PyObject
from libc.stdint cimport int8_t, int64_t, uint8_t, uint16_t, uint64_t

from tensor.core.capi cimport atomic_int
from tensor.core.abi cimport Deleter
from tensor.core.dtypes cimport DType
from tensor.core.memory cimport Memory
from tensor.core.view cimport View

ctypedef void* (*Allocate)(size_t nbytes) noexcept nogil

cdef enum:
    COUNT_ROOM = 64  # bytes before a copy, for its RefCount; the copy stays aligned
    TORCH_INLINE_RANK = 5

# Parts of three C++ structs of torch. `self_check` checks every named field before any is relied on.

ctypedef struct StorageImpl:
    void* header[2]
    void* data
    Deleter deleter
    void* deleter_argument
    int8_t device_type  # 0 for the CPU
    int64_t nbytes
    uint8_t nbytes_is_symbolic
    uint8_t resizable
    uint8_t received_cuda
    uint8_t access_flags[5]  # one says whether torch looks at `materialize`; which one depends on torch's version
    Deleter materialize  # called once, before the first access that could write; only if `has_hook`

ctypedef struct TensorImpl:
    void* header[2]
    StorageImpl* storage

# The end of a TensorImpl. Where it starts depends on torch's version.
ctypedef struct TensorMetadata:
    Py_ssize_t ndim
    int64_t geometry[2 * TORCH_INLINE_RANK]  # the shape and the strides; for a higher rank, a pointer to them
    int64_t storage_offset
    int64_t count
    uint16_t dtype_number
    uint64_t dispatch_keys

ctypedef struct TensorObject:
    PyObject header
    TensorImpl* impl

# Stands in for a storage's deleter, so that the block is freed only when torch and our views have all let go.
ctypedef struct RefCount:
    atomic_int holders
    Deleter deleter
    void* deleter_argument
    Deleter free_count
    # Of the block that a copy-on-write storage has left. Only the storage holds that one.
    Deleter former_deleter
    void* former_argument


cdef inline TensorImpl* impl_of(object tensor) noexcept:
    return (<TensorObject*><void*>tensor).impl


cdef bint has_access_check(StorageImpl* storage) noexcept
cdef TensorMetadata* metadata_of(object tensor) noexcept
cdef bint describe(object tensor, View view)
cdef bint wraps_outside_memory(StorageImpl* storage) noexcept nogil
cdef Memory counted_memory(StorageImpl* storage)
cpdef bint has_hook() noexcept
cdef bint is_unwritable(View view)
cpdef bint can_be_copy_on_write(View view)
cdef void make_copy_on_write(object tensor) noexcept
cdef void make_copy_on_write_if_unwritable(object tensor) noexcept
