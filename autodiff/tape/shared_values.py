"""Notices when a value that a recorder has seen computed is overwritten through another library's array.

Its gradient would go on flowing to the ops that made the old elements. Nothing tells us of such a write, so a value
that others can reach gets a copy, and each op compares the elements that it reads with that. On a GPU it compares
them all.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.axes import join_index
from tensor.engine.dispatch import Primitive
from tensor.engine.families import base_of
from tensor.engine.recording import Recorder, current_trace
from tensor.ops.indexing import SCATTER

_SELECTIONS = ("slice", "gather", "take", "take_along_axis")  # they read just some elements of their first operand


class _Copy:
    """The elements of a base Tensor, in its layout. It leaves its table when the base dies."""

    def __init__(self, base: Tensor, table: weakref.ref[SharedValues]) -> None:
        name = id(base)

        def leave(_reference: Any) -> None:
            if copies := table():
                copies.pop(name, None)

        self.key = base._key
        self.base = weakref.ref(base, leave)
        self.on_device: Tensor | None = None
        if storage.is_on_host(base):
            self.start, self.present_bytes = storage.spanned_bytes(base)
            self.copied_bytes = np.empty_like(self.present_bytes)
            present, copied = self.elements_of(base)
            copied[...] = present
        else:
            self.on_device = storage.alias_of(base).astype(base.dtype)

    def differs_from(self, x: Tensor, select: Any) -> bool:
        """Whether any element of `x` that `select` takes from an ndarray has changed."""
        if self.on_device is not None:
            now, before = storage.alias_of(base_of(x)), self.on_device
            return bool(((now != before) & ((now == now) | (before == before))).sum())  # NaN may stay NaN
        present, copied = self.elements_of(x) if select is None else map(select, self.elements_of(x))
        return (present != copied).any()

    def elements_of(self, x: Tensor) -> list[np.ndarray]:
        """The bits that a member of the base's family has now, and those that it has in the copy."""
        size = x.dtype.itemsize
        bits, strides = f"u{size}" if size <= 8 else f"V{size}", [stride * size for stride in x.strides]
        return [
            np.ndarray(x.shape, bits, block, x.address - self.start, strides)
            for block in (self.present_bytes, self.copied_bytes)
        ]


class SharedValues(dict[int, _Copy]):
    """One recorder's copies, by the id of the base."""

    def add(self, recorder: Recorder, x: Tensor) -> None:
        """Call when `x` is about to be shared. A watched input is left out: no op made it, so it may change."""
        base = base_of(x)
        if base._key is None or not base.size or storage.is_traced(base) or current_trace() is not None:
            return
        if self._copy_of(base) is None and recorder.tracks(base._key) and not recorder.is_source(base._key):
            self[id(base)] = _Copy(base, weakref.ref(self))

    def follow_write(self, recorder: Recorder, x: Tensor, arrays: list[Tensor], index: tuple, old_key: Any) -> None:
        """Call after a recorded write to `x[index]`, with the key that its base had before."""
        base = base_of(x)
        copy = self.get(id(base))
        if copy is not None and copy.key is old_key and copy.on_device is None and x.size:
            copy.key = base._key
            present, copied = copy.elements_of(x)
            host_index = join_index([storage.backend_array(array) for array in arrays], index)
            copied[host_index] = present[host_index]
        elif _is_shared(x):
            self.add(recorder, x)

    def require_operands_unchanged(self, primitive: Any, arguments: tuple, result: Any) -> None:
        """Call before an op is recorded."""
        if type(primitive) is Primitive:
            if (primitive.is_view and result._base is not None) or primitive.name.endswith("_like"):
                return  # it has read no element
            if primitive.name in _SELECTIONS and storage.is_on_host(result):
                self._require_unchanged(arguments[0], _selection(primitive, arguments))
                return
            if primitive is SCATTER and storage.is_on_host(result) and result.address == arguments[0].address:
                arguments = arguments[1:]  # a write in place reads nothing of its target
        for operand in {id(operand): operand for operand in arguments}.values():
            self._require_unchanged(operand)

    def _require_unchanged(self, x: Any, select: Any = None) -> None:
        if type(x) is not Tensor or (copy := self._copy_of(base := base_of(x))) is None:
            return
        if not x.size or current_trace() is not None:
            return
        if copy.differs_from(x, select):
            raise RuntimeError(
                "this Tensor is being differentiated, and was overwritten through an array that shares its memory; "
                "assign to the Tensor itself, which is differentiable, or convert it with copy=True"
            )
        if (copy.on_device is not None or (x is base and select is None)) and not _is_shared(base):
            self.pop(id(base), None)  # all of it has been compared, and nobody can change it any more

    def _copy_of(self, base: Tensor) -> _Copy | None:
        copy = self.get(id(base))
        return copy if copy is not None and copy.key is base._key else None


def _selection(primitive: Primitive, arguments: tuple) -> Callable[[np.ndarray], Any]:
    """The op as a function of an ndarray in the place of its first operand."""
    count = len(arguments) - len(primitive.parameter_names)
    indices = [storage.backend_array(array) for array in arguments[1:count]]
    parameters = dict(zip(primitive.parameter_names, arguments[count:], strict=True))
    return lambda elements: primitive.kernel(np, elements, *indices, **parameters)


def _is_shared(x: Tensor) -> bool:
    """Whether another library can write to `x` now."""
    memory = storage.memory_of(x)
    return memory.is_foreign or memory.export_count > 0
