"""Notices when a value that recorders have computed is overwritten through another library's alias.

Its gradient would go on flowing to the ops that made the old elements. Nothing tells us of such a write, so a value
that others can reach gets a copy, and each op compares the elements that it reads with that. On a GPU it compares
them all.
"""

import weakref
from typing import Any

import numpy as np

from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.axes import join_index
from tensor.engine.families import base_of
from tensor.engine.recording import Recorder, current_trace, thread_state

_SELECTIONS = ("slice", "gather", "take", "take_along_axis")  # they read just some elements of their first operand


class _Copy:
    """The elements of a base Tensor, in its layout. It lasts while the base and one of its recorders do."""

    def __init__(self, base: Tensor, recorders: list[Recorder]) -> None:
        name = id(base)

        def forget_if_unused(_reference: Any) -> None:
            copy = COPIES.get(name)
            if copy is not None and (copy.base() is None or all(each() is None for each in copy.recorders)):
                COPIES.pop(name, None)

        self.key = base._key
        self.base = weakref.ref(base, forget_if_unused)
        self.recorders = [weakref.ref(recorder, forget_if_unused) for recorder in recorders]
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


COPIES: dict[int, _Copy] = {}  # by the id of the base


def note_reachable(x: Tensor) -> None:
    """Call when `x` is about to be shared."""
    base = base_of(x)
    if (
        _copy_of(base) is None
        and base.size
        and current_trace() is None
        and (recorders := _recorders_that_computed(base))
    ):
        COPIES[id(base)] = _Copy(base, recorders)


def note_write(x: Tensor, arrays: list[Tensor], index: tuple, old_key: Any) -> None:
    """Call after a recorded write to `x[index]`, with the key that its base had before."""
    base = base_of(x)
    copy = COPIES.get(id(base))
    if copy is not None and copy.key is old_key and copy.on_device is None and x.size:
        copy.key = base._key
        present, copied = copy.elements_of(x)
        host_index = join_index([storage.backend_array(array) for array in arrays], index)
        copied[host_index] = present[host_index]
    elif is_reachable(x):
        note_reachable(x)


def require_operands_unchanged(primitive: Any, arguments: tuple, result: Any) -> None:
    """Call after an op, and before recorders are told of it."""
    if (primitive.is_view and result._base is not None) or primitive.name.endswith("_like"):  # it has read no element
        return
    if primitive.name not in _SELECTIONS or not storage.is_on_host(result):
        for operand in {id(operand): operand for operand in arguments}.values():
            require_unchanged(operand)
        return
    count = len(arguments) - len(primitive.parameter_names)
    indices = [storage.backend_array(array) for array in arguments[1:count]]
    parameters = dict(zip(primitive.parameter_names, arguments[count:], strict=True))
    require_unchanged(arguments[0], lambda elements: primitive.kernel(np, elements, *indices, **parameters))


def require_unchanged(x: Any, select: Any = None) -> None:
    if type(x) is not Tensor or (copy := _copy_of(base := base_of(x))) is None:
        return
    if not x.size or current_trace() is not None or not _recorders_that_computed(base):
        return
    if copy.differs_from(x, select):
        raise RuntimeError(
            "this Tensor is being differentiated, and was overwritten through an array that shares its memory; "
            "assign to the Tensor itself, which is differentiable, or convert it with copy=True"
        )
    if (copy.on_device is not None or (x is base and select is None)) and not is_reachable(base):
        COPIES.pop(id(base), None)


def is_reachable(x: Tensor) -> bool:
    """Whether another library can write to `x` now."""
    memory = storage.memory_of(x)
    return memory.is_foreign or memory.export_count > 0


def _copy_of(base: Tensor) -> _Copy | None:
    copy = COPIES.get(id(base))
    return copy if copy is not None and copy.key is base._key else None


def _recorders_that_computed(base: Tensor) -> list[Recorder]:
    """A watched input is left out: no recorded op made it, so it may change."""
    if base._key is None or storage.is_traced(base):
        return []
    return [each for each in thread_state().recorders if each.tracks(base._key) and not each.is_source(base._key)]
