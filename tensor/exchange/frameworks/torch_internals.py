# distutils: extra_compile_args = -fexceptions
"""Holds the memory of a torch tensor, rather than the tensor or its storage.

`resize_`, `set_`, `.data =` and `share_memory_` all free a block under the views that others have of it. torch's public
API can only forbid the first, on the CPU, and for more than a whole conversion costs. So where torch's structs are
laid out as we expect, we count the holders of the block itself.
"""

import ctypes
from typing import Any

import cython
import numpy as np
import torch
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.core.abi import Deleter
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack, atomic_fetch_add, atomic_store
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.exchange.frameworks.torch_internals import GUARD_ROOM, Allocate, Guard, StorageImpl, impl_of

from tensor.core.memory import Memory

# The only deleters that we replace. torch recognises shared, pinned, CUDA and copy-on-write memory by its deleter.
_allocator_deleter = cython.declare(Deleter)
_outside_deleter = cython.declare(Deleter)
_slice_deleter = cython.declare(Deleter)  # of a part of another storage, as in a loaded checkpoint
_torch_allocate = cython.declare(Allocate)  # throws torch's own exception when memory runs out
_torch_free = cython.declare(Deleter)


def layout_matches() -> bool:
    """Compares each field that we use with what torch itself reports, following no pointer before it is confirmed."""
    global _allocator_deleter, _outside_deleter, _slice_deleter
    storage: cython.pointer[StorageImpl] = cython.NULL
    # The caller may be inside a mode that makes fake or wrapped tensors; these samples must be real.
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        allocated = torch.empty(37, dtype=torch.complex64, device="cpu")
        borrowed = torch.from_numpy(np.empty(5))
        part = torch.empty(0, dtype=torch.uint8, device="cpu").set_(allocated.untyped_storage()[8:16])
        if not all(_fields_match(sample) for sample in (allocated, allocated.conj(), borrowed, part)):
            return False
        storage = impl_of(allocated).storage
        if storage.deleter_argument != storage.data or storage.resizable != 1:
            return False
        allocated.numpy()
    _allocator_deleter = storage.deleter
    _outside_deleter = impl_of(borrowed).storage.deleter
    _slice_deleter = impl_of(part).storage.deleter
    return storage.resizable == 0


def _fields_match(tensor: Any) -> bool:
    storage = tensor.untyped_storage()
    impl = impl_of(tensor)
    return (
        cython.cast(cython.size_t, impl) == tensor._cdata
        and cython.cast(cython.size_t, impl.storage) == storage._cdata
        and impl.dispatch_keys == torch._C._dispatch_keys(tensor).raw_repr()
        and cython.cast(cython.size_t, impl.storage.data) == storage.data_ptr()
        and impl.storage.nbytes == storage.nbytes()
        and impl.storage.resizable == storage.resizable()
    )


def find_allocator() -> None:
    """Looks up `c10::alloc_cpu` and `c10::free_cpu`, which `move_to_copy` needs."""
    global _torch_allocate, _torch_free
    library = ctypes.CDLL(torch._C.__file__)
    address: cython.size_t = ctypes.cast(library["_ZN3c109alloc_cpuEm"], ctypes.c_void_p).value
    _torch_allocate = cython.cast(Allocate, address)
    address = ctypes.cast(library["_ZN3c108free_cpuEPv"], ctypes.c_void_p).value
    _torch_free = cython.cast(Deleter, address)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def move_to_copy(storage: cython.pointer[StorageImpl]) -> cython.void:
    """Gives the storage a guarded copy of its block. It keeps the old one too, which an op may still be reading."""
    guard = cython.cast(cython.pointer[Guard], _torch_allocate(GUARD_ROOM + storage.nbytes))
    atomic_store(cython.address(guard.holders), 1)
    guard.deleter, guard.free_guard = cython.NULL, _torch_free
    guard.former_deleter, guard.former_argument = storage.deleter, storage.deleter_argument
    storage.data = memcpy(cython.cast(cython.p_char, guard) + GUARD_ROOM, storage.data, storage.nbytes)
    storage.deleter, storage.deleter_argument = _let_go_of_both, guard


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def wraps_outside_memory(storage: cython.pointer[StorageImpl]) -> cython.bint:
    """Whether the storage came from `from_dlpack`, `from_numpy` or the like."""
    return storage.deleter == _outside_deleter


@cython.cfunc
def guarded_memory(storage: cython.pointer[StorageImpl]) -> Memory | None:
    """Holds the storage's present block, whatever happens to the storage. None if it cannot be guarded."""
    guard: cython.pointer[Guard]
    if storage.deleter in (_allocator_deleter, _outside_deleter, _slice_deleter) and storage.deleter_argument:
        guard = cython.cast(cython.pointer[Guard], malloc(cython.sizeof(Guard)))
        if not guard:
            raise MemoryError
        atomic_store(cython.address(guard.holders), 1)
        guard.deleter = storage.deleter
        guard.deleter_argument = storage.deleter_argument
        guard.free_guard = free
        storage.deleter = _let_go
        storage.deleter_argument = guard
    if storage.deleter not in (_let_go, _let_go_of_both):
        return None
    guard = cython.cast(cython.pointer[Guard], storage.deleter_argument)
    memory: Memory = foreign_memory(None, "torch")
    PyObject_GC_UnTrack(cython.cast(cython.p_void, memory))  # it will refer to no object, so collections may skip it
    atomic_fetch_add(cython.address(guard.holders), 1)
    memory.release = _let_go
    memory.release_argument = guard
    return memory


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _let_go(argument: cython.p_void) -> cython.void:
    guard = cython.cast(cython.pointer[Guard], argument)
    if atomic_fetch_add(cython.address(guard.holders), -1) == 1:
        if guard.deleter:
            guard.deleter(guard.deleter_argument)
        guard.free_guard(guard)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _let_go_of_both(argument: cython.p_void) -> cython.void:
    guard = cython.cast(cython.pointer[Guard], argument)
    guard.former_deleter(guard.former_argument)
    _let_go(guard)
