"""What a bridge asks of the framework that a function is written in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from interop.bridges.core.effects import Effects
from interop.bridges.core.observation import Observation
from interop.bridges.core.signature import Arrays
from interop.bridges.core.sketch import DIRECTIONS, sketch
from interop.bridges.core.state import StateRef
from interop.conversions import to_numpy
from tensor.core.devices import CPU
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions

Flat = Callable[..., list[Any]]  # from arrays to a list of arrays
Runner = Callable[[Arrays], list[Any]]


class Retry(BaseException):
    """A callee has found half way that it has to compute in another way, and will do so if it is run again."""


# A recorded forward pass, as its backward pass: `(operands, seeded, cotangents, is_last)` to the gradients of the
# wanted operands, with None for one that the seeded outputs do not depend on. It keeps none of the operands' memory.
Graph = Callable[[Arrays, Positions, Arrays, bool], list[Any]]
Recorder = Callable[[Arrays], tuple[list[Any], Graph]]


class Callee(ABC):
    """Operands come as any framework's arrays, whose memory may be reused as soon as a run returns."""

    name: str
    array_type: type
    is_traced: bool  # whether the user's function runs once per signature, rather than once per call
    graph_reads_weights = False  # whether a recorded backward pass sees later writes to the closure's arrays

    @abstractmethod
    def own(self, array: Any) -> Any:
        """Any framework's array as this one's."""

    @abstractmethod
    def zeros_like(self, array: Any) -> Any:
        """Zeros of this framework, like any framework's array."""

    @abstractmethod
    def runner(self, function: Flat, effects: Effects, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        """The function, giving finished values."""

    @abstractmethod
    def recorder(self, function: Flat, effects: Effects, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        """A forward pass that also returns its graph."""

    @abstractmethod
    def vjp(self, function: Flat, effects: Effects, primals: Arrays, cotangents: Arrays) -> list[Any]:
        """Like `jvp`, this can itself be differentiated."""

    @abstractmethod
    def jvp(self, function: Flat, effects: Effects, primals: Arrays, tangents: Arrays) -> list[Any]: ...

    def vmap(
        self, function: Flat, effects: Effects, inputs: Sequence[Spec], outputs: Sequence[Spec], mapped: Positions
    ) -> Flat | None:
        """The function over the leading axis of the `mapped` inputs, or None if this framework cannot do that."""
        return None

    def connected(self, function: Flat, inputs: Sequence[Spec], wanted: Positions, seeded: Positions) -> Positions:
        """The `wanted` operands, without those that are known not to reach the `seeded` outputs."""
        return wanted

    def sketch(self, output: Any, rows: int) -> Any:
        """An output's sketch, in which values that are not finite count as zero."""
        values = to_numpy(output, device=CPU)
        with np.errstate(all="ignore"):
            values = (values.real + 2 * values.imag if values.dtype.kind == "c" else values).astype("f", copy=False)
            result = sketch(values, rows, DIRECTIONS)
            if not math.isfinite(result.sum()):
                result = sketch(np.nan_to_num(values, nan=0, posinf=0, neginf=0), rows, DIRECTIONS)
        return result

    def sketch_bytes(self, output: Any) -> bytes:
        return to_numpy(self.sketch(output, 0), device=CPU).tobytes()

    def floats_of(self, octets: Any) -> Any:
        """A part of a receipt as float32, in the library that `sketch` answers in."""
        return np.ascontiguousarray(to_numpy(octets, device=CPU)).view(np.float32)

    def fail_if(self, flags: Any, fail: Callable[[], None]) -> None:
        """Calls `fail` if any flag is set, also under this framework's transforms."""
        if flags.any():
            fail()

    def settings(self) -> Hashable:
        """This thread's settings that change what a function computes, and so are part of its signature."""
        return None

    def is_constant(self, array: Any) -> bool:
        """Whether one of this framework's arrays has no form in the others, and so reaches the function as it is."""
        return False

    def unwrap(self, array: Any) -> tuple[Any, Hashable]:
        """For an array of a type that only this framework has: its numbers, and what `rewrap` needs, or else None."""
        return array, None

    def rewrap(self, array: Any, wrapping: Any) -> Any:
        return array


class EagerCallee(Callee):
    """A framework whose functions run at every call."""

    is_traced = False

    def adapt(self, function: Flat, inputs: Sequence[Spec], is_from_jax: bool) -> Flat:
        """The user's function, with whatever it needs around it to run on any thread as it would on this one."""
        return function

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """A copy through which derivatives pass."""

    @abstractmethod
    def observe(self, observation: Observation, function: Flat, inputs: Arrays) -> list[Any]:
        """Runs the function, and reports what it reads and is about to write."""


class Traced(NamedTuple):
    function: Flat  # which no longer runs the user's code
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]
    results: Layout | None
    floats: Any  # a `Lifted`, if the floats have become a last input
    state: Sequence[StateRef]  # what it updates as it runs


class TracedCallee(Callee):
    """A framework whose functions run once, to be compiled."""

    is_traced = True

    @abstractmethod
    def trace(
        self, function: Callable[..., tuple[list[Any], Layout | None]], inputs: Sequence[Spec], floats: Sequence[float]
    ) -> Traced:
        """Traces `function(floats, *arrays)`, which returns its outputs and the nest around them."""

    @abstractmethod
    def forget_traces(self) -> None:
        """Something that a function reads has changed, so the framework's own cached traces must not be used."""

    @abstractmethod
    def new_executable_cache(self) -> Any:
        """One through which traces that differ only in their constants share their compiled code."""
