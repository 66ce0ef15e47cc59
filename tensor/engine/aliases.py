"""Notices when a value that recorders have computed is overwritten through another library's alias.

Its gradient would go on flowing to the ops that made the old elements. Nothing tells us of such a write, so a value
that others can reach gets a checksum, which is compared whenever it is used again.
"""

import weakref
from typing import Any

import numpy as np

from tensor.array import Tensor
from tensor.engine import storage
from tensor.engine.families import base_of
from tensor.engine.recording import thread_state

# By the id of a base Tensor's key: its checksum, and the weak reference that removes the entry.
CHECKSUMS: dict[int, tuple[int, Any]] = {}


def note_reachable(x: Tensor) -> None:
    """Call when `x` is about to be shared, or has been written while it is."""
    base = _computed_base(x)
    if base is not None and (name := id(base._key)) not in CHECKSUMS:
        CHECKSUMS[name] = _checksum(base), weakref.ref(base._key, lambda _: CHECKSUMS.pop(name, None))


def require_unchanged(operands: tuple[Any, ...]) -> None:
    for operand in operands:
        base = base_of(operand) if type(operand) is Tensor else None
        if base is None or id(base._key) not in CHECKSUMS or _computed_base(base) is None:
            continue
        if _checksum(base) != CHECKSUMS[id(base._key)][0]:
            raise RuntimeError(
                "this Tensor is being differentiated, and was overwritten through an array that shares its memory; "
                "assign to the Tensor itself, which is differentiable, or convert it with copy=True"
            )
        if not is_reachable(base):
            del CHECKSUMS[id(base._key)]


def is_reachable(x: Tensor) -> bool:
    """Whether another library can write to `x` now."""
    memory = storage.memory_of(x)
    return memory.is_foreign or memory.loans > 0


def _computed_base(x: Tensor) -> Tensor | None:
    """The Tensor that `x` is or views, if a recorder has computed it. A source may change: it has no ops behind it."""
    base = base_of(x)
    if base._key is None or storage.is_traced(base) or storage.is_on_producer(base):
        return None
    recorders = thread_state().recorders
    return base if any(each.tracks(base._key) and not each.is_source(base._key) for each in recorders) else None


def _checksum(x: Tensor) -> int:
    import xxhash

    return xxhash.xxh3_64_intdigest(storage.backend_array(x).ravel("K").view(np.uint8))
