"""Aligned, pooled memory for results and copies, and the context in which NumPy allocates from it.

Fresh pages cost more to fault in than most ops cost to run, so freed blocks wait in a pool for the next result of
their size. The GIL guards the pool: even the functions marked `nogil` are called with it held.
"""

import contextvars
import mmap
import os
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.pycapsule import PyCapsule_New
from cython.cimports.libc.stdlib import calloc, free, malloc, realloc
from cython.cimports.libc.string import memmove, memset, strcpy
from cython.cimports.tensor.core.abi import DL_CPU
from cython.cimports.tensor.core.capi import (
    PyContext_Enter,
    PyContext_Exit,
    PyDataMem_Handler,
    PyDataMem_SetHandler,
    madvise,
)
from cython.cimports.tensor.core.memory import ALIGNMENT, private_memory
from cython.cimports.tensor.host.allocation import LARGEST_POOLED, Header

from tensor.core.dtypes import DType
from tensor.core.memory import Memory
from tensor.core.view import View

cnp.import_array()

MOST_IDLE_BYTES = cython.declare(cython.size_t, 128 << 20)
_LARGEST_SIZE = cython.declare(cython.double, 2.0**52)  # no machine has as much, and a double counts it exactly
_HUGE_PAGES_FROM = cython.declare(cython.size_t, 4 << 20)  # NumPy's own threshold
_WANTS_HUGE_PAGES = cython.declare(cython.bint, os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0")  # and its switch
_MADV_HUGEPAGE = cython.declare(cython.int, 14)
_PADDING = cython.declare(cython.size_t, cython.sizeof(Header) + ALIGNMENT)
_PAGE_SIZE = cython.declare(cython.size_t, mmap.PAGESIZE)

_idle = cython.declare(cython.pointer[Header][272])  # a stack of blocks for each size class
_idle_bytes = cython.declare(cython.size_t, 0)
_live_bytes = cython.declare(cython.size_t, 0)
_peak_live_bytes = cython.declare(cython.size_t, 0)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _header_of(data: cython.p_void) -> cython.pointer[Header]:
    return cython.cast(cython.pointer[Header], data) - 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _data_in(start: cython.p_void) -> cython.p_char:
    """The first aligned address that leaves room for a header."""
    address: cython.size_t = cython.cast(cython.size_t, start) + _PADDING - 1
    return cython.cast(cython.p_char, address - address % ALIGNMENT)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _set_up_block(start: cython.p_void, capacity: cython.size_t, size_class: cython.int) -> cython.p_void:
    if capacity >= _HUGE_PAGES_FROM and _WANTS_HUGE_PAGES:
        # Advice for only a part of a mapping would split it, and `realloc` could then no longer remap it.
        into_page: cython.size_t = cython.cast(cython.size_t, start) & (_PAGE_SIZE - 1)
        madvise(cython.cast(cython.p_char, start) - into_page, into_page + capacity + _PADDING, _MADV_HUGEPAGE)
    header: cython.pointer[Header] = _header_of(_data_in(start))
    header.start = start
    header.capacity = capacity
    header.size_class = size_class
    return header + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _new_block(capacity: cython.size_t, size_class: cython.int, zeroed: cython.bint) -> cython.p_void:
    start: cython.p_void = calloc(capacity + _PADDING, 1) if zeroed else malloc(capacity + _PADDING)
    return _set_up_block(start, capacity, size_class) if start else cython.NULL


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _pop_idle(size_class: cython.int) -> cython.pointer[Header]:
    global _idle_bytes
    header: cython.pointer[Header] = _idle[size_class]
    _idle[size_class] = header.next_idle
    _idle_bytes -= header.capacity
    return header


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _shrink_pool(most_bytes: cython.size_t) -> cython.void:
    """Frees idle blocks, the largest first, until at most `most_bytes` are left."""
    size_class: cython.int = cython.sizeof(_idle) // cython.sizeof(cython.p_void) - 1
    while _idle_bytes > most_bytes:
        if _idle[size_class]:
            free(_pop_idle(size_class).start)
        else:
            size_class -= 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _obtain(size: cython.size_t, zeroed: cython.bint) -> cython.p_void:
    global _live_bytes, _peak_live_bytes
    if size > LARGEST_POOLED:
        _shrink_pool(_idle_bytes - min(size, _idle_bytes))
        return _new_block(size, -1, zeroed)

    # Sixteen classes to each doubling, so a block is at most a sixteenth larger than what was asked for.
    shift: cython.int = 6
    last_byte: cython.size_t = size - 1 if size else 0
    while last_byte >> shift >= 32:
        shift += 1
    size_class: cython.int = 16 * (shift - 6) + (last_byte >> shift)
    capacity: cython.size_t = ((last_byte >> shift) + 1) << shift

    _live_bytes += capacity
    _peak_live_bytes = max(_peak_live_bytes, _live_bytes)
    if _idle[size_class]:
        data: cython.p_void = _pop_idle(size_class) + 1
        return memset(data, 0, size) if zeroed else data
    # Idle blocks of other sizes must not raise the program's peak by more than an eighth.
    _shrink_pool(_peak_live_bytes + (_peak_live_bytes >> 3) + (1 << 20) - _live_bytes)
    data = _new_block(capacity, size_class, zeroed)
    if not data:
        _live_bytes -= capacity
    return data


@cython.cfunc
def give_memory(view: View, dtype: DType) -> cython.int:
    """Completes a new view that has its shape and compact strides, with uninitialised private memory on the CPU."""
    view.dl.device.device_type = DL_CPU
    view.dl.dtype = dtype.dl
    view.element_type = dtype
    size: cython.double = dtype.itemsize  # an integer could overflow
    for axis in range(view.dl.ndim):
        size *= view.dl.shape[axis]
    memory: Memory = private_memory(None)
    view.dl.data = _obtain(cython.cast(cython.size_t, size), False) if size < _LARGEST_SIZE else cython.NULL
    if not view.dl.data:
        raise MemoryError(f"cannot allocate {size:.0f} bytes for shape {view.shape}")
    memory.release = _release
    memory.release_argument = view.dl.data
    view.held_memory = memory
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _release(data: cython.p_void) -> cython.void:
    global _idle_bytes, _live_bytes
    header: cython.pointer[Header] = _header_of(data)
    if header.size_class >= 0:
        _live_bytes -= header.capacity
    if header.size_class < 0 or _idle_bytes + header.capacity > MOST_IDLE_BYTES:
        free(header.start)
        return
    header.next_idle = _idle[header.size_class]
    _idle[header.size_class] = header
    _idle_bytes += header.capacity


@cython.cfunc
@cython.exceptval(check=False)
def _allocate(_context: cython.p_void, size: cython.size_t) -> cython.p_void:
    return _obtain(size, False)


@cython.cfunc
@cython.exceptval(check=False)
def _allocate_zeroed(_context: cython.p_void, count: cython.size_t, itemsize: cython.size_t) -> cython.p_void:
    return _obtain(count * itemsize, True)


@cython.cfunc
@cython.exceptval(check=False)
def _free(_context: cython.p_void, data: cython.p_void, _size: cython.size_t) -> cython.void:
    if data:
        _release(data)


@cython.cfunc
@cython.with_gil  # NumPy resizes some arrays without it
@cython.exceptval(check=False)
def _reallocate(_context: cython.p_void, data: cython.p_void, size: cython.size_t) -> cython.p_void:
    """Takes the block out of the pool. NumPy grows some arrays in small steps, which `realloc` takes without a copy."""
    global _live_bytes
    if not data:
        return _obtain(size, False)
    header: Header = _header_of(data)[0]
    offset: cython.size_t = cython.cast(cython.p_char, data) - cython.cast(cython.p_char, header.start)
    start = cython.cast(cython.p_char, realloc(header.start, size + _PADDING))
    if not start:
        return cython.NULL
    if header.size_class >= 0:
        _live_bytes -= header.capacity
    if _data_in(start) != start + offset:  # `realloc` need not keep the alignment
        memmove(_data_in(start), start + offset, min(size, header.capacity))
    return _set_up_block(start, size, -1)


_handler = cython.declare(PyDataMem_Handler)
strcpy(_handler.name, b"tensorferry")
_handler.version = 1
_handler.allocator.malloc = _allocate
_handler.allocator.calloc = _allocate_zeroed
_handler.allocator.realloc = _reallocate
_handler.allocator.free = _free
POOL_HANDLER = PyCapsule_New(cython.address(_handler), b"mem_handler", cython.NULL)

_spare_contexts = cython.declare(list, [])


@cython.cfunc
def enter_numpy_context() -> Any:
    """Makes NumPy allocate from the pool, and give inf or NaN without a warning, as torch and JAX do.

    Both settings are context variables. Entering a context that has them is far cheaper than setting them for each op.
    """
    is_new: cython.bint = not _spare_contexts
    context = contextvars.Context() if is_new else _spare_contexts.pop()
    PyContext_Enter(context)
    if is_new:
        PyDataMem_SetHandler(POOL_HANDLER)
        np.seterr(all="ignore")
    return context


@cython.cfunc
def leave_numpy_context(context: Any) -> cython.int:
    PyContext_Exit(context)
    _spare_contexts.append(context)
    return 0


def set_numpy_handler(handler: object) -> object:
    """Gives NumPy its allocator for the current context, and returns the one before."""
    return PyDataMem_SetHandler(handler)


def pool_bytes() -> tuple[int, int]:
    """The bytes of pooled blocks that are in use, and of those that wait to be."""
    return _live_bytes, _idle_bytes
