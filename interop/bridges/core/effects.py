"""What is known of a function besides the arrays that it returns. `learning.py` fills it in.

One observed run cannot show all that later ones will do. So what it shows only chooses among ways that are each right
or raise: `Program` and the callers check on every call whatever they rely on.
"""

import operator
from collections.abc import Callable, Hashable
from typing import Any

from interop.bridges.core.observation import WeakIdentitySet
from interop.bridges.core.receipts import KeptGraphs, State
from interop.bridges.core.snapshot import Snapshot
from interop.bridges.core.state import StateRef
from interop.bridges.core.weights import Weights

_MODE_OF = operator.attrgetter("training")


class Effects:
    """Shared by a call and all its derivatives. `roots` are the function and its static arguments."""

    def __init__(self, name: str, roots: list[Any]) -> None:
        self.name = name
        self.roots = roots
        # Only a JAX function with no Ref and no bridge inside it cannot have any. It needs no lock, and no checks.
        self.are_possible = bool(roots)
        self.is_observed = False
        self.is_stale = False  # a check has failed, so the next call should start afresh
        # The observed run changed nothing and read no values, so other inputs should lead through the same ops.
        self.seems_pure = False
        self.may_seem_pure = True  # not once a program has been compiled for the opposite

        # What it may change
        self.state: list[StateRef] = []  # receipts refer to these by position
        self.rewound: list[tuple[int, StateRef]] = []  # the part that each forward pass saves for a rerun
        self.generators_and_arrays: list[StateRef] = []  # the part that must not change where calls have no order
        self.advanced: set[Hashable] = set()  # the keys of the part that it was seen to change
        self.state_bytes = 0  # what a compiled program sets aside in each receipt

        # What it reads
        self.modules: list[Any] = []  # whose mode matters
        self.modes: list[list[bool]] = []  # of those modules, after and before the observed run
        self.numbers: list[tuple[dict[str, Any], str]] = []  # where the Python numbers are that it does not assign
        self.weights = Weights()
        self.captured = WeakIdentitySet()  # arrays from outside that it uses without detaching them
        self.has_captured = False
        self.may_read_outside = True  # arrays other than its inputs, in this run or a later one
        self.still_holds: Callable[..., bool] = lambda: True  # whether a JAX function's guards do

        # How it computes
        self.leaves_torch = False
        self.uses_autograd = False
        self.has_linear_backward = True  # as far as forward mode, which checks that each time, has found
        self.has_short_floats = False  # of 16 bits or fewer
        self.graph_bytes = 0  # about what one recorded pass holds

        # Caches
        self.executables: Any = None  # shared with other traces of a JAX function
        self.kept_graphs = KeptGraphs()
        self.rerun_snapshot = Snapshot()

    @property
    def advances_state(self) -> bool:
        """Whether it was seen to draw random numbers or to update an array."""
        return any(ref.key in self.advanced and ref.kind != "number" for ref in self.state)

    def changed_mode(self) -> bool:
        return list(map(_MODE_OF, self.modules)) not in self.modes

    def is_current(self) -> bool:
        """Whether what was learnt is still the best guess."""
        if not self.is_observed:
            return not self.is_stale
        return not (self.is_stale or (self.modules and (self.changed_mode() or self.weights.were_replaced())))

    def save_state(self) -> State:
        """What a rerun has to start from."""
        return {position: ref.save() for position, ref in self.rewound}

    def numbers_hash(self) -> int:
        """Of the numbers that it reads. A rerun's outputs would not show one that only the backward pass uses."""
        return hash(repr([holder.get(name) for holder, name in self.numbers])) if self.numbers else 0

    def require_weights(self, fingerprint: int) -> None:
        if self.weights and fingerprint != self.weights.fingerprint():
            self.is_stale = True  # in case it is a buffer, which the function has only now begun to update
            raise RuntimeError(
                f"a weight of {self.name} was modified in place between the forward pass and this derivative; "
                "take the gradient before updating the weights"
            )
