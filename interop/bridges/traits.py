"""What a function does besides returning arrays, as learnt by watching it once per signature."""

import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from interop.bridges.weights import fingerprint_of, parameter_of
from tensor.frameworks.registry import framework_named


class Slot(NamedTuple):
    """A piece of state that a function advances, such as a random generator or BatchNorm's running mean."""

    save: Callable[[], bytes]
    load: Callable[[bytes], object]
    exists: Callable[[], bool] = lambda: True


class Watched:
    """A set of arrays or modules, by identity, that keeps none of them alive."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[Any]] = {}

    def add(self, item: Any) -> None:
        self._references[id(item)] = weakref.ref(item)

    def update(self, items: "Watched") -> None:
        for item in items.alive():
            self.add(item)

    def alive(self) -> list[Any]:
        return [item for reference in self._references.values() if (item := reference()) is not None]

    def forget_dead(self) -> None:
        self._references = {id(item): weakref.ref(item) for item in self.alive()}

    def __contains__(self, item: Any) -> bool:
        reference = self._references.get(id(item))
        return reference is not None and reference() is item

    def __bool__(self) -> bool:
        return bool(self._references)


@dataclass
class Traits:
    """Shared by a call and all its derivatives."""

    slots: list[tuple[Slot, int]] = field(default_factory=list)  # each with the length of its saved state
    is_unpredictable: bool = False  # it may depend on state that no slot holds, such as a NumPy generator
    reads_values: bool = False  # Python saw an array's values, so another input may take another path
    calls_back: bool = False  # it contains another bridge
    graph_bytes: int = 0  # an upper bound on what one recorded forward pass holds

    # objects that the function reaches through its closure
    modules: Watched = field(default_factory=Watched)
    weights: Watched = field(default_factory=Watched)  # read on every run, Tensors too
    constants: Watched = field(default_factory=Watched)  # read once, and compiled in
    captured: Watched = field(default_factory=Watched)  # arrays used without being detached, Tensors too
    updated: Watched = field(default_factory=Watched)  # torch storages that it writes to
    modes: list[bool] = field(default_factory=list)
    constants_version: int = 0
    parameter_names: list[tuple[weakref.ref[Any], str, int]] = field(default_factory=list)  # module, name, weight's id
    fingerprints: dict[int, int] = field(default_factory=dict)  # of the weights, by their ids

    # how a torch function treats its arrays
    reads_outside: bool = False  # it reads memory that is neither an input nor its own, be that a weight or not
    writes_inputs: bool = False
    keeps_arrays: bool = False  # an input or output outlives the call, or an output is a view of something else
    leaves_torch: bool = False  # values go to NumPy or Python lists, where neither autograd nor we can follow
    takes_numbers: bool = False  # a value became a Python number, by `item` or `float`
    differentiates: bool = False  # it uses autograd itself
    attends: bool = False  # it uses fused attention, which has no second derivative
    reruns_with_other_weights: bool = False  # torch.utils.checkpoint around a module whose weights are swapped in

    @property
    def is_pure(self) -> bool:
        """Whether running it twice on equal inputs is the same as running it once."""
        return not (self.slots or self.is_unpredictable)

    @property
    def state_bytes(self) -> int:
        return sum(length for _, length in self.slots)

    def changed_mode(self) -> bool:
        return self.modes != [module.training for module in self.modules.alive()]

    def is_stale(self) -> bool:
        """Whether the function has to be watched afresh."""
        return (
            self.changed_mode()
            or self.constants_version != version_of(self.constants)
            or not all(slot.exists() for slot, _ in self.slots)
        )

    def weights_fingerprint(self) -> int:
        """A weight that has been freed, such as a cache that has grown, counts as it was last seen."""
        weights = {id(weight): weight for weight in self.weights.alive()}
        for module, name, key in self.parameter_names:  # `load_state_dict(assign=True)` puts others in their places
            if (present := parameter_of(module(), name)) is not None:
                weights[key] = present
        for key, weight in weights.items():
            self.fingerprints[key] = fingerprint_of(weight)
        return hash(tuple(self.fingerprints.values()))

    def save_state(self) -> bytes:
        state = b"".join([slot.save() for slot, _ in self.slots])
        if len(state) != self.state_bytes:
            raise RuntimeError(
                "a tensor that the bridged function updates was resized or replaced after the function was compiled; "
                "compile it again"
            )
        return state

    def load_state(self, state: bytes) -> None:
        start = 0
        for slot, length in self.slots:
            slot.load(state[start : start + length])
            start += length

    @contextmanager
    def rewound(self, state: bytes) -> Iterator[None]:
        """Goes back to an earlier state, and afterwards to the present one: a rerun leaves no trace."""
        present = self.save_state()
        self.load_state(state)
        try:
            yield
        finally:
            self.load_state(present)


def version_of(tensors: Watched) -> int:
    """A number that rises with every in-place write that torch knows of."""
    return sum([tensor._version for tensor in tensors.alive() if not tensor.is_inference()])


class _Studies(threading.local):
    innermost: "Study | None" = None


studies = _Studies()
_open_studies = 0  # on all threads
_open_studies_lock = threading.Lock()


def _report_conversions(change: int) -> None:
    """Has the exchange tell us of the arrays that it reads, for as long as any study is open."""
    global _open_studies
    with _open_studies_lock:
        _open_studies += change
        for name in ("tensor", "torch") if "torch" in sys.modules else ("tensor",):
            framework_named(name).on_read = partial(_saw_conversion, framework=name) if _open_studies else None


def _saw_conversion(array: Any, framework: str) -> None:
    if studies.innermost is not None:
        studies.innermost.saw_conversion(array, framework)


class Study:
    """Fills in the traits of a function while it runs. A rehearsal puts back the state that the function advanced."""

    def __init__(self, is_rehearsal: bool, compiles_constants: bool = False) -> None:
        self.traits = Traits()
        self.is_rehearsal = is_rehearsal
        self.compiles_constants = compiles_constants
        self.claims: dict[Hashable, tuple[Slot, bytes]] = {}
        self.enclosing = studies.innermost
        self.is_in_bridge = False  # what an inner bridge does to cross over is not the function's own doing

    def claim(self, key: Hashable, slot: Slot, state: bytes | None = None) -> None:
        """Notes state that is about to change, or that has changed from `state`."""
        if key not in self.claims:
            self.claims[key] = slot, slot.save() if state is None else state

    def absorb(self, inner: Traits) -> None:
        """Takes on the traits of a bridge that the function is about to call."""
        for slot, _ in inner.slots:
            self.claim(slot, slot)
        traits = self.traits
        traits.calls_back = True
        traits.is_unpredictable |= inner.is_unpredictable
        traits.graph_bytes += inner.graph_bytes
        traits.modules.update(inner.modules)
        traits.weights.update(inner.weights)
        traits.captured.update(inner.captured)
        traits.updated.update(inner.updated)
        traits.parameter_names += inner.parameter_names
        if self.enclosing is not None:
            self.enclosing.absorb(inner)

    @contextmanager
    def in_bridge(self) -> Iterator[None]:
        was_in_bridge, self.is_in_bridge = self.is_in_bridge, True
        try:
            yield
        finally:
            self.is_in_bridge = was_in_bridge

    def saw_conversion(self, array: Any, framework: str) -> None:
        """The function has converted a torch tensor or a Tensor, which carries no gradient."""
        self.traits.captured.add(array)
        if framework == "torch" and not self.is_in_bridge:
            self.traits.leaves_torch = True
            if self.compiles_constants:
                self.traits.constants.add(array)

    def __enter__(self) -> "Study":
        studies.innermost = self
        _report_conversions(+1)
        return self

    def __exit__(self, *_: object) -> None:
        studies.innermost = self.enclosing
        _report_conversions(-1)
        traits = self.traits
        claims = [(slot, state) for slot, state in self.claims.values() if slot.exists()]
        traits.slots = [(slot, len(state)) for slot, state in claims]
        if self.is_rehearsal:
            for slot, state in reversed(claims):
                slot.load(state)
        for watched in (traits.modules, traits.weights, traits.constants, traits.captured):
            watched.forget_dead()
        traits.modes = [module.training for module in traits.modules.alive()]
        traits.constants_version = version_of(traits.constants)
