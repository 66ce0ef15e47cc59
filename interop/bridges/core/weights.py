"""Notices any change to the arrays that a function reads from its closure.

A forward pass that will be differentiated hashes them, and its derivatives check the hash. So any write shows: in
place, through `.data` or through a NumPy alias. Other outside memory that torch's graph saves, such as a NumPy array
that the function converts, is copied.
"""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

from autodiff.guards.fingerprints import fingerprint
from interop.bridges.core.torch_attributes import parameters_of, version_of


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
            self._last_seen[key] = _fingerprint_of(weight)
        return hash(tuple(self._last_seen.values()))


def _fingerprint_of(weight: Any) -> int:
    digest = fingerprint(weight)
    if digest is None:  # a quantised tensor, or a subclass with no plain memory
        return 0 if weight.is_inference() else version_of(weight)
    return digest
