"""Arrays that stand for a view of a Tensor, but are not in its family, so that a write must see to them."""

import weakref
from collections.abc import Callable
from typing import Any

# By the id of a base Tensor: a weak reference to each living dependent, and what to call it with after a write.
DEPENDENTS: dict[int, dict[int, tuple[weakref.ref, Callable[[Any], None], Any]]] = {}


def _base_of(x: Any) -> Any:
    return x if x._base is None else x._base


def add_dependent(x: Any, dependent: Any, after_write: Callable[[Any], None]) -> None:
    """While `dependent` lives, has `after_write(dependent)` called after each write to the family of `x`."""
    base, number = _base_of(x), id(dependent)
    place = id(base)

    def forget(_reference: Any, table: dict = DEPENDENTS) -> None:  # the default outlasts the module, at exit
        del table[place][number]
        if not table[place]:
            del table[place]

    entries = DEPENDENTS.get(place, {})
    if number not in entries:
        entries[number] = (weakref.ref(dependent, forget), after_write, base)  # `base` keeps its id from reuse
        DEPENDENTS[place] = entries


def has_dependents(x: Any) -> bool:
    return id(_base_of(x)) in DEPENDENTS


def tell_dependents(x: Any) -> None:
    """Call once `x` has been written to."""
    for reference, after_write, _ in DEPENDENTS.get(id(_base_of(x)), {}).copy().values():
        if (dependent := reference()) is not None:
            after_write(dependent)
