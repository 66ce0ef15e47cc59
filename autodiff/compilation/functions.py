"""A function of a list of Tensors, traced once and compiled by XLA, as one op that recorders can differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compilation.executable_cache import ExecutableCache
from autodiff.compilation.executables import Executable
from autodiff.compilation.tracing import FlatFunction, Traced
from autodiff.tape.batching.mapping import call_with_rows, map_rows
from autodiff.tape.forward import ForwardAccumulator
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.operations import Derivatives, Operation, by_position, followed_among
from tensor.core.devices import Device
from tensor.core.dtypes import DTYPES
from tensor.engine.array import Tensor
from tensor.engine.batches import innermost_scope
from tensor.engine.recording import current_trace, has_recorders, tell_other_threads
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, selected
from tensor.ops.creation import zeros

_MOST_DERIVED = 64  # for each function, since each size of a batch has its own; the least recently used is dropped


class CompiledFunction:
    """Its derivatives and batched forms are CompiledFunctions too, of the same function. An output of None is zero.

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

    def share_executables_if_same(self, other: CompiledFunction) -> None:
        ours, theirs = ((each.input_specs, each.traced.output_specs, each.traced.errors) for each in (self, other))
        if ours != theirs or self.has_effects or "callback" in str(self.traced.jaxpr):  # the text does not say which
            return
        if self.traced.computes_the_same_as(other.traced):
            self._executables = other._executables

    def run(self, inputs: Sequence[Tensor], statics: list[Any], start: int = 0) -> list[Any]:
        """The outputs from number `start` on. A recorded call keeps `statics` alive, for traces of its derivatives."""
        scope = innermost_scope(inputs)
        if scope is None and not has_recorders():
            return self._executable_for(inputs, start, len(self.traced.output_specs)).run(inputs)
        if scope is not None and not scope.is_followed_inside(inputs):
            return call_with_rows(lambda rows, *batch: self._over_rows(*batch).run(rows, statics, start), inputs, scope)
        followed = followed_among(inputs)
        if not followed:
            outputs = self._run(inputs, start, len(self.traced.output_specs))
            tell_other_threads(None, tuple(inputs), tuple(outputs))
            return outputs

        # One trace gives both the outputs and their gradients, so the two agree whatever the function reads.
        reverse = self._derived(self._reverse, start, followed)
        specs = self.traced.output_specs[start:]
        floats = self._float_outputs(start)
        outputs = reverse._run(inputs, 0, len(specs))

        def vjp(inputs: Any, gradients: Derivatives, _wanted: Positions) -> Derivatives:
            seeds = [gradients[place] if place in gradients else _zeros(specs[place]) for place in floats]
            pulled = reverse.run([*inputs, *seeds], statics, len(specs))
            return dict(zip(followed, pulled, strict=True))

        def jvp(inputs: Any, tangents: Derivatives) -> Derivatives:
            forward = self._derived(self._forward, start, tuple(tangents))
            return by_position(forward.run([*inputs, *tangents.values()], statics))

        return Operation(vjp, jvp, name="jit").record(inputs, outputs)

    def _run(self, inputs: Sequence[Tensor], start: int, stop: int) -> list[Any]:
        """Some outputs, unseen by recorders."""
        scope = innermost_scope(inputs)
        if scope is not None:
            return call_with_rows(lambda rows, *batch: self._over_rows(*batch)._run(rows, start, stop), inputs, scope)
        return self._executable_for(inputs, start, stop).run(inputs)

    def _executable_for(self, inputs: Sequence[Tensor], start: int, stop: int) -> Executable:
        executable = self._executables.get((start, stop))
        if executable is None:
            executable = Executable(self.traced, self.device, inputs, start, stop, self._cache)
            self._executables[start, stop] = executable
        return executable

    def _derived(self, define: Callable[..., Any], *details: Any) -> CompiledFunction:
        """The function that one of the methods below defines, with the specs of its inputs."""
        key = (define.__name__, *details)
        derived = self._derivatives.pop(key, None)
        if derived is None:
            self._before_retrace()
            function, specs = define(*details)
            derived = CompiledFunction(function, specs, self.device, self._before_retrace, self._cache)
            if len(self._derivatives) >= _MOST_DERIVED:
                self._derivatives.pop(next(iter(self._derivatives)), None)
        self._derivatives[key] = derived
        return derived

    def _over_rows(self, mapped: Positions, size: int) -> CompiledFunction:
        return self._derived(self._batched, mapped, size)

    def _batched(self, mapped: Positions, size: int) -> tuple[FlatFunction, list[Spec]]:
        """The function under `vmap`, with batches for the inputs at `mapped`."""
        specs = [spec.batched(size) if place in mapped else spec for place, spec in enumerate(self.input_specs)]
        return lambda values: map_rows(self.function, values, mapped, size), specs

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

        return function, [*self.input_specs, *selected(self.traced.output_specs[start:], self._float_outputs(start))]

    def _forward(self, start: int, varied: Positions) -> tuple[FlatFunction, list[Spec]]:
        """From the inputs and the tangents of the varied ones, to the tangents of the outputs."""

        def function(values: Sequence[Tensor]) -> list[Any]:
            inputs, tangents = values[: len(self.input_specs)], values[len(self.input_specs) :]
            with ForwardAccumulator(selected(inputs, varied), list(tangents)) as accumulator:
                outputs = self.function(inputs)[start:]
            return accumulator.jvp(list(outputs))

        return function, [*self.input_specs, *selected(self.input_specs, varied)]

    def _float_outputs(self, start: int) -> list[int]:
        """Their positions, counted from `start`."""
        return [place - start for place in self.traced.float_outputs if place >= start]


def _zeros(spec: Any) -> Tensor:
    return zeros(spec.shape, dtype=DTYPES[spec.dtype], device=spec.device)
