# distutils: extra_compile_args = -fexceptions
"""Lends host memory to torch, copy-on-write.

Most ops read such a tensor in place. A write, `.numpy()`, `data_ptr()` or a DLPack export first moves its storage, with
all its views, to a private copy. So the source never changes, and no alias outside torch can point into it.

torch has a hook for this in each storage, and we put our own move there. To torch the memory stays foreign, so it
refuses a `torch._lazy_clone`, which could outlive the memory.
"""

import functools
import mmap
import os
import weakref
from typing import Any

import cython
import numpy as np
import torch
from cython.cimports.cpython.pythread import (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cython.cimports.tensor.core.abi import DL_CPU, MAX_RANK, DLDevice
from cython.cimports.tensor.core.capi import madvise
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.view import DEFERRED, READ_ONLY, SHARD
from cython.cimports.tensor.exchange.frameworks.registry import framework_named, framework_of
from cython.cimports.tensor.exchange.frameworks.torch_internals import (
    StorageImpl,
    impl_of,
    move_to_copy,
    wraps_outside_memory,
)
from cython.cimports.tensor.exchange.frameworks.torch_loans import Unlocker

from tensor.core.dtypes import find_dtype
from tensor.core.view import View
from tensor.exchange.frameworks.base import LentView
from tensor.exchange.frameworks.torch_internals import find_allocator

_move_lock = cython.declare(PyThread_type_lock)
_PAGE_SIZE = cython.declare(cython.size_t, mmap.PAGESIZE)
_POPULATE_WRITE = cython.declare(
    cython.int, 23
)  # Linux's advice to make pages ready for a write; it fails if it cannot
_can_test_pages = cython.declare(cython.bint, False)


class Loan:
    """The memory of one array, of which `clone` makes any number of tensors. Dropping the loan recalls it.

    `anchor` is on the memory itself, and must never be written to or reach a user. Its storage looks as if torch had
    allocated it, so that `torch._lazy_clone` takes it, and a gradient flows from a clone to a view of the anchor.
    """

    def __init__(self, view: View) -> None:
        self._clones: list[weakref.ref[Any]] = []
        self._view = view
        first: cython.size_t
        stop: cython.size_t
        first, stop = view.span()
        self.anchor = torch.empty(0, dtype=getattr(torch, view.element_type.name), device="cpu")
        self._storage = self.anchor.untyped_storage()
        storage: cython.pointer[StorageImpl] = impl_of(self.anchor).storage
        storage.data = storage.deleter_argument = cython.cast(cython.p_void, first)
        storage.deleter = _leave_alone
        storage.nbytes = stop - first
        strides = [max(view.dl.strides[axis], 0) for axis in range(view.dl.ndim)]  # of an extent of 1, if negative
        self.anchor.as_strided_(view.extents(), strides, 0)

    def clone(self, source: Any = None) -> Any:
        """A tensor that may be kept and written to. `source` is a view of the anchor, or by default the anchor."""
        tensor = torch._lazy_clone(self.anchor if source is None else source)
        storage: cython.pointer[StorageImpl] = impl_of(tensor).storage
        storage.deleter(storage.deleter_argument)  # leaves torch's count of the block's holders
        storage.deleter, storage.deleter_argument, storage.resizable = _leave_alone, storage, False
        copy_on_write(tensor)
        self._clones.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    def recall(self) -> None:
        """Gives each clone that still reads the memory a copy of it."""
        for reference in self._clones:
            if (storage := reference()) is not None:
                storage.data_ptr()
        self._clones = []

    def __del__(self) -> None:
        self.recall()


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _leave_alone(block: cython.p_void) -> cython.void:
    """The loan's view holds the block, so torch has nothing to free."""


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def unlock_moves(unlocker: cython.p_int) -> cython.void:
    PyThread_release_lock(_move_lock)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move_once(storage: cython.p_void) -> cython.void:
    """Two threads may start the move at once, as by writing different rows or running an LSTM."""
    PyThread_acquire_lock(_move_lock, WAIT_LOCK)
    _unlocker: Unlocker = 0
    impl = cython.cast(cython.pointer[StorageImpl], storage)
    if wraps_outside_memory(impl) or impl.deleter == _leave_alone:
        move_to_copy(impl)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move_if_unwritable(storage: cython.p_void) -> cython.void:
    if not _is_writable(cython.cast(cython.pointer[StorageImpl], storage).data):
        _move_once(storage)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_writable(address: cython.p_void) -> cython.bint:
    page: cython.size_t = cython.cast(cython.size_t, address) & ~(_PAGE_SIZE - 1)
    return madvise(cython.cast(cython.p_void, page), _PAGE_SIZE, _POPULATE_WRITE) == 0


@cython.cfunc
@cython.exceptval(check=False)
def copy_on_write(tensor: Any) -> cython.void:
    """Protects the memory under a new tensor of ours. Call it only if `can_lend` said so."""
    impl_of(tensor).storage.materialize, impl_of(tensor).storage.has_access_check = _move_once, True


@cython.cfunc
@cython.exceptval(check=False)
def copy_on_write_if_unwritable(tensor: Any) -> cython.void:
    """For memory that may be a read-only mapping, as JAX borrows one without saying so. The first write finds out."""
    if _can_test_pages and impl_of(tensor).storage.nbytes:
        impl_of(tensor).storage.materialize, impl_of(tensor).storage.has_access_check = _move_if_unwritable, True


def _make_move_lock() -> None:
    global _move_lock
    _move_lock = PyThread_allocate_lock()
    if not _move_lock:
        raise MemoryError


def lend(array: Any) -> Loan | None:
    """A loan of any framework's array, or None if it can only be copied."""
    view: View = framework_of(array).read(array, False)
    return Loan(view) if can_lend(view) else None


@cython.cfunc
@cython.exceptval(-1, check=False)
def can_lend(view: View) -> cython.bint:
    if view.flags & (DEFERRED | SHARD) or not is_host(view.dl.device) or not view.count() or view.has_negative_stride():
        return False
    dtype = view.element_type
    if dtype.torch_name is None or dtype.is_subbyte or view.span()[0] % dtype.itemsize:
        return False
    return loans_work()


def peek_lent(tensor: Any) -> View | None:
    """A read-only view of a tensor that has not moved yet, which does not make it move."""
    if not is_lent(tensor):
        return None
    dtype = find_dtype(tensor.dtype)
    if dtype is None or dtype.torch_name is None or tensor.ndim > MAX_RANK:  # for `read` to refuse
        return None
    lent = LentView()
    view: View = lent
    view.held_memory = foreign_memory(tensor.untyped_storage(), "torch")
    view.dl.device = DLDevice(device_type=DL_CPU, device_id=0)
    view.set_shape(tuple(tensor.shape))
    for axis, stride in enumerate(tensor.stride()):
        view.dl.strides[axis] = stride
    view.element_type, view.flags = dtype, READ_ONLY
    view.dl.dtype = view.element_type.dl
    lent.offset = tensor.storage_offset() * dtype.itemsize
    view.dl.data = cython.cast(cython.p_char, impl_of(tensor).storage.data) + cython.cast(cython.size_t, lent.offset)
    return view


def is_lent(tensor: Any) -> bool:
    """Whether a clone still reads the source, which means that nothing has written to it."""
    storage: cython.pointer[StorageImpl] = impl_of(tensor).storage
    return storage != cython.NULL and storage.materialize == _move_once


@functools.cache
def loans_work() -> bool:
    global _can_test_pages
    if not framework_named("torch").uses_internals:
        return False
    try:
        # The caller may be inside a mode that makes fake or wrapped tensors; these samples must be real.
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
            find_allocator()
            _make_move_lock()
            os.register_at_fork(after_in_child=_make_move_lock)  # the thread that holds it is not in the child
            if not (_has_hook() and _trial_passes()):
                return False
    except Exception:
        return False
    _can_test_pages = _is_writable(cython.address(_can_test_pages))
    return True


def _has_hook() -> bool:
    """Whether the two fields that we take for the hook are set just while a storage is copy-on-write."""
    clone = torch._lazy_clone(original := torch.empty(4, device="cpu"))
    storage: cython.pointer[StorageImpl] = impl_of(clone).storage
    was_set = storage.has_access_check == 1 and storage.materialize != cython.NULL
    clone.data_ptr()
    del original
    return was_set and not storage.has_access_check and not storage.materialize


def _trial_passes() -> bool:
    source = np.arange(4, dtype=np.float32)
    loan = Loan(framework_of(source).read(source, False))
    read, written, exported, kept = (loan.clone() for _ in range(4))
    written.neg_()
    np.from_dlpack(exported)[0] = 7
    if not (read.sum().item() == 6 and is_lent(read) and not is_lent(written) and source.tolist() == [0, 1, 2, 3]):
        return False
    if framework_of(read).read(read, False).address == loan._view.address:  # our own aliases rely on this move
        return False
    imported = torch.from_numpy(source)
    copy_on_write(imported)
    imported[1:].neg_()
    if source.tolist() != [0, 1, 2, 3]:
        return False
    loan.recall()
    source[:] = 0
    return kept.tolist() == [0, 1, 2, 3] and written.tolist() == [0, -1, -2, -3]
