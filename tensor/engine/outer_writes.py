"""Finds writes that a transformed function has made to arrays from outside it.

Under `jit`, `scan` or `vmap` a write changes no memory: it makes the Tensor stand for another value, which means
nothing once the function has returned. That is right for the function's own arrays, which are gone by then.
"""

import gc
import weakref
from typing import Any

from tensor.engine import storage
from tensor.engine.array import Tensor


class OuterWrites:
    """A context manager, for the block in which the function runs."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.written: list[tuple[weakref.ref, Tensor, Any]] = []  # each, its elements before the write, and its key

    def add(self, x: Tensor) -> None:
        """Call before the write."""
        self.written.append((weakref.ref(x), storage.alias_of(x), x._key))

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, _error: object, _traceback: object) -> None:
        """Gives the written Tensors that are still alive their own elements back, and then raises TypeError.

        It does not raise if the function has, since the traceback keeps that function's own Tensors alive.
        """
        has_returned = kind is None
        if has_returned and any(reference() is not None for reference, _, _ in self.written):
            gc.collect()  # only spares an error, for one of the function's own Tensors that lies in a reference cycle
        survivors = [(x, before, key) for reference, before, key in self.written if (x := reference()) is not None]
        for x, before, key in reversed(survivors):
            storage.rebind(x, before)
            x._key = key
        if survivors and has_returned:
            raise TypeError(self.message)
