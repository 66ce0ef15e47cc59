# distutils: extra_compile_args = -fexceptions
"""All that the exchange uses of torch's private names and C++ structs. `self_check` says if the structs are usable.

Reference counts. `resize_`, `set_`, `.data =` and `share_memory_` all free a block under the views that others have of
it. torch's public API can only forbid the first, on the CPU, and for more than a whole conversion costs. So we replace
the storage's deleter by one that counts the holders of the block itself.

Copy-on-write. torch calls a hook in a storage before a write, `.numpy()`, `data_ptr()` or a DLPack export. Our hook
moves the storage, with all its views, to a private copy. So the source never changes, and no alias outside torch can
point into it. To torch the memory stays foreign, so it refuses a `torch._lazy_clone`, which could outlive the memory.
Older versions of torch have no such hook, and get a copy.
"""

import ctypes
import sys
import weakref
from functools import partial
from typing import Any

import cython
import numpy as np
import torch
from cython.cimports.cpython import pythread
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.core.abi import DL_CPU, Deleter, DLDevice, DLTensor
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack, atomic_fetch_add, atomic_store
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.validation import validate_into
from cython.cimports.tensor.core.view import DEFERRED, SHARD
from cython.cimports.tensor.exchange.consuming import exchange_table
from cython.cimports.tensor.exchange.frameworks.torch.private import (
    COUNT_ROOM,
    TORCH_INLINE_RANK,
    Allocate,
    RefCount,
    StorageImpl,
    TensorMetadata,
    impl_of,
)
from cython.cimports.tensor.host.pages import is_writable
from torch.autograd import forward_ad

from tensor.core.dtypes import DType, find_dtype
from tensor.core.forking import after_fork
from tensor.core.memory import Memory
from tensor.core.view import View

# `share_memory_` and `torch.multiprocessing` end in one of these, which moves a storage and frees its block.
_SHARING_METHODS = ("_share_fd_cpu_", "_share_filename_cpu_")

# The only deleters that we replace. torch recognises shared, pinned, CUDA and copy-on-write memory by its deleter.
_allocator_deleter = cython.declare(Deleter)
_outside_deleter = cython.declare(Deleter)
_slice_deleter = cython.declare(Deleter)  # of a part of another storage, as in a loaded checkpoint
_torch_allocate = cython.declare(Allocate)  # throws torch's own exception when memory runs out
_torch_free = cython.declare(Deleter)
_move_lock = cython.declare(pythread.PyThread_type_lock)
_has_hook = cython.declare(cython.bint, False)
_hook_flag = cython.declare(cython.Py_ssize_t, 0)  # which of a storage's access flags turns its hook on
_metadata_word = cython.declare(cython.Py_ssize_t, 7)  # where a TensorImpl's metadata starts
_dtypes_by_number = cython.declare(list, [None] * 256)


def is_zero_tensor(tensor: Any) -> bool:
    """Whether it is one of autograd's zeros, which have no memory. One that is missed is refused for that."""
    return hasattr(tensor, "_is_zerotensor") and tensor._is_zerotensor()


def swap_blocks(storage: Any, other: Any) -> bool:
    """Exchanges the memory of two storages of one size, or with an empty one. False if this torch cannot."""
    can_swap = hasattr(storage, "_swap_data_ptr_")
    if can_swap:
        storage._swap_data_ptr_(other)
    return can_swap


def may_have_tangents() -> bool:
    """False if forward mode is surely off, which spares the slow `unpack_dual`."""
    return getattr(forward_ad, "_current_level", 0) >= 0


@cython.cfunc
@cython.exceptval(check=False)
def metadata_of(tensor: Any) -> cython.pointer[TensorMetadata]:
    return cython.cast(cython.pointer[TensorMetadata], cython.cast(cython.pp_void, impl_of(tensor)) + _metadata_word)


@cython.cfunc
def describe(tensor: Any, view: View) -> cython.bint:
    """Gives a new view the descriptor of a dense CPU tensor, or declines.

    Unlike torch's own export, this leaves a copy-on-write tensor in place, and it takes a third of the time.
    """
    storage: cython.pointer[StorageImpl] = impl_of(tensor).storage
    metadata = metadata_of(tensor)
    if not storage or not storage.data or storage.device_type:
        return False
    dtype: DType = _dtypes_by_number[metadata.dtype_number]
    if dtype is None:
        with torch._C.DisableTorchFunction():  # a subclass or a mode may claim another dtype, and the answer is kept
            dtype = find_dtype(torch.Tensor.dtype.__get__(tensor))
        if dtype is None or dtype.torch_name is None:
            return False
        _dtypes_by_number[metadata.dtype_number] = dtype
    descriptor = cython.declare(DLTensor)
    descriptor.data, descriptor.byte_offset = storage.data, metadata.storage_offset * dtype.itemsize
    descriptor.device, descriptor.dtype, descriptor.ndim = DLDevice(DL_CPU, 0), dtype.dl, metadata.ndim
    descriptor.shape = metadata.geometry
    if metadata.ndim > TORCH_INLINE_RANK:
        descriptor.shape = cython.cast(cython.pointer[int64_t], metadata.geometry[0])
    descriptor.strides = descriptor.shape + max(metadata.ndim, TORCH_INLINE_RANK)
    validate_into(view, cython.address(descriptor), 0)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def wraps_outside_memory(storage: cython.pointer[StorageImpl]) -> cython.bint:
    """Whether the storage came from `from_dlpack`, `from_numpy` or the like."""
    return storage.deleter == _outside_deleter


@cython.cfunc
def counted_memory(storage: cython.pointer[StorageImpl]) -> Memory | None:
    """Holds the storage's present block, whatever happens to the storage. None if torch relies on its deleter."""
    ref_count: cython.pointer[RefCount]
    if storage.deleter in (_allocator_deleter, _outside_deleter, _slice_deleter) and storage.deleter_argument:
        ref_count = cython.cast(cython.pointer[RefCount], malloc(cython.sizeof(RefCount)))
        if not ref_count:
            raise MemoryError
        atomic_store(cython.address(ref_count.holders), 1)
        ref_count.deleter = storage.deleter
        ref_count.deleter_argument = storage.deleter_argument
        ref_count.free_count = free
        storage.deleter = _release
        storage.deleter_argument = ref_count
    if storage.deleter not in (_release, _release_both):
        return None
    ref_count = cython.cast(cython.pointer[RefCount], storage.deleter_argument)
    memory: Memory = foreign_memory(None, "torch")
    PyObject_GC_UnTrack(cython.cast(cython.p_void, memory))  # it will refer to no object, so collections may skip it
    atomic_fetch_add(cython.address(ref_count.holders), 1)
    memory.release = _release
    memory.release_argument = ref_count
    return memory


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _release(argument: cython.p_void) -> cython.void:
    ref_count = cython.cast(cython.pointer[RefCount], argument)
    if atomic_fetch_add(cython.address(ref_count.holders), -1) == 1:
        if ref_count.deleter:
            ref_count.deleter(ref_count.deleter_argument)
        ref_count.free_count(ref_count)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _release_both(argument: cython.p_void) -> cython.void:
    ref_count = cython.cast(cython.pointer[RefCount], argument)
    ref_count.former_deleter(ref_count.former_argument)
    _release(ref_count)


class HeldBlock:
    """Holds a block whose holders we cannot count, such as pinned memory, by way of a storage.

    That is the tensor's own storage at first, and another once the tensor has moved to shared memory.
    """

    def __init__(self, storage: Any) -> None:
        self.storage = storage

    def outlive_share_memory(self) -> None:
        storage = self.storage
        if not hasattr(storage, "_tensorferry_holders"):
            storage._tensorferry_holders = weakref.WeakSet()
            for name in _SHARING_METHODS:
                setattr(storage, name, partial(_hand_over_and_share, weakref.ref(storage), name))
        storage._tensorferry_holders.add(self)


def _hand_over_and_share(reference: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    storage = reference()
    if storage._tensorferry_holders:
        successor = storage.clone()
        if not swap_blocks(storage, successor):
            raise BufferError("moving this tensor to shared memory would free it under another array; move a clone")
        for holder in storage._tensorferry_holders:
            holder.storage = successor
        storage._tensorferry_holders.clear()
    return getattr(type(storage), name)(storage, *args, **kwargs)


@cython.ccall
@cython.exceptval(check=False)
def has_hook() -> cython.bint:
    """Whether torch's storages have the hook that copy-on-write needs."""
    return _has_hook


@cython.ccall
def can_be_copy_on_write(view: View) -> cython.bint:
    if not _has_hook:
        return False
    if view.flags & (DEFERRED | SHARD) or not is_host(view.dl.device) or not view.count() or view.has_negative_stride():
        return False
    dtype = view.element_type
    return dtype.torch_name is not None and not dtype.is_subbyte and view.span()[0] % dtype.itemsize == 0


def is_copy_on_write(tensor: Any) -> bool:
    """Whether the tensor still reads its source, which means that nothing has written to it."""
    storage: cython.pointer[StorageImpl] = impl_of(tensor).storage
    return _has_hook and storage != cython.NULL and storage.materialize == _move_once


def tensor_for_cloning(view: View) -> Any:
    """A tensor on the view's memory, which it does not hold. Its storage looks as if torch had allocated it."""
    first: cython.size_t
    stop: cython.size_t
    first, stop = view.span()
    tensor = torch.empty(0, dtype=getattr(torch, view.element_type.name), device="cpu")
    storage: cython.pointer[StorageImpl] = impl_of(tensor).storage
    storage.data = storage.deleter_argument = cython.cast(cython.p_void, first)
    storage.deleter = _leave_alone
    storage.nbytes = stop - first
    strides = [max(stride, 0) for stride in view.strides]  # a negative one belongs to an extent of 1
    return tensor.as_strided_(view.extents(), strides, 0)


def clone_on_write(source: Any) -> Any:
    """A copy-on-write clone of a result of `tensor_for_cloning`, or of a view of one. Gradients flow through it."""
    tensor = torch._lazy_clone(source)
    storage: cython.pointer[StorageImpl] = impl_of(tensor).storage
    storage.deleter(storage.deleter_argument)  # leaves torch's count of the block's holders
    storage.deleter, storage.deleter_argument, storage.resizable = _leave_alone, storage, False
    make_copy_on_write(tensor)
    return tensor


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move_to_copy(storage: cython.pointer[StorageImpl], block: cython.p_void) -> cython.void:
    """Gives the storage a counted copy in `block`. It keeps the old one too, which an op may still be reading."""
    ref_count = cython.cast(cython.pointer[RefCount], block)
    atomic_store(cython.address(ref_count.holders), 1)
    ref_count.deleter, ref_count.free_count = cython.NULL, _torch_free
    ref_count.former_deleter, ref_count.former_argument = storage.deleter, storage.deleter_argument
    storage.data = memcpy(cython.cast(cython.p_char, ref_count) + COUNT_ROOM, storage.data, storage.nbytes)
    storage.deleter, storage.deleter_argument = _release_both, ref_count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _leave_alone(block: cython.p_void) -> cython.void:
    """The deleter of a block that one of our views holds."""


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move_once(storage: cython.p_void) -> cython.void:
    """Two threads may start the move at once, as by writing different rows or running an LSTM."""
    impl = cython.cast(cython.pointer[StorageImpl], storage)
    block: cython.p_void = _torch_allocate(COUNT_ROOM + impl.nbytes)  # it may throw, so not under the lock
    pythread.PyThread_acquire_lock(_move_lock, pythread.WAIT_LOCK)
    if wraps_outside_memory(impl) or impl.deleter == _leave_alone:
        _move_to_copy(impl, block)
    else:
        _torch_free(block)
    pythread.PyThread_release_lock(_move_lock)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move_if_unwritable(storage: cython.p_void) -> cython.void:
    if not is_writable(cython.cast(cython.pointer[StorageImpl], storage).data):
        _move_once(storage)


@cython.cfunc
@cython.exceptval(check=False)
def has_access_check(storage: cython.pointer[StorageImpl]) -> cython.bint:
    """The fifth byte is padding, which can hold anything, unless it has been found to be the hook's flag."""
    flags: cython.p_uchar = storage.access_flags
    return flags[0] | flags[1] | flags[2] | flags[3] | flags[_hook_flag]


@cython.cfunc
@cython.exceptval(check=False)
def _set_hook(storage: cython.pointer[StorageImpl], hook: Deleter) -> cython.void:
    storage.materialize, storage.access_flags[_hook_flag] = hook, True


@cython.cfunc
@cython.exceptval(check=False)
def make_copy_on_write(tensor: Any) -> cython.void:
    """Protects the memory under a new tensor of ours. Call it only if `can_be_copy_on_write`."""
    _set_hook(impl_of(tensor).storage, _move_once)


@cython.cfunc
@cython.exceptval(check=False)
def make_copy_on_write_if_unwritable(tensor: Any) -> cython.void:
    """For memory that may be a read-only mapping, as JAX borrows one without saying so. The first write finds out."""
    if _has_hook and impl_of(tensor).storage.nbytes:
        _set_hook(impl_of(tensor).storage, _move_if_unwritable)


@cython.cfunc
def is_unwritable(view: View) -> cython.bint:
    """Whether the view is on a read-only mapping. It takes a system call, which the hook puts off until a write."""
    return view.dl.device.device_type == DL_CPU and view.count() > 0 and not is_writable(view.dl.data)


def _make_move_lock() -> None:
    global _move_lock
    _move_lock = pythread.PyThread_allocate_lock()
    if not _move_lock:
        raise MemoryError


def self_check() -> bool:
    """Compares each field that we use with what torch itself reports, following no pointer before it is confirmed."""
    global _has_hook
    if not _passes(_find_metadata, _find_deleters, _geometry_matches):
        return False
    _has_hook = True  # for the last check, which uses it
    _has_hook = _passes(_find_hook, _copy_on_write_works)
    return True


def outside_modes(work: Any, *arguments: Any) -> Any:
    """Does `work` on real tensors, even inside a mode that fakes, wraps or watches them. `self_check` has tried it."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        return work(*arguments)


def can_leave_modes() -> bool:
    return _passes(lambda: True)


def _passes(*checks: Any) -> bool:
    try:
        return all(outside_modes(check) for check in checks)
    except Exception:  # private names can change in any way
        return False


def _find_metadata() -> bool:
    global _metadata_word
    sample = torch.empty(3, 5, dtype=torch.uint8, device="cpu")
    if cython.cast(cython.size_t, impl_of(sample)) != sample._cdata:
        return False
    words = cython.cast(cython.pointer[int64_t], impl_of(sample))
    for _metadata_word in range(3, 12):
        if (words[_metadata_word], words[_metadata_word + 1], words[_metadata_word + 2]) == (2, 3, 5):
            return True
    return False


def _find_deleters() -> bool:
    global _allocator_deleter, _outside_deleter, _slice_deleter
    allocated = torch.empty(37, dtype=torch.complex64, device="cpu")
    imported = torch.from_numpy(np.empty(5))
    part = torch.empty(0, dtype=torch.uint8, device="cpu").set_(allocated.untyped_storage()[8:16])
    if not all([_storage_matches(sample) for sample in (allocated, allocated.conj(), imported, part)]):
        return False
    storage: cython.pointer[StorageImpl] = impl_of(allocated).storage
    if storage.deleter_argument != storage.data or storage.resizable != 1:
        return False
    allocated.numpy()
    _allocator_deleter = storage.deleter
    _outside_deleter = impl_of(imported).storage.deleter
    _slice_deleter = impl_of(part).storage.deleter
    return storage.resizable == 0


def _storage_matches(tensor: Any) -> bool:
    storage = tensor.untyped_storage()
    impl = impl_of(tensor)
    return (
        cython.cast(cython.size_t, impl.storage) == storage._cdata
        and metadata_of(tensor).dispatch_keys == torch._C._dispatch_keys(tensor).raw_repr()
        and cython.cast(cython.size_t, impl.storage.data) == storage.data_ptr()
        and impl.storage.nbytes == storage.nbytes()
        and impl.storage.resizable == storage.resizable()
    )


def _geometry_matches() -> bool:
    elsewhere = torch.empty(1, device="meta")
    for shape, dtype in (((3, 4, 5), torch.int16), ((2, 3, 4, 5, 6, 7), torch.float32)):
        sample, view = torch.empty(shape, dtype=dtype, device="cpu")[1:, ::2], View()
        metadata = metadata_of(sample)
        if (metadata.ndim, metadata.count) != (sample.ndim, sample.numel()) or not describe(sample, view):
            return False
        expected = (find_dtype(dtype), sample.data_ptr(), sample.shape, sample.stride())
        if (view.dtype, view.address, view.shape, view.strides) != expected:
            return False
    return impl_of(elsewhere).storage.device_type != 0


def _find_hook() -> bool:
    """Whether the two fields that we take for the hook are set just while a storage is copy-on-write."""
    global _torch_allocate, _torch_free, _hook_flag
    if sys.platform == "win32":  # c10::alloc_cpu and c10::free_cpu, as each compiler names them
        file, allocate, release = "c10.dll", "?alloc_cpu@c10@@YAPEAX_K@Z", "?free_cpu@c10@@YAXPEAX@Z"
    else:
        file, allocate, release = torch._C.__file__, "_ZN3c109alloc_cpuEm", "_ZN3c108free_cpuEPv"
    library = ctypes.CDLL(file)
    address: cython.size_t = ctypes.cast(library[allocate], ctypes.c_void_p).value
    _torch_allocate = cython.cast(Allocate, address)
    address = ctypes.cast(library[release], ctypes.c_void_p).value
    _torch_free = cython.cast(Deleter, address)
    _make_move_lock()
    after_fork(_make_move_lock)  # the thread that holds it is not in the child
    clone = torch._lazy_clone(original := torch.empty(4, device="cpu"))
    storage: cython.pointer[StorageImpl] = impl_of(clone).storage
    flags = [storage.access_flags[index] for index in range(5)]
    was_set = storage.materialize != cython.NULL
    clone.data_ptr()
    del original
    (_hook_flag,) = [index for index in range(5) if (flags[index], storage.access_flags[index]) == (1, 0)]
    return was_set and not has_access_check(storage) and not storage.materialize


def _copy_on_write_works() -> bool:
    source, view = np.arange(4, dtype=np.float32), View()
    imported = torch.from_numpy(source)
    describe(imported, view)
    original = tensor_for_cloning(view)
    read, written, exported, kept = [clone_on_write(original) for _ in range(4)]
    make_copy_on_write(imported)
    imported[1:].neg_()
    written.neg_()
    np.from_dlpack(exported)[0] = 7
    if read.sum().item() != 6 or not is_copy_on_write(read) or source.tolist() != [0, 1, 2, 3]:
        return False
    descriptor = cython.declare(DLTensor)
    exchange_table(torch.Tensor).dltensor_from_py_object_no_sync(read, cython.address(descriptor))
    kept.untyped_storage().data_ptr()
    source[:] = 0
    have_moved = descriptor.data != view.dl.data and not is_copy_on_write(written)
    return have_moved and kept.tolist() == [0, 1, 2, 3] and written.tolist() == [0, -1, -2, -3]
