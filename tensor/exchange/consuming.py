"""Imports DLPack capsules and managed tensors. Each is owned before it is validated, so a refused one is released."""

from typing import Any

import cython
from cython.cimports.cpython.pycapsule import (
    PyCapsule_CheckExact,
    PyCapsule_GetName,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_SetName,
)
from cython.cimports.tensor.core.abi import (
    DL_IS_COPIED,
    DL_READ_ONLY,
    MAJOR_VERSION,
    DLManagedTensor,
    DLManagedTensorVersioned,
    DLPackExchangeAPI,
)
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.validation import validated_view

from tensor.core.errors import DLPackError, refusal
from tensor.core.memory import Memory
from tensor.core.streams import CuPyStreams, Streams
from tensor.core.view import View


@cython.cfunc
def take_versioned(managed: cython.pointer[DLManagedTensorVersioned], memory: Memory) -> View:
    """A view that owns `managed` through `memory`, which is made beforehand so that nothing can fail in between.

    The memory is private if the producer says that it made a copy.
    """
    memory.release = managed.deleter
    memory.release_argument = managed
    view: View = _view_of_versioned(managed)
    memory.is_foreign = not managed.flags & DL_IS_COPIED
    return _holding(view, memory)


@cython.cfunc
def take_capsule(capsule: Any, origin: str) -> View:
    """A view that owns the capsule's tensor. The capsule is marked as used."""
    memory: Memory = foreign_memory(None, origin)
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        versioned = PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
        return take_versioned(cython.cast(cython.pointer[DLManagedTensorVersioned], versioned), memory)
    legacy = _legacy_tensor(capsule)
    PyCapsule_SetName(capsule, b"used_dltensor")
    memory.release = legacy.deleter
    memory.release_argument = legacy
    return _holding(_view_of_legacy(legacy), memory)


@cython.cfunc
def peek_capsule(capsule: Any) -> View:
    """A view to inspect and drop, which leaves the capsule unused."""
    view: View
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        versioned = PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        view = _view_of_versioned(cython.cast(cython.pointer[DLManagedTensorVersioned], versioned))
    else:
        view = _view_of_legacy(_legacy_tensor(capsule))
    return _holding(view, foreign_memory(capsule, "dlpack"))


@cython.cfunc
def exchange_table(array_type: Any) -> cython.pointer[DLPackExchangeAPI]:
    """The type's C exchange table of our major version, or null if it has none."""
    capsule = getattr(array_type, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, b"dlpack_exchange_api"):
        return cython.NULL
    table = cython.cast(cython.pointer[DLPackExchangeAPI], PyCapsule_GetPointer(capsule, b"dlpack_exchange_api"))
    while table and table.version.major != MAJOR_VERSION:
        table = table.prev_api
    return table


@cython.cfunc
def _holding(view: View, memory: Memory) -> View:
    view.held_memory = memory
    if not is_host(view.dl.device):
        memory.order_by((CuPyStreams if memory.origin == "cupy" else Streams)(view.device))
    return view


@cython.cfunc
def _view_of_versioned(managed: cython.pointer[DLManagedTensorVersioned]) -> View:
    if managed.version.major != MAJOR_VERSION:
        raise DLPackError(f"unsupported DLPack major version {managed.version.major}: only 1.x can be read")
    return validated_view(cython.address(managed.dl_tensor), managed.flags)


@cython.cfunc
def _view_of_legacy(managed: cython.pointer[DLManagedTensor]) -> View:
    # A legacy capsule cannot say whether it may be written, so it may not.
    return validated_view(cython.address(managed.dl_tensor), DL_READ_ONLY)


@cython.cfunc
def _legacy_tensor(capsule: Any) -> cython.pointer[DLManagedTensor]:
    if PyCapsule_IsValid(capsule, b"dltensor"):
        return cython.cast(cython.pointer[DLManagedTensor], PyCapsule_GetPointer(capsule, b"dltensor"))
    if not PyCapsule_CheckExact(capsule):
        raise DLPackError(f"__dlpack__ must return a capsule, not {type(capsule).__name__}")
    name: bytes = PyCapsule_GetName(capsule) if PyCapsule_GetName(capsule) else b""
    if name.startswith(b"used_dltensor"):
        raise refusal(
            "this capsule has been used already, and a capsule is consumed only once", "export a new one", DLPackError
        )
    raise DLPackError(f"a capsule named {name!r} is not a DLPack tensor")
