"""A validated DLPack descriptor, and the memory behind it: what every array is read into and built from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import int64_t
from cython.cimports.tensor.core.abi import DL_CPU, MAX_RANK, DLDevice
from cython.cimports.tensor.core.devices import device_from_dl
from cython.cimports.tensor.core.memory import foreign_memory, ndarray_over, private_memory
from cython.cimports.tensor.core.view import BORROWED, DEFERRED, INLINE_RANK, JAX_OWNED, PACKED, READ_ONLY, SHARD

from tensor.core.devices import Device
from tensor.core.dtypes import DType
from tensor.core.memory import Memory

cnp.import_array()
_no_elements = cython.declare(int64_t[2])  # where an empty ndarray points: given null, NumPy would allocate


@cython.freelist(16)
@cython.cclass
class View:
    """Elements of one dtype, laid out in some memory.

    `dl` owns its shape and strides, which count elements and are never null. Its `byte_offset` is zero wherever `data`
    is an address rather than a handle. `array` is the backend's array of the same elements, if one has been needed.
    `held_memory` is None while `array` alone holds the block; `memory()` fills it in.
    """

    if TYPE_CHECKING:
        dl: Any
        element_type: DType
        flags: int
        held_memory: Memory
        array: Any
        heap_geometry: bytearray
        inline_geometry: Any

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.element_type

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return self.extents()

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each dimension, in elements, as DLPack and torch count it."""
        return tuple([self.dl.strides[axis] for axis in range(self.dl.ndim)])

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self.dl.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.count()

    @property
    def nbytes(self) -> int:
        """The size of the elements, laid end to end."""
        return (self.size * self.dtype.bits + 7) // 8 if self.flags & PACKED else self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        """Where the memory is."""
        return device_from_dl(self.dl.device)

    @property
    def readonly(self) -> bool:
        """Whether writes are refused."""
        return bool(self.flags & READ_ONLY)

    @property
    def address(self) -> int:
        """The address of the first element."""
        return cython.cast(cython.size_t, self.dl.data) + self.dl.byte_offset

    @property
    def origin(self) -> str:
        """The library that the memory came from."""
        return self.memory().origin

    @cython.cfunc
    def set_rank(self, ndim: cython.int) -> cython.int:
        """Makes room for the shape and strides of a new view."""
        geometry: cython.pointer[int64_t] = self.inline_geometry
        if ndim > INLINE_RANK:
            self.heap_geometry = bytearray(2 * ndim * cython.sizeof(int64_t))
            geometry = cython.cast(cython.pointer[int64_t], cython.cast(cython.p_char, self.heap_geometry))
        self.dl.ndim = ndim
        self.dl.shape = geometry
        self.dl.strides = geometry + ndim
        return 0

    @cython.cfunc
    def set_shape(self, shape: tuple) -> cython.int:
        """Gives a new view this shape, in C order."""
        self.set_rank(len(shape))
        for axis in range(self.dl.ndim):
            self.dl.shape[axis] = shape[axis]
        self.set_compact_strides()
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def set_compact_strides(self) -> cython.void:
        step: int64_t = 1
        for axis in range(self.dl.ndim - 1, -1, -1):
            self.dl.strides[axis] = step
            step *= max(self.dl.shape[axis], 1)

    @cython.cfunc
    def alias(self, source: View) -> cython.int:
        """Makes a new view show what `source` shows."""
        self.dl.data = source.dl.data
        self.dl.device = source.dl.device
        self.dl.dtype = source.dl.dtype
        self.dl.byte_offset = source.dl.byte_offset
        self.set_rank(source.dl.ndim)
        for axis in range(source.dl.ndim):
            self.dl.shape[axis] = source.dl.shape[axis]
            self.dl.strides[axis] = source.dl.strides[axis]
        self.element_type = source.element_type
        self.held_memory = source.memory()
        self.flags = source.flags
        self.array = source.array
        return 0

    @cython.cfunc
    @cython.cdivision(True)
    def describe_ndarray(self, array: cnp.ndarray, dtype: DType) -> cython.int:
        """Gives a new view the descriptor of an ndarray. The caller sets `array` or `held_memory`."""
        self.set_rank(cnp.PyArray_NDIM(array))
        axis: cython.int
        for axis in range(self.dl.ndim):
            self.dl.shape[axis] = cnp.PyArray_DIM(array, axis)
            self.dl.strides[axis] = cnp.PyArray_STRIDE(array, axis) // dtype.itemsize
        self.dl.data = cnp.PyArray_DATA(array)
        self.dl.device = DLDevice(device_type=DL_CPU, device_id=0)
        self.dl.dtype = dtype.dl
        self.element_type = dtype
        self.flags = 0 if cnp.PyArray_ISWRITEABLE(array) else READ_ONLY
        return 0

    @cython.cfunc
    def memory(self) -> Memory:
        if self.flags & BORROWED:
            self.held_memory = foreign_memory(self.array, "numpy")
            self.array = None  # the user can still change its shape or dtype in place
            self.flags &= ~BORROWED
        elif self.held_memory is None:
            self.held_memory = private_memory(self.array)
        return self.held_memory

    @cython.cfunc
    def export(self) -> Any:
        """What another framework's array must hold to share this memory: a Memory, or a user's ndarray."""
        return self.array if self.flags & BORROWED else self.memory().export()

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_tracked(self) -> cython.bint:
        """Whether a gradient is being taken through this view, so that handing out its values could drop it."""
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def count(self) -> int64_t:
        count: int64_t = 1
        for axis in range(self.dl.ndim):
            count *= self.dl.shape[axis]
        return count

    @cython.cfunc
    def extents(self) -> tuple:
        return tuple([self.dl.shape[axis] for axis in range(self.dl.ndim)])

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_protected(self) -> cython.bint:
        """Whether the view must be kept from a consumer that would not know it is read-only."""
        return self.flags & (READ_ONLY | JAX_OWNED) == READ_ONLY and self.count() > 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_c_ordered(self) -> cython.bint:
        step: int64_t = 1
        for axis in range(self.dl.ndim - 1, -1, -1):
            if self.dl.strides[axis] != step and self.dl.shape[axis] > 1:
                return self.count() == 0
            step *= self.dl.shape[axis]
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_compact(self) -> cython.bint:
        """Whether the elements fill a block without gaps or repeats, with the axes in any order."""
        count: int64_t = self.count()
        filled: int64_t = 1
        while filled < count:
            for axis in range(self.dl.ndim):
                if self.dl.strides[axis] == filled and self.dl.shape[axis] > 1:
                    filled *= self.dl.shape[axis]
                    break
            else:
                return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def has_negative_stride(self) -> cython.bint:
        for axis in range(self.dl.ndim):
            if self.dl.strides[axis] < 0 and self.dl.shape[axis] > 1:
                return self.count() > 0
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def span(self) -> tuple[cython.size_t, cython.size_t]:
        """The address of the lowest byte that the view touches, and the address past the highest."""
        first: cython.size_t = cython.cast(cython.size_t, self.dl.data) + self.dl.byte_offset
        lowest: int64_t = 0
        highest: int64_t = 0
        for axis in range(self.dl.ndim):
            if self.dl.shape[axis] == 0:
                return first, first
            reach: int64_t = (self.dl.shape[axis] - 1) * self.dl.strides[axis]
            lowest += min(reach, 0)
            highest += max(reach, 0)
        if self.flags & PACKED:
            return first, first + ((highest + 1) * self.dl.dtype.bits + 7) // 8
        return first + lowest * self.element_type.itemsize, first + (highest + 1) * self.element_type.itemsize

    @cython.cfunc
    def ndarray_on(self, owner: Any) -> cnp.ndarray:
        """A new ndarray of these elements, which must be on the host, unpacked, and of a dtype that NumPy has."""
        byte_strides = cython.declare(cnp.npy_intp[MAX_RANK])
        for axis in range(self.dl.ndim):
            byte_strides[axis] = self.dl.strides[axis] * self.element_type.itemsize
        return ndarray_over(
            self.dl.data if self.dl.data else cython.cast(cython.p_void, _no_elements),
            self.element_type.descriptor(),
            self.dl.ndim,
            cython.cast(cython.pointer[cnp.npy_intp], self.dl.shape),
            byte_strides,
            not self.flags & READ_ONLY,
            owner,
        )

    @cython.cfunc
    def ndarray(self) -> cnp.ndarray:
        """The same as `ndarray_on`, but kept, and for our own use: it must never reach a user."""
        if self.array is None:
            self.array = self.ndarray_on(self.held_memory)
        return self.array

    @cython.cfunc
    def raw_bytes(self, owner: Any) -> cnp.ndarray:
        """The whole span of a view on the host, as uint8."""
        start: cython.size_t
        stop: cython.size_t
        start, stop = self.span()
        size: cnp.npy_intp = stop - start
        data = cython.cast(cython.p_void, start) if size else cython.cast(cython.p_void, _no_elements)
        uint8 = cnp.PyArray_DescrFromType(cnp.NPY_UINT8)
        return ndarray_over(data, uint8, 1, cython.address(size), cython.NULL, not self.flags & READ_ONLY, owner)


@cython.cclass
class Deferred(View):
    """An array that can cross only as a copy, which has not been made yet.

    `resolve()` makes it, and returns a private View. Leaves with the same descriptor and `identity` have equal values.
    """

    if TYPE_CHECKING:
        cause: Any
        resolve: Any
        identity: Any


@cython.cfunc
def defer(view: View, cause: Any, resolve: Any, identity: Any) -> Deferred:
    deferred: Deferred = Deferred.__new__(Deferred)
    deferred.alias(view)
    deferred.flags |= DEFERRED
    deferred.cause = cause
    deferred.resolve = resolve
    deferred.identity = identity
    return deferred


@cython.cclass
class Shard(View):
    """This process's part of an array that spans processes, with the ShardLayout of the whole."""

    if TYPE_CHECKING:
        local: View
        layout: Any


@cython.cfunc
def shard_of(local: View, layout: Any) -> Shard:
    shard: Shard = Shard.__new__(Shard)
    shard.alias(local)
    shard.flags = shard.flags & ~DEFERRED | SHARD
    shard.local = local
    shard.layout = layout
    return shard
