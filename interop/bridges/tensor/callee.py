"""Functions written in `tensor`. They run eagerly, on copies of their inputs, which they may keep and write to."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import autodiff
import tensor as xp
from autodiff.tape.keys import key_of
from interop.bridges.core.callee import EagerCallee, Flat, Graph, Recorder, Runner
from interop.bridges.core.effects import Effects
from interop.bridges.core.observation import Observation, WeakIdentitySet
from interop.bridges.core.signature import Arrays
from interop.bridges.core.state import array_ref
from interop.conversions import to_tensor
from tensor.engine import recording, storage
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, selected
from tensor.ops.data_types import ASTYPE


class _ClosureGuard(recording.Recorder):
    """Stands in for the tapes of a function's callers, which do not see its ops and so cannot follow them."""

    def __init__(self, hidden: tuple[Any, ...]) -> None:
        self.hidden = hidden

    def tracks(self, key: Any) -> bool:
        return False

    def record(self, primitive: Any, arguments: tuple[Any, ...], result: Any) -> None:
        for tensor in arguments:
            if type(tensor) is xp.Tensor and tensor._key is not None and self._is_followed(tensor._key):
                raise RuntimeError(
                    f"a bridged function uses a {tensor.shape} Tensor from its closure that needs a gradient, which "
                    "cannot cross the bridge that way; pass it as an argument, or wrap it in stop_gradient"
                )

    def _is_followed(self, key: Any) -> bool:
        return any(each._is_followed(key) if type(each) is _ClosureGuard else each.tracks(key) for each in self.hidden)


def _unrecorded(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function out of sight of the tapes, and of the trace, that its callers have on this thread."""
    recorders = recording.thread_state().recorders
    with recording.seen_only_by((_ClosureGuard(recorders),) if recorders else ()):
        if recording.current_trace() is None:
            return function(*arguments)
        with recording.traced_by(None):
            return function(*arguments)


def _copy(tensor: Any) -> Any:
    return ASTYPE(tensor, tensor.dtype)


class _OutsideReads(recording.Recorder):
    """Notes the Tensors that a function combines with its inputs."""

    def __init__(self, observation: Observation, inputs: Arrays) -> None:
        self.observation = observation
        self.known = WeakIdentitySet()
        for tensor in inputs:
            self._follow(tensor)

    def _follow(self, tensor: Any) -> None:
        self.known.add(tensor)
        key_of(tensor)  # recorders hear only of the ops that have an operand with a key

    def tracks(self, key: Any) -> bool:
        return False

    def record(self, primitive: Any, arguments: tuple[Any, ...], result: Any) -> None:
        observation = self.observation
        for tensor in arguments:
            if type(tensor) is xp.Tensor and tensor not in self.known and observation.is_in_function:
                self.known.add(tensor)
                observation.read.add(tensor)
                observation.captured.add(tensor)
                observation.note(array_ref(tensor))
        for tensor in result if type(result) is tuple else (result,):
            self._follow(tensor)
            observation.graph_bytes += tensor.size * tensor.dtype.itemsize
            observation.has_short_floats |= tensor.dtype.itemsize < 4 and tensor.dtype.kind == "real floating"


def _record(function: Flat, wanted: Positions, operands: Arrays) -> tuple[list[Any], Graph]:
    tensors = list(map(to_tensor, operands))
    sources = selected(tensors, wanted)  # only their shapes are read later
    with autodiff.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        outputs = function(*map(_copy, tensors))
        targets = list(map(_copy, outputs))  # the function may keep an output, and write to it

    def pull_back(operands: Arrays, seeded: Positions, cotangents: Arrays, is_last: bool) -> list[Any]:
        vectors = [to_tensor(cotangent, copy=True) for cotangent in cotangents]
        return _unrecorded(tape.gradient, selected(targets, seeded), sources, vectors)

    return outputs, pull_back


class TensorCallee(EagerCallee):
    name = "tensor"
    array_type = xp.Tensor

    def own(self, array: Any) -> Any:
        return array if type(array) is xp.Tensor else to_tensor(array)

    def zeros_like(self, array: Any) -> Any:
        return xp.zeros_like(to_tensor(array))

    def copy(self, array: Any) -> Any:
        return _copy(array)

    def observe(self, observation: Observation, function: Flat, inputs: Arrays) -> list[Any]:
        if not observation.learns:
            return observation.inside_function(function, *inputs)
        observation.reads_values = True  # an `if` on a Tensor cannot be seen from here
        reads = _OutsideReads(observation, inputs)
        observation.is_own = lambda value: value in reads.known and value not in observation.read
        recording.thread_state().start(reads, True)
        try:
            return observation.inside_function(function, *inputs)
        finally:
            recording.thread_state().stop(reads)

    def runner(self, function: Flat, effects: Effects, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        return partial(_unrecorded, lambda operands: function(*[to_tensor(operand, copy=True) for operand in operands]))

    def recorder(self, function: Flat, effects: Effects, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        return partial(_unrecorded, _record, function, wanted)

    def vjp(self, function: Flat, effects: Effects, primals: Arrays, cotangents: Arrays) -> list[Any]:
        return list(autodiff.vjp(function, *primals)[1](list(cotangents)))

    def jvp(self, function: Flat, effects: Effects, primals: Arrays, tangents: Arrays) -> list[Any]:
        return autodiff.jvp(function, tuple(primals), tuple(tangents))[1]

    def sketch(self, output: Any, rows: int) -> Any:
        return super().sketch(storage.alias_of(output), rows)

    def floats_of(self, octets: Any) -> Any:
        return super().floats_of(storage.alias_of(octets))


CALLEE = TensorCallee()
