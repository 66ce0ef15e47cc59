"""Notices any change to the arrays that a function reads from its closure.

torch counts in-place writes, but not those through `.data` or another library's alias. Only the values tell.
"""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from interop.bridges.core.nn_modules import parameters_of
from interop.conversions import to_numpy
from tensor.core.devices import CPU

_CHECKSUM_BLOCK = 1 << 22
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # as a signed 64-bit fraction, whose multiples are well spread


class Weights:
    """Holds none of them alive. One that has been freed, such as a cache that has grown, counts as it was last seen."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[Any]] = {}
        self._places: list[tuple[Any, str, int]] = []  # a module's dict of parameters, a name, and the weight's id
        self._last_seen: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._references)

    def add(self, weight: Any) -> None:
        self._references[id(weight)] = weakref.ref(weight)

    def update(self, others: "Weights") -> None:
        self._references |= others._references
        self._places += others._places

    def follow_parameters(self, modules: Iterable[Any]) -> None:
        """`load_state_dict(assign=True)` puts other tensors in the places of these modules' weights."""
        for table in map(parameters_of, modules):
            self._places += [(table, name, id(x)) for name, x in table.items() if id(x) in self._references]

    def were_replaced(self) -> bool:
        return any(name not in place or place[name] is not self._references[key]() for place, name, key in self._places)

    def by_key(self) -> dict[int, Any]:
        weights = {key: weight for key, reference in self._references.items() if (weight := reference()) is not None}
        for place, name, key in self._places:
            if name in place and isinstance(place[name], sys.modules["torch"].nn.Parameter):  # not one of `apply`'s
                weights[key] = place[name]
        return weights

    def fingerprint(self) -> int:
        for key, weight in self.by_key().items():
            self._last_seen[key] = fingerprint_of(weight)
        return hash(tuple(self._last_seen.values()))


def fingerprint_of(weight: Any) -> int:
    """A 64-bit hash of a torch tensor or a Tensor, taken about as fast as memory can be read."""
    try:
        if getattr(weight, "is_cuda", False):
            return device_checksum(weight)
        values = to_numpy(weight, device=CPU)
        layout = hash((values.shape, values.strides))  # `t_()` changes no byte
        return xxh3_64_intdigest(values.ravel("K").view(np.uint8), layout)
    except BufferError:  # a quantised tensor, or a subclass with no plain memory
        return 0 if weight.is_inference() else weight._version


def device_checksum(weight: Any) -> int:
    """A sum of the words, each times an odd number made from its position. It needs no copy to the host."""
    import torch

    octets = weight.detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)
    words = octets.view(torch.int16) if weight.itemsize > 1 else octets
    total = torch.zeros((), dtype=torch.int64, device=weight.device)
    for start in range(0, len(words), _CHECKSUM_BLOCK):
        block = words[start : start + _CHECKSUM_BLOCK]
        mixed = torch.arange(start + 1, start + 1 + len(block), device=weight.device) * _GOLDEN_RATIO
        total += (block * (((mixed ^ (mixed >> 29)) * _GOLDEN_RATIO) | 1)).sum()
    return int(total)
