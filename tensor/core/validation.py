"""Checks a producer's descriptor, without touching the memory that it describes."""

import cython
from cython.cimports.libc.stdint import INT32_MAX, INT64_MAX, int64_t, uint64_t
from cython.cimports.tensor.core.abi import DL_CPU, DL_READ_ONLY, DL_SUBBYTE_PADDED, MAX_RANK, DLTensor
from cython.cimports.tensor.core.devices import device_from_dl, has_addresses
from cython.cimports.tensor.core.dtypes import dtype_from_dl
from cython.cimports.tensor.core.view import PACKED, READ_ONLY

from tensor.core.errors import DLPackError
from tensor.core.view import View

# No processor maps more than 57 bits of address, so a span past that cannot be real.
_MAX_SPAN = cython.declare(int64_t, 1 << 57)


@cython.cfunc
def validated_view(source: cython.pointer[DLTensor], dl_flags: uint64_t) -> View:
    """A View with its own copy of the descriptor, which holds no memory yet; or a DLPackError."""
    view: View = View.__new__(View)
    validate_into(view, source, dl_flags)
    return view


@cython.cfunc
def validate_into(view: View, source: cython.pointer[DLTensor], dl_flags: uint64_t) -> cython.int:
    view.element_type = dtype_from_dl(source.dtype)
    view.dl.dtype = source.dtype
    view.dl.device = source.device
    if source.device.device_type != DL_CPU or source.device.device_id != 0:
        device_from_dl(source.device)
    if source.device.device_type == DL_CPU:
        view.dl.device.device_id = 0  # JAX numbers its CPU devices, but they all see one memory
    if dl_flags & DL_READ_ONLY:
        view.flags |= READ_ONLY
    if view.element_type.is_subbyte and not dl_flags & DL_SUBBYTE_PADDED:
        view.flags |= PACKED
    is_empty = _copy_shape(source, view)
    view.set_compact_strides()
    if not is_empty:
        _copy_strides(source, view)
    return _copy_address(source, view, is_empty)


@cython.cfunc
@cython.inline
@cython.cdivision(True)
@cython.exceptval(check=False)
def _product_fits(number: int64_t, positive: int64_t) -> cython.bint:
    if -INT32_MAX <= number <= INT32_MAX and positive <= INT32_MAX:  # spares the division
        return True
    largest: int64_t = INT64_MAX // positive
    return -largest <= number <= largest


@cython.cfunc
def _copy_shape(source: cython.pointer[DLTensor], view: View) -> cython.bint:
    """Returns whether the array is empty."""
    if not 0 <= source.ndim <= MAX_RANK:
        raise DLPackError(f"invalid rank {source.ndim}: an array has from 0 to 64 dimensions")
    if source.ndim and not source.shape:
        raise DLPackError(f"invalid descriptor: the rank is {source.ndim}, but the shape is a null pointer")
    view.set_rank(source.ndim)
    for axis in range(view.dl.ndim):
        view.dl.shape[axis] = source.shape[axis]
    size: int64_t = view.element_type.itemsize
    is_empty: cython.bint = False
    for axis in range(view.dl.ndim):
        extent: int64_t = view.dl.shape[axis]
        if extent < 0:
            raise DLPackError(f"invalid shape {view.shape}: the extent {extent} is negative")
        if not extent:
            is_empty = True
        elif _product_fits(size, extent):
            size *= extent
        else:
            raise DLPackError(f"invalid shape {view.shape}: its size in bytes overflows 64 bits")
    return is_empty


@cython.cfunc
def _copy_strides(source: cython.pointer[DLTensor], view: View) -> cython.int:
    room: int64_t = _MAX_SPAN
    for axis in range(view.dl.ndim):
        stride: int64_t = source.strides[axis] if source.strides else view.dl.strides[axis]
        steps: int64_t = view.dl.shape[axis] - 1
        limit: int64_t = room if steps else _MAX_SPAN
        scale: int64_t = max(steps, 1) * view.element_type.itemsize
        # In bytes, from the first element of the axis to its last.
        reach: int64_t = stride * scale if _product_fits(stride, scale) else INT64_MAX
        if -limit <= reach <= limit:
            room -= max(reach, -reach) if steps else 0
            view.dl.strides[axis] = stride
        elif steps:  # otherwise the stride is never taken, and the compact one stands in for it
            raise DLPackError(f"invalid stride {stride} for shape {view.shape}: the span overflows the address space")
        if stride < 0 and steps and view.flags & PACKED:
            raise DLPackError(f"invalid stride {stride}: packed sub-byte elements cannot run backwards")
    return 0


@cython.cfunc
def _copy_address(source: cython.pointer[DLTensor], view: View, is_empty: cython.bint) -> cython.int:
    data: uint64_t = cython.cast(cython.size_t, source.data)
    if not data and not is_empty:
        raise DLPackError(f"invalid descriptor: the data pointer is null, but shape {view.shape} has elements")
    if source.byte_offset > cython.cast(uint64_t, _MAX_SPAN) or data + source.byte_offset < data:
        raise DLPackError(f"invalid byte_offset {source.byte_offset}: it overflows the address space")
    view.dl.data = source.data
    view.dl.byte_offset = source.byte_offset
    if has_addresses(source.device):
        first: uint64_t = data + source.byte_offset
        start, stop = view.span()
        if not start <= first <= stop:
            raise DLPackError(f"invalid strides {view.strides} at address {first:#x}: they leave the address space")
        view.dl.data = cython.cast(cython.p_void, cython.cast(cython.size_t, first))
        view.dl.byte_offset = 0
    return 0
