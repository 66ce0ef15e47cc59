cimport numpy as cnp
from libc.stdint cimport int64_t

from tensor.core.devices cimport Device
from tensor.core.abi cimport DLTensor
from tensor.core.dtypes cimport DType
from tensor.core.memory cimport Memory

cdef enum:
    INLINE_RANK = 5  # higher ranks keep their shape and strides on the heap

cdef enum:  # View.flags
    READ_ONLY = 1  # nobody may write through this view
    JAX_OWNED = 2  # read-only just because JAX arrays are immutable: the pages are writable, so torch may share them
    PACKED = 4  # a sub-byte dtype, with several elements in a byte
    DEFERRED = 8  # the bytes are not the values: the view is a Deferred
    TRACED = 16  # there is no memory: `array` is a JAX tracer
    SHARD = 32  # one process's part of a larger array: the view is a Shard
    BORROWED = 64  # `array` is a user's ndarray, which holds the memory until `memory()` is needed


cdef class View:
    cdef DLTensor dl
    cdef DType element_type
    cdef int flags
    cdef Memory held_memory
    cdef object array
    cdef bytearray heap_geometry
    cdef int64_t inline_geometry[2 * INLINE_RANK]

    cdef int set_rank(self, int ndim)
    cdef int set_shape(self, tuple shape)
    cdef void set_compact_strides(self) noexcept
    cdef int alias(self, View source)
    cdef int describe_ndarray(self, cnp.ndarray array, DType dtype)
    cdef Memory memory(self)
    cdef object export(self)
    cdef bint is_tracked(self) except -1
    cdef int64_t count(self) noexcept
    cdef tuple extents(self)
    cdef bint is_protected(self) noexcept
    cdef bint is_c_ordered(self) noexcept
    cdef bint is_compact(self) noexcept
    cdef bint has_negative_stride(self) noexcept
    cdef (size_t, size_t) span(self) noexcept
    cdef cnp.ndarray ndarray_on(self, object owner)
    cdef cnp.ndarray ndarray(self)
    cdef cnp.ndarray raw_bytes(self, object owner)


cdef class Deferred(View):
    cdef object cause
    cdef object resolve
    cdef object identity


cdef class Shard(View):
    cdef View local
    cdef object layout


cdef Shard shard_of(View local, object layout)
cdef Deferred defer(View view, object cause, object resolve, object identity)
