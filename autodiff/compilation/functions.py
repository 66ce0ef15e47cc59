"""A function of a list of Tensors, traced once and compiled by XLA, as one op that recorders can differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compilation.executable_cache import ExecutableCache
from autodiff.compilation.executables import Executable
from autodiff.compilation.tracing import FlatFunction, Traced
from autodiff.tape.forward import ForwardAccumulator
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.operations import Derivatives, Operation, by_position, followed_among
from tensor.core.devices import Device
from tensor.core.dtypes import DTYPES
from tensor.engine.array import Tensor
from tensor.engine.recording import current_trace, tell_other_threads
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, selected
from tensor.ops.creation import zeros


class CompiledFunction:
    """Its derivatives are CompiledFunctions too, traced from the same function. Among their outputs None is zero.

    `before_retrace` is called before each of those traces, to raise if the function is no longer the same. With a
    `cache`, constants are passed as inputs, so that a trace that differs only in them is not compiled again.
    """

    def __init__(
        self,
        function: FlatFunction,
        input_specs: Sequence[Spec],
        device: Device,
        before_retrace: Callable[[], None],
        cache: ExecutableCache | None,
    ) -> None:
        self.function = function
        self.input_specs = input_specs
        self.device = device
        self.traced = Traced(function, input_specs, device)
        self.has_effects = bool(self.traced.jaxpr.effects)
        self._before_retrace = before_retrace
        self._cache = cache
        self._executables: dict[tuple[int, int], Executable] = {}
        self._derivatives: dict[tuple[Any, ...], CompiledFunction] = {}

    def __call__(self, inputs: Sequence[Tensor], statics: list[Any], start: int = 0) -> list[Any]:
        """The outputs from number `start` on. A recorded call keeps `statics` alive, for traces of its derivatives."""
        followed = followed_among(inputs)
        if not followed:
            outputs = self._run(inputs, start, len(self.traced.output_specs))
            tell_other_threads(None, tuple(inputs), tuple(outputs))
            return outputs

        # One trace gives both the outputs and their gradients, so the two agree whatever the function reads.
        reverse = self._derivative(self._reverse, start, followed)
        specs = self.traced.output_specs[start:]
        floats = self._float_outputs(start)
        outputs = reverse._run(inputs, 0, len(specs))

        def vjp(inputs: Any, gradients: Derivatives, _wanted: Positions) -> Derivatives:
            seeds = [gradients[place] if place in gradients else _zeros(specs[place]) for place in floats]
            pulled = reverse([*inputs, *seeds], statics, len(specs))
            return dict(zip(followed, pulled, strict=True))

        def jvp(inputs: Any, tangents: Derivatives) -> Derivatives:
            forward = self._derivative(self._forward, start, tuple(tangents))
            return by_position(forward([*inputs, *tangents.values()], statics))

        return Operation(vjp, jvp, name="jit").record(inputs, outputs)

    def _run(self, inputs: Sequence[Tensor], start: int, stop: int) -> list[Any]:
        """Some outputs, unseen by recorders."""
        executable = self._executables.get((start, stop))
        if executable is None:
            executable = Executable(self.traced, self.device, inputs, start, stop, self._cache)
            self._executables[start, stop] = executable
        return executable(inputs)

    def _derivative(self, define: Callable[..., Any], start: int, varied: Positions) -> CompiledFunction:
        """What `_reverse` or `_forward` defines, for the outputs from `start` on and the inputs at `varied`."""
        key = (define.__name__, start, varied)
        if key not in self._derivatives:
            self._before_retrace()
            function, more_specs = define(start, varied)
            specs = [*self.input_specs, *more_specs]
            self._derivatives[key] = CompiledFunction(function, specs, self.device, self._before_retrace, self._cache)
        return self._derivatives[key]

    def _reverse(self, start: int, varied: Positions) -> tuple[FlatFunction, list[Spec]]:
        """From the inputs and the gradients of the float outputs, to the outputs and the varied inputs' gradients."""

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, seeds = values[: len(self.input_specs)], values[len(self.input_specs) :]
            with GradientTape() as tape:
                tape.watch(selected(inputs, varied))
                outputs = self.function(inputs)[start:]
            current_trace().start_backward_pass()
            targets = selected(outputs, self._float_outputs(start))
            return [*outputs, *tape.gradient(targets, selected(inputs, varied), list(seeds))]

        return function, selected(self.traced.output_specs[start:], self._float_outputs(start))

    def _forward(self, start: int, varied: Positions) -> tuple[FlatFunction, list[Spec]]:
        """From the inputs and the tangents of the varied ones, to the tangents of the outputs."""

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, tangents = values[: len(self.input_specs)], values[len(self.input_specs) :]
            with ForwardAccumulator(selected(inputs, varied), list(tangents)) as accumulator:
                outputs = self.function(inputs)[start:]
            return accumulator.jvp(list(outputs))

        return function, selected(self.input_specs, varied)

    def _float_outputs(self, start: int) -> list[int]:
        """Their positions, counted from `start`."""
        return [place - start for place in self.traced.float_outputs if place >= start]


def _zeros(spec: Any) -> Tensor:
    return zeros(spec.shape, dtype=DTYPES[spec.dtype], device=spec.device)
