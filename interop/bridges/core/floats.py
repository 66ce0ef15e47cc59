"""Decides which of a JAX function's Python floats are inputs of its program, and which are compiled in."""

from collections.abc import Hashable, Sequence
from typing import Any

from tensor.nests.splitting import Positions, selected


class FloatHistory:
    """The floats of one signature. One becomes an input when it first changes, unless the function needs its value."""

    def __init__(self) -> None:
        self._traces = 0
        self._first: Sequence[float] = ()
        self._changing: Positions = ()
        self._pinned: set[int] = set()
        self._unfit: list[float] | None = None  # values that only a program of their own gets right

    def changing(self, floats: Sequence[float]) -> Positions:
        self._first = self._first or floats
        if floats == self._unfit:
            return ()
        if floats != self._first:
            changed = {place for place, value in enumerate(floats) if value != self._first[place]}
            self._changing = tuple(sorted(changed.union(self._changing) - self._pinned))
        return self._changing

    def pin_all(self) -> None:
        """For a function that changes what it reads, since making a float an input takes several traces."""
        if not self._changing:
            self._pinned.update(range(len(self._first)))

    def count_trace(self) -> int:
        """Call before each trace. Returns how many there have been for the values of floats that are compiled in."""
        self._traces += bool(self._pinned)
        return self._traces

    def key(self, floats: Sequence[float], lifted: Positions) -> Hashable:
        return tuple([None if place in lifted else value.hex() for place, value in enumerate(floats)])

    def vector(self, call: Any, floats: Sequence[float], lifted: Positions) -> Any:
        """The call's last operand. None means that another call is needed, which `changing` will now lead to."""
        pinned = lifted if call.floats is None else tuple(lifted[place] for place in call.floats.pinned)
        if pinned:
            self._pinned.update(pinned)
            self._changing = tuple(place for place in self._changing if place not in pinned)
            return None
        vector = call.floats.vector(selected(floats, lifted))
        if vector is None:
            self._unfit = list(floats)
        return vector
