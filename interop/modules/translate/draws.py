"""Gives each random op of a trace a key of its own.

While a trace is recorded, the seed of torch's generator says which draw is next. So code that puts its state back,
as `fork_rng` and `checkpoint` do, draws the same numbers again, and code that sets a seed is found out.
"""

import contextlib
import secrets
from collections.abc import Iterator

import torch

from interop.modules.translate.errors import Unsupported
from interop.modules.translate.graph import Value, computed
from interop.modules.translate.ops import split_key

OWN_SEED = "it draws from a seed or a generator of its own, and a translation only from its key"


class Draws:
    def __init__(self) -> None:
        self.key = Value((), None)  # the input that all random numbers come from
        self.is_in_backward = False
        self._first_seed, self._count = secrets.randbits(62), 0

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(self._first_seed + self._count)
        try:
            yield
        finally:
            torch.default_generator.set_state(state)

    def next_key(self) -> Value:
        number = torch.initial_seed() - self._first_seed + 1
        if not 0 < number <= self._count + 1:
            raise Unsupported(OWN_SEED)
        if number > self._count and self.is_in_backward:
            raise Unsupported("it draws random numbers in the backward pass")
        self._count = max(self._count, number)
        torch.default_generator.manual_seed(self._first_seed + number)
        return computed(split_key, self.key, number)
