"""Holds the block of a storage on a device. torch knows such memory by its deleter, so we cannot count its holders."""

import weakref
from functools import partial
from typing import Any

import cython
import torch
from cython.cimports.tensor.exchange.frameworks.torch.private import StorageImpl

from tensor.exchange.frameworks.torch import private


@cython.no_gc_clear
@cython.cclass
class DeviceBlock:
    """While it lives, torch cannot free the block by resizing its storage.

    FSDP frees a weight with the storage's own `resize_`. That still works: the block moves to a storage of ours first.
    """

    __weakref__: object
    storage = cython.declare(object, visibility="readonly")
    is_guarding: cython.bint
    fixed: cython.pointer[StorageImpl]  # the storage, if we have cleared its flag

    def __dealloc__(self) -> None:
        self.stop_guarding()

    @cython.cfunc
    def stop_guarding(self) -> cython.int:
        if self.fixed:
            self.fixed.resizable, self.fixed = True, cython.NULL
        if self.is_guarding:
            self.is_guarding = False
            self.storage.__dict__.pop("resize_", None)
        return 0


@cython.cfunc
def hold_device_block(storage: Any, internals: cython.pointer[StorageImpl]) -> Any:
    """The one DeviceBlock of a storage. `internals` is null if torch's structs cannot be used."""
    guard = storage.__dict__.get("resize_")
    block: DeviceBlock | None = None if guard is None else guard.args[0]()
    if block is None:
        block = DeviceBlock()
        block.storage = storage
        if storage.resizable():
            storage.resize_, block.is_guarding = partial(_resize, weakref.ref(block), weakref.ref(storage)), True
            if internals:
                internals.resizable, block.fixed = False, internals
    return block


def _resize(block_reference: Any, storage_reference: Any, nbytes: int) -> Any:
    block: DeviceBlock = block_reference()
    storage = storage_reference()
    if block is None or block.storage is not storage:
        return torch.UntypedStorage.resize_(storage, nbytes)
    if nbytes == storage.nbytes():
        return storage
    successor = torch.UntypedStorage(0, device=storage.device)
    if not private.swap_blocks(storage, successor):
        raise RuntimeError("this storage is not resizable while another library's array shares its memory")
    block.fixed = cython.NULL  # the flag has gone with the block
    block.stop_guarding()
    block.storage = successor
    storage.resize_(nbytes)
    if kept := min(nbytes, successor.nbytes()):
        storage[:kept].copy_(successor[:kept])
    return storage
