"""What a bridge asks of the framework that a function is written in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from interop import to_numpy
from interop.bridges.signature import Arrays, Positions, Spec
from interop.bridges.traits import Traits

Flat = Callable[..., list[Any]]  # from arrays to a list of arrays
# None if the operands may be kept. A list if their memory is only lent, to collect what `Callee.recall` needs.
Loans = list[Any] | None
# (the operands again, seeded outputs, their cotangents, loans) -> the gradients of the wanted operands
PullBack = Callable[[Arrays, Positions, Arrays, Loans], list[Any]]
Runner = Callable[[Arrays, Loans], list[Any]]
Recorder = Callable[[Arrays, Loans], tuple[list[Any], PullBack]]


class Callee(ABC):
    name: str
    array_type: type
    is_traced: bool  # whether the user's function runs once per signature, rather than once per call
    graph_reads_weights = False  # whether a recorded backward pass sees later writes to the closure's arrays

    @abstractmethod
    def own(self, array: Any) -> Any:
        """An array that the function returned, as this framework's."""

    @abstractmethod
    def study(
        self, watched: Flat, function: Flat, inputs: list[Spec], samples: Arrays, for_real: bool
    ) -> tuple[Flat, Traits, list[Any]]:
        """Runs or traces `watched`, a twin of `function`. Returns a function fit to use, its traits and its outputs."""

    @abstractmethod
    def runner(self, function: Flat, traits: Traits, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        """The function, taking any framework's arrays and giving finished values."""

    @abstractmethod
    def recorder(self, function: Flat, traits: Traits, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        """A forward pass that also returns its backward pass, which keeps none of the operands' memory."""

    @abstractmethod
    def vjp(self, function: Flat, traits: Traits, primals: Arrays, cotangents: Arrays) -> list[Any]:
        """Like `jvp`, this can itself be differentiated."""

    @abstractmethod
    def jvp(self, function: Flat, traits: Traits, primals: Arrays, tangents: Arrays) -> list[Any]: ...

    @abstractmethod
    def vmap(
        self, function: Flat, traits: Traits, inputs: list[Spec], outputs: list[Spec], mapped: Positions
    ) -> Flat | None:
        """The function over the leading axis of the `mapped` inputs, or None if this framework cannot do that."""

    @abstractmethod
    def magnitude(self, outputs: Arrays) -> float:
        """A number that tells one run's outputs from another's, or NaN."""

    def settings(self) -> Hashable:
        """This thread's settings that change what a function computes, and so are part of its signature."""
        return None

    def write(self, destination: Any, array: Any) -> None:
        """Fills one of XLA's output buffers, which on the host is an ndarray."""
        destination[...] = to_numpy(array, dtype=destination.dtype.name)

    def unwrap(self, array: Any) -> tuple[Any, Hashable]:
        """For an array of a type that only this framework has: its numbers, and what `rewrap` needs, or else None."""
        return array, None

    def rewrap(self, array: Any, wrapping: Any) -> Any:
        return array

    def recall(self, loans: list[Any]) -> None:  # noqa: B027 (only a callee that takes loans needs it)
        """The lent memory is about to be reused."""
