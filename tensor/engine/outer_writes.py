"""Finds writes that a transformed function has made to arrays from outside it.

Under `jit`, `scan` or `vmap` a write changes no memory: it makes the Tensor stand for another value, which means
nothing once the function has returned. That is right for the function's own arrays, which are gone by then,
unless the closure of a custom gradient holds them.
"""

import gc
import threading
import weakref
from typing import Any

from tensor.engine import storage
from tensor.engine.array import Tensor


class _Written(threading.local):
    def __init__(self) -> None:
        self.blocks: weakref.WeakSet[OuterWrites] = weakref.WeakSet()  # that are under way, and have had a write


_written = _Written()


def has_pending_writes() -> bool:
    return bool(_written.blocks)


def declare_own(tensors: list[Tensor]) -> None:
    """These were made inside all the blocks that are under way, and so may outlive them."""
    for block in _written.blocks:
        block.own += map(weakref.ref, tensors)


class OuterWrites:
    """A context manager, for the block in which the function runs."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.written: list[tuple[weakref.ref, Tensor, Any]] = []  # each, its elements before the write, and its key
        self.own: list[weakref.ref] = []

    def add(self, x: Tensor) -> None:
        """Call before the write."""
        self.written.append((weakref.ref(x), storage.alias_of(x), x._key))
        _written.blocks.add(self)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, _error: object, _traceback: object) -> None:
        """Gives the written Tensors that are still alive their own elements back, and then raises TypeError.

        It does not raise if the function has, since the traceback keeps that function's own Tensors alive.
        """
        if not self.written:
            return
        _written.blocks.discard(self)
        has_returned = kind is None
        if has_returned and self._survivors():
            gc.collect()  # only spares an error, for one of the function's own Tensors that lies in a reference cycle
        survivors = self._survivors()
        for x, before, key in reversed(survivors):
            storage.rebind(x, before)
            x._key = key
        if survivors and has_returned:
            raise TypeError(self.message)

    def _survivors(self) -> list[tuple[Tensor, Tensor, Any]]:
        own = {id(reference()) for reference in self.own}
        writes = [(reference(), before, key) for reference, before, key in self.written]
        return [(x, before, key) for x, before, key in writes if x is not None and id(x) not in own]
