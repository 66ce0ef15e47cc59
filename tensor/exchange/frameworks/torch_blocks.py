"""Holds a block that `torch_internals` cannot guard, such as pinned memory, by way of its storage."""

import weakref
from functools import partial
from typing import Any

# `share_memory_` and `torch.multiprocessing` end in one of these, which moves a storage and frees its block.
_SHARING_METHODS = ("_share_fd_cpu_", "_share_filename_cpu_")


class HeldBlock:
    """`storage` has the block: the tensor's own storage at first, and another once that has moved to shared memory."""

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
        heir = storage.clone()
        storage._swap_data_ptr_(heir)
        for holder in storage._tensorferry_holders:
            holder.storage = heir
        storage._tensorferry_holders.clear()
    return getattr(type(storage), name)(storage, *args, **kwargs)
