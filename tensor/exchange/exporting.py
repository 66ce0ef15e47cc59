"""Exports views as DLPack capsules and managed tensors, and keeps a table of the exports that are still alive."""

import atexit
import time
from typing import Any

import cython
from cython.cimports.cpython.object import PyObject
from cython.cimports.cpython.pycapsule import PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_New
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import strcmp
from cython.cimports.tensor.core.abi import (
    DL_READ_ONLY,
    DL_SUBBYTE_PADDED,
    MAJOR_VERSION,
    MINOR_VERSION,
    DLManagedTensor,
    DLPackVersion,
    DLTensor,
)
from cython.cimports.tensor.core.capi import atomic_fetch_add, atomic_int, atomic_load
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.view import PACKED, READ_ONLY
from cython.cimports.tensor.exchange.exporting import Export

from tensor.core.memory import Memory
from tensor.core.view import View

# Live exports, by address and newest first. The GIL guards the buckets.
_buckets = cython.declare(cython.pointer[Export][16381])
_SEARCH_DEPTH = cython.declare(cython.int, 8)  # bounds a lookup; a miss only adds one owner to the chain
# How many live exports of protected memory start at each address.
_protected_exports = cython.declare(dict, {})

_exiting = cython.declare(atomic_int)
_running_deleters = cython.declare(atomic_int)


@cython.cfunc
def new_export(view: View, dl_flags: uint64_t) -> cython.pointer[Export]:
    """A managed tensor for `view`, whose deleter must be called once."""
    holder = view.export()
    geometry_size: cython.size_t = 2 * view.dl.ndim * cython.sizeof(int64_t)
    export = cython.cast(cython.pointer[Export], malloc(cython.sizeof(Export) + geometry_size))
    if not export:
        raise MemoryError
    export.start, export.stop = view.span()
    export.is_protected = view.is_protected()
    export.was_released = cython.NULL
    if export.is_protected:
        _protected_exports[export.start] = _protected_exports.get(export.start, 0) + 1
    if view.flags & READ_ONLY:
        dl_flags |= DL_READ_ONLY
    if view.element_type.is_subbyte and not view.flags & PACKED:
        dl_flags |= DL_SUBBYTE_PADDED

    _describe(view, cython.address(export.versioned.dl_tensor), cython.cast(cython.pointer[int64_t], export + 1))
    export.versioned.version = DLPackVersion(major=MAJOR_VERSION, minor=MINOR_VERSION)
    export.versioned.manager_ctx, export.versioned.deleter, export.versioned.flags = export, _delete, dl_flags
    Py_INCREF(holder)
    export.holder = cython.cast(cython.pointer[PyObject], holder)
    export.link = _bucket(export.start)
    export.older = export.link[0]
    if export.older:
        export.older.link = cython.address(export.older)
    export.link[0] = export
    return export


@cython.cfunc
def export_capsule(view: View, versioned: cython.bint, dl_flags: uint64_t) -> Any:
    export = new_export(view, dl_flags)
    try:
        if versioned:
            return PyCapsule_New(cython.address(export.versioned), b"dltensor_versioned", _destroy_capsule)
        export.legacy = DLManagedTensor(export.versioned.dl_tensor, manager_ctx=export, deleter=_delete_legacy)
        return PyCapsule_New(cython.address(export.legacy), b"dltensor", _destroy_capsule)
    except MemoryError:
        _delete(export)
        raise


@cython.cfunc
def exported_memory(view: View) -> Memory | None:
    """The memory that `view` shows, if a recent export of ours is how its framework got it.

    Holding that instead of the framework's array keeps round trips from growing a chain of owners.
    """
    start, stop = view.span()
    export = _bucket(start)[0]
    for _ in range(_SEARCH_DEPTH):
        if not export:
            break
        same_device: cython.bint = export.versioned.dl_tensor.device.device_type == view.dl.device.device_type
        if export.start == start and start < stop <= export.stop and same_device:
            holder = cython.cast(object, export.holder)
            return holder if type(holder) is Memory else foreign_memory(holder, "numpy")
        export = export.older
    return None


@cython.cfunc
def was_exported_read_only(view: View) -> cython.bint:
    """Whether `view` is protected memory that we exported to a framework which keeps no flag for it."""
    return bool(_protected_exports) and view.span()[0] in _protected_exports


@cython.cfunc
@cython.exceptval(check=False)
def _describe(view: View, descriptor: cython.pointer[DLTensor], geometry: cython.pointer[int64_t]) -> cython.void:
    descriptor[0] = view.dl
    descriptor.shape = geometry
    descriptor.strides = geometry + descriptor.ndim
    if view.count() == 0:
        descriptor.data = cython.NULL
        descriptor.byte_offset = 0
    # A stride that is never taken can be anything, yet torch aborts on a negative one and JAX derives a layout from it.
    in_c_order: cython.bint = view.is_c_ordered()
    step: int64_t = 1
    for axis in range(descriptor.ndim - 1, -1, -1):
        extent: int64_t = view.dl.shape[axis]
        stride: int64_t = view.dl.strides[axis]
        descriptor.shape[axis] = extent
        descriptor.strides[axis] = step if in_c_order or (extent == 1 and stride < 0) else stride
        step *= max(extent, 1)


@cython.cfunc
@cython.exceptval(check=False)
def _bucket(address: cython.size_t) -> cython.pointer[cython.pointer[Export]]:
    return cython.address(_buckets[address % (cython.sizeof(_buckets) // cython.sizeof(_buckets[0]))])


@cython.cfunc
@cython.exceptval(check=False)
def _destroy_capsule(capsule: object) -> cython.void:
    name = PyCapsule_GetName(capsule)  # a consumer that takes the tensor renames the capsule
    if name and strcmp(name, b"dltensor_versioned") == 0:
        _delete(PyCapsule_GetPointer(capsule, name))
    elif name and strcmp(name, b"dltensor") == 0:
        _delete_legacy(PyCapsule_GetPointer(capsule, name))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _delete_legacy(managed: cython.p_void) -> cython.void:
    _delete(cython.cast(cython.pointer[DLManagedTensor], managed).manager_ctx)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _delete(export: cython.p_void) -> cython.void:
    # Asking for the GIL kills a thread once the interpreter finalises, so after `atexit` nothing is released.
    atomic_fetch_add(cython.address(_running_deleters), 1)
    if not atomic_load(cython.address(_exiting)):
        _release(cython.cast(cython.pointer[Export], export))
    atomic_fetch_add(cython.address(_running_deleters), -1)


@cython.cfunc
@cython.with_gil
@cython.exceptval(check=False)
def _release(export: cython.pointer[Export]) -> cython.void:
    export.link[0] = export.older
    if export.older:
        export.older.link = export.link
    if export.was_released:
        export.was_released[0] = True
    if export.is_protected:
        _protected_exports[export.start] -= 1
        if not _protected_exports[export.start]:
            del _protected_exports[export.start]
    holder = export.holder
    free(export)
    Py_DECREF(cython.cast(object, holder))


@atexit.register
def _stop_deleters() -> None:
    atomic_fetch_add(cython.address(_exiting), 1)
    deadline = time.monotonic() + 1  # a forked child inherits the count, but not the threads that would lower it
    while atomic_load(cython.address(_running_deleters)) and time.monotonic() < deadline:
        time.sleep(0.001)
