"""A jitted function at one signature, and what it reads from outside itself."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from autodiff.compilation.executable_cache import ExecutableCache
from autodiff.compilation.functions import CompiledFunction
from autodiff.compilation.tracing import WRITES_OUTSIDE, Traced
from autodiff.guards import Guards
from tensor.core.devices import CPU
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_tensor
from tensor.engine.recording import current_trace
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions, reference_to, split


class Specialization:
    """The compiled function takes the call's arrays and numbers, and then the *outer* Tensors.

    Those are the ones that the function reads from outside, such as a method's weights. As constants they would have no
    gradient, and each new value would compile again. A first trace finds them, and a second one has them as inputs.
    """

    def __init__(self, function: Callable[..., Any], arguments: Layout, guards: Guards, scalars: Positions) -> None:
        self._function = function
        self._scalar_inputs = scalars
        self._guards = guards
        self._static_positions = arguments.other_positions()
        self._static_references = list(map(reference_to, arguments.others()))
        self._arguments = arguments.with_statics(self._static_positions, [None] * len(self._static_positions))
        # For each outer Tensor, a weak reference, and where the guards find it if it is within their reach.
        self._outer: list[tuple[weakref.ref, int | None]] = []
        self._has_run = False
        self.is_outdated = False
        self.watchers: list[Any] = []  # weak references to statics, whose callbacks take this out of its cache

    def trace(self, inputs: list[Tensor], specs: list[Spec], cache: ExecutableCache | None) -> list[Tensor]:
        """Traces the function for a first call, and returns that call's outer Tensors."""
        devices = {spec.device for spec in specs if not spec.is_weak}
        if len(devices) > 1:
            raise ValueError(f"the arguments are on different devices: {', '.join(sorted(map(str, devices)))}")
        device = devices.pop() if devices else CPU

        with self._guards as guards:
            self.compiled = CompiledFunction(self._call_flat, specs, device, self._require_unchanged, cache)
            if guards.reach_memory_of(self.compiled.traced.written):
                raise TypeError(WRITES_OUTSIDE)
            references = self.compiled.traced.outer_tensors
            outer = [x for reference in references if (x := reference()) is not None]
            if not guards.hold(self._statics):  # it changes what it reads, so another trace may give another result
                guards.expire()
                if any(storage.is_tracked(x) or storage.is_tracked_elsewhere(x) for x in inputs + outer):
                    self._require_repeatable()
                else:
                    outer = []
            guarded = guards.tensors()
            if outer:
                places = {id(x): place for place, x in guarded.items()}
                self._outer = [(weakref.ref(x), places.get(id(x))) for x in outer]
                specs = specs + [Spec.of(x, device) for x in outer]
                self.compiled = CompiledFunction(self._call_flat, specs, device, self._require_unchanged, cache)
            seen = self.compiled.traced.addresses_seen
            guards.allow_other_values({place for place, x in guarded.items() if x.address not in seen})
        self._results, self._scalar_results = self._last_traced_results
        return outer

    def share_code_of(self, other: "Specialization") -> None:
        """A step often takes an array with no axes and returns a scalar. Its second call need not compile again."""
        if other._scalar_inputs != self._scalar_inputs:
            self.compiled.share_executables_if_same(other.compiled)

    def match(self, statics: list[Any]) -> tuple[Self, list[Any]] | None:
        """Itself and the outer Tensors that the function would read now, or None if it must be traced again."""
        values = None if self.is_outdated else self._guards.read(statics)
        if values is None:
            return None
        outer = []
        for reference, place in self._outer:
            x = reference() if place is None else values[place]
            if x is None:
                return None
            outer.append(x)
        return self, outer

    def run(self, inputs: list[Tensor], statics: list[Any]) -> Any:
        try:
            results = self.compiled.run(inputs, statics)
        finally:
            self._has_run = True
        for place in self._scalar_results:
            results[place]._is_scalar = True
        return self._results.fill(results)

    @property
    def _statics(self) -> list[Any]:
        return [reference() for reference in self._static_references]

    def _call_flat(self, values: Sequence[Tensor]) -> list[Tensor]:
        """The user's function, as it is traced."""
        input_count = len(self._arguments.positions)
        matched = self.match(self._statics) if self._has_run else None
        outer = [reference() for reference, _ in self._outer] if matched is None else matched[1]
        for x, value in zip(outer, values[input_count:], strict=True):
            if x is None:
                raise RuntimeError("a Tensor that a jitted function read was replaced before this derivative of it")
            current_trace().substitute(x, value)
        for place in self._scalar_inputs:
            values[place]._is_scalar = True
        args, kwargs = self._arguments.with_statics(self._static_positions, self._statics).fill(values[:input_count])
        arrays, layout = split(self._function(*args, **kwargs))
        results = list(map(as_tensor, arrays))
        self._last_traced_results = layout, [place for place, x in enumerate(results) if x._is_scalar]
        return results

    def _traces_alike(self) -> bool:
        compiled = self.compiled
        return compiled.traced.computes_the_same_as(Traced(self._call_flat, compiled.input_specs, compiled.device))

    def _require_repeatable(self) -> None:
        if not self._traces_alike():
            raise RuntimeError(
                "a jitted function changes something that it also reads, such as a counter, so it cannot be traced "
                "again for a derivative; make that change outside it, or differentiate inside it, as in jit(grad(f))"
            )

    def _require_unchanged(self) -> None:
        """A derivative is traced when it is first needed, and must not see other constants than the value did."""
        if self._has_run and not self._traces_alike():
            self.is_outdated = True
            raise RuntimeError(
                "something that a jitted function reads from outside has changed between its value and this "
                "derivative; pass that in as an argument"
            )
