"""A function of a list of Tensors, traced once and compiled by XLA, as one op that recorders can differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compilation.executables import Executable
from autodiff.compilation.tracing import ArrayType, FlatFunction, Traced
from autodiff.custom import Operation
from autodiff.forward import ForwardAccumulator
from autodiff.guards.reuse import SharedPrograms
from autodiff.tape import GradientTape
from tensor.core.devices import Device
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_floating
from tensor.engine.recording import current_trace, tell_other_threads, thread_state
from tensor.ops.filling import zeros


class Program:
    """Among its outputs None stands for zero. Its derivatives are Programs too, traced from the same function.

    `before_retrace` is called before each of those traces, to raise if the function is no longer the same. With
    `shared`, constants are passed as inputs, so that a trace that differs only in them is not compiled again.
    """

    def __init__(
        self,
        function: FlatFunction,
        input_types: Sequence[ArrayType],
        device: Device,
        before_retrace: Callable[[], None],
        shared: SharedPrograms | None,
    ) -> None:
        self.function = function
        self.input_types = input_types
        self.device = device
        self.traced = Traced(function, input_types, device)
        self.output_types = self.traced.output_types
        self.has_effects = bool(self.traced.jaxpr.effects)
        self._before_retrace = before_retrace
        self._shared = shared
        self._executables: dict[tuple[int, int], Executable] = {}
        self._derivatives: dict[tuple[Any, ...], Program] = {}

    def __call__(self, inputs: Sequence[Tensor], statics: list[Any], start: int = 0) -> list[Any]:
        """The outputs from number `start` on. A recorded call keeps `statics` alive, for traces of its derivatives."""
        tracked = tuple(map(storage.is_tracked, inputs)) if thread_state().recorders else ()
        if not any(tracked):
            outputs = self._run(inputs, start, len(self.output_types))
            tell_other_threads(None, tuple(inputs), tuple(outputs))
            return outputs

        # One trace gives both the outputs and their gradients, so the two agree whatever the function reads.
        reverse = self._derivative(self._reverse, start, tracked)
        types = self.output_types[start:]
        outputs = reverse._run(inputs, 0, len(types))
        present = [place for place, output in enumerate(outputs) if output is not None]

        def vjp(inputs: Any, gradients: Any, _needed: Any) -> list[Any]:
            seeds = [self._or_zeros(gradient, types[place]) for place, gradient in zip(present, gradients, strict=True)]
            return reverse([*inputs, *[seed for seed in seeds if is_floating(seed.dtype)]], statics, len(types))

        def jvp(inputs: Any, tangents: Any) -> list[Any]:
            forward = self._derivative(self._forward, start, tuple(tangent is not None for tangent in tangents))
            pushed = forward([*inputs, *[tangent for tangent in tangents if tangent is not None]], statics)
            return [pushed[place] for place in present]

        recorded = Operation(vjp, jvp, name="jit").record(inputs, [outputs[place] for place in present])
        for place, output in zip(present, recorded, strict=True):
            outputs[place] = output
        return outputs

    def _or_zeros(self, gradient: Tensor | None, kind: Any) -> Tensor:
        return zeros(kind.shape, dtype=kind.dtype, device=self.device) if gradient is None else gradient

    def _derivative(self, build: Callable[..., Program], start: int, varied: tuple[bool, ...]) -> Program:
        key = (build.__name__, start, varied)
        if key not in self._derivatives:
            self._before_retrace()
            self._derivatives[key] = build(start, varied)
        return self._derivatives[key]

    def _reverse(self, start: int, varied: tuple[bool, ...]) -> Program:
        """From the inputs and the gradients of the float outputs, to the outputs and the gradients of the inputs."""

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, seeds = values[: len(varied)], values[len(varied) :]
            sources = [x if is_varied else None for x, is_varied in zip(inputs, varied, strict=True)]
            with GradientTape() as tape:
                tape.watch(sources)
                outputs = self.function(inputs)[start:]
            current_trace().start_backward_pass()
            targets = [output for output in outputs if output is not None and is_floating(output.dtype)]
            return [*outputs, *tape.gradient(targets, sources, list(seeds))]

        seed_types = [kind for kind in self.output_types[start:] if kind is not None and is_floating(kind.dtype)]
        return Program(function, [*self.input_types, *seed_types], self.device, self._before_retrace, self._shared)

    def _forward(self, start: int, varied: tuple[bool, ...]) -> Program:
        """From the inputs and the tangents of the varied ones, to the tangents of the outputs."""
        places = [place for place, is_varied in enumerate(varied) if is_varied]

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, tangents = values[: len(varied)], values[len(varied) :]
            with ForwardAccumulator([inputs[place] for place in places], list(tangents)) as accumulator:
                outputs = self.function(inputs)[start:]
            return accumulator.jvp(list(outputs))

        tangent_types = [self.input_types[place] for place in places]
        return Program(function, [*self.input_types, *tangent_types], self.device, self._before_retrace, self._shared)

    def _run(self, inputs: Sequence[Tensor], start: int, stop: int) -> list[Any]:
        """Some outputs, unseen by recorders."""
        executable = self._executables.get((start, stop))
        if executable is None:
            executable = Executable(self.traced, self.device, inputs, start, stop, self._shared)
            self._executables[start, stop] = executable
        return executable(inputs)
