from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensor.core.capi cimport atomic_int
from tensor.core.abi cimport Deleter
from tensor.core.memory cimport Memory

ctypedef void* (*Allocate)(size_t nbytes) noexcept nogil

cdef enum:
    GUARD_ROOM = 64  # before a copy, which then stays aligned

# The heads of three C++ structs of torch. `layout_matches` checks every named field before any is relied on.

ctypedef struct StorageImpl:
    void* header[2]
    void* data
    Deleter deleter
    void* deleter_argument
    void* device
    int64_t nbytes
    uint8_t nbytes_is_symbolic
    uint8_t resizable
    uint8_t received_cuda
    uint8_t has_access_check  # whether torch looks at `materialize`; `torch_loans` checks these two
    uint8_t other_flags[4]
    Deleter materialize  # called once, before the first access that could write

ctypedef struct TensorImpl:
    void* header[2]
    StorageImpl* storage
    void* geometry[18]
    uint64_t dispatch_keys

ctypedef struct TensorObject:
    void* header[2]
    TensorImpl* impl

# Stands in for a storage's deleter, so that the block is freed only when torch and our views have all let go.
ctypedef struct Guard:
    atomic_int holders
    Deleter deleter
    void* deleter_argument
    Deleter free_guard
    # Of the block that a copy-on-write storage has left. Only the storage holds that one.
    Deleter former_deleter
    void* former_argument


cdef inline TensorImpl* impl_of(object tensor) noexcept:
    return (<TensorObject*><void*>tensor).impl


cdef bint wraps_outside_memory(StorageImpl* storage) noexcept nogil
cdef void move_to_copy(StorageImpl* storage) noexcept nogil
cdef Memory guarded_memory(StorageImpl* storage)
