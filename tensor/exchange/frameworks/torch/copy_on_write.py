"""Gives torch code tensors on another array's memory, which it may keep and write to without harming that array."""

import weakref
from typing import Any

from tensor.core.view import View
from tensor.exchange.conversion import read_array
from tensor.exchange.frameworks.torch import private
from tensor.exchange.frameworks.torch.framework import FRAMEWORK
from tensor.exchange.frameworks.torch.private import is_copy_on_write as is_copy_on_write


class CopyOnWriteSource:
    """The memory of one array, of which `clone` makes any number of tensors. Dropping it materializes them.

    `original` is on the memory itself, and must never be written to or reach a user.
    """

    def __init__(self, view: View) -> None:
        self._clones: list[weakref.ref[Any]] = []
        self._view = view
        self.original = private.tensor_for_cloning(view)

    def clone(self, source: Any = None) -> Any:
        """A tensor that may be kept and written to. A gradient flows from it to `source`, a view of `original`."""
        tensor = private.clone_on_write(self.original if source is None else source)
        self._clones.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    def materialize(self) -> None:
        """Gives each clone that still reads the memory a copy of it."""
        for reference in self._clones:
            if (storage := reference()) is not None:
                storage.data_ptr()
        self._clones = []

    def __del__(self) -> None:
        self.materialize()


def copy_on_write_source(array: Any) -> CopyOnWriteSource | None:
    """A source on the memory of any framework's array, or None if that can only be copied."""
    view = read_array(array)
    return CopyOnWriteSource(view) if FRAMEWORK.uses_internals and private.can_be_copy_on_write(view) else None
