"""Functions written in `tensor`. They run eagerly, on copies of their inputs, which they are free to write to."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import autodiff
import tensor as xp
from interop import to_numpy, to_tensor
from interop.bridges.callees.callee import Callee, Flat, Loans, Recorder, Runner
from interop.bridges.callees.rehearsal import rehearse
from interop.bridges.signature import Arrays, Positions, Spec, selected
from interop.bridges.traits import Slot, Study, Traits, Watched
from tensor.engine import recording, storage
from tensor.ops.casting import ASTYPE


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function out of sight of the tapes, and of the trace, that its callers have on this thread."""
    state = recording.thread_state()
    recorders, trace = state.recorders, state.swap_trace(None)
    state.recorders = ()
    try:
        return function(*arguments)
    finally:
        state.recorders = recorders
        state.swap_trace(trace)


def _copies(tensors: Arrays) -> list[Any]:
    return [ASTYPE(tensor, tensor.dtype) for tensor in tensors]


def _to_bytes(tensor: Any) -> bytes:
    return to_numpy(tensor, device="cpu").tobytes()


def _slot(tensor: Any) -> Slot:
    reference = weakref.ref(tensor)

    def load(state: bytes) -> None:
        target: Any = reference()
        values = np.frombuffer(state, target.dtype.dtype).reshape(target.shape)
        storage.alias_of(target)[...] = to_tensor(values, device=target.device)

    return Slot(lambda: _to_bytes(reference()), load, lambda: reference() is not None)


class _ClosureWatch(recording.Recorder):
    """Notes the Tensors that a function combines with its inputs, and which of those it updates."""

    def __init__(self, study: Study, inputs: Arrays) -> None:
        self.study = study
        self.known = Watched()
        for tensor in inputs:
            self.known.add(tensor)
        self.before: list[tuple[weakref.ref[Any], bytes]] = []

    def tracks(self, key: Any) -> bool:
        return False

    def record(self, primitive: Any, arguments: tuple[Any, ...], result: Any) -> None:
        for tensor in arguments:
            if type(tensor) is xp.Tensor and tensor not in self.known:
                self.known.add(tensor)
                self.before.append((weakref.ref(tensor), _to_bytes(tensor)))  # which also reports it as captured
        for tensor in result if type(result) is tuple else (result,):
            self.known.add(tensor)

    def sort_closure(self) -> None:
        for reference, state in self.before:
            if (tensor := reference()) is None:
                continue
            if _to_bytes(tensor) == state:
                self.study.traits.weights.add(tensor)
            else:
                self.study.claim(id(tensor), _slot(tensor), state)


class TensorCallee(Callee):
    name = "tensor"
    array_type = xp.Tensor
    is_traced = False

    def own(self, array: Any) -> Any:
        return array if type(array) is xp.Tensor else to_tensor(array)

    def study(
        self, watched: Flat, function: Flat, inputs: list[Spec], samples: Arrays, for_real: bool
    ) -> tuple[Flat, Traits, list[Any]]:
        def run(arrays: list[Any], are_made_up: bool) -> tuple[Traits, list[Any]]:
            tensors = [to_tensor(array, copy=True) for array in arrays]
            with Study(is_rehearsal=not for_real) as study, autodiff.GradientTape() as tape:
                # Recorders hear only of ops on values that some tape follows.
                tape.watch([tensor for tensor, spec in zip(tensors, inputs, strict=True) if spec.is_differentiable])
                watch = _ClosureWatch(study, tensors)
                recording.thread_state().start(watch, True)
                outputs = watched(*_copies(tensors))
                recording.thread_state().stop(watch)
                outputs = [to_tensor(output, copy=True) for output in outputs]
                watch.sort_closure()
            study.traits.is_unpredictable = True  # its random numbers come from NumPy, out of our sight
            study.traits.graph_bytes += sum(output.size * output.dtype.itemsize for output in [*tensors, *outputs])
            return study.traits, outputs

        traits, outputs = _apart(rehearse, run, inputs, samples)
        return lambda *tensors: function(*_copies(tensors)), traits, outputs

    def runner(self, function: Flat, traits: Traits, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        def run(operands: Arrays, loans: Loans) -> list[Any]:
            return _copies(function(*map(to_tensor, operands)))  # an output may be a Tensor that the function keeps

        return partial(_apart, run)

    def recorder(self, function: Flat, traits: Traits, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        def record(operands: Arrays, loans: Loans) -> tuple[list[Any], Any]:
            tensors = list(map(to_tensor, operands))
            sources = selected(tensors, wanted)  # only their shapes are read later
            with autodiff.GradientTape() as tape:
                tape.watch(sources)
                outputs = function(*tensors)

            def pull_back(operands: Arrays, seeded: Positions, cotangents: Arrays, loans: Loans) -> list[Any]:
                return tape.gradient(selected(outputs, seeded), sources, list(map(to_tensor, cotangents)), "zero")

            return outputs, partial(_apart, pull_back)

        return partial(_apart, record)

    def vjp(self, function: Flat, traits: Traits, primals: Arrays, cotangents: Arrays) -> list[Any]:
        return list(autodiff.vjp(function, *primals)[1](list(cotangents)))

    def jvp(self, function: Flat, traits: Traits, primals: Arrays, tangents: Arrays) -> list[Any]:
        return autodiff.jvp(function, tuple(primals), tuple(tangents))[1]

    def vmap(self, function: Flat, traits: Traits, inputs: list[Spec], outputs: list[Spec], mapped: Positions) -> None:
        return None

    def magnitude(self, outputs: Arrays) -> float:
        norms = []
        for output in map(storage.alias_of, outputs):
            if output.dtype.kind.endswith("floating"):
                norms.append(float(xp.linalg.vector_norm(output)))
        return sum(norms)


CALLEE = TensorCallee()
