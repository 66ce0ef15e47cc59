"""A jitted function at one signature, and what it reads from outside itself."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compilation.programs import Program
from autodiff.compilation.signatures import is_held_weakly, is_input, is_weak, value_of
from autodiff.compilation.tracing import ArrayType, Traced
from autodiff.guards import Guards
from autodiff.guards.reuse import SharedPrograms
from tensor.core.devices import CPU
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_tensor
from tensor.engine.recording import current_trace
from tensor.exchange.frameworks.registry import framework_of
from tensor.nests.walk import Structure, flatten


class Specialization:
    """The program's inputs are the call's arrays and numbers, and then the Tensors that it reads from outside."""

    def __init__(
        self,
        function: Callable[..., Any],
        leaves: list[Any],
        structure: Structure,
        inputs: list[Tensor],
        guards: Guards,
        shared: SharedPrograms | None,
    ) -> None:
        are_weak = [is_weak(leaf) for leaf in leaves if is_input(leaf)]
        devices = {x.device for x, weak in zip(inputs, are_weak, strict=True) if not weak}
        if len(devices) > 1:
            raise ValueError(f"the arguments are on different devices: {', '.join(sorted(map(str, devices)))}")
        device = devices.pop() if devices else CPU
        types = [ArrayType(x.shape, x.dtype, weak) for x, weak in zip(inputs, are_weak, strict=True)]

        self._function, self._structure = function, structure
        self._are_inputs = list(map(is_input, leaves))
        statics = [value_of(leaf) for leaf in leaves if not is_input(leaf)]
        self._references = [_reference_to(static) for static in statics]
        self.watchers: list[Any] = []  # weak references, whose callbacks take this out of its cache
        self._has_run = False
        self.is_outdated = False
        self._outer: list[Any] = []  # weak references, to the Tensors that the first trace read
        self._places: list[int | None] = []  # where the guards find each, if it is within their reach

        with guards as self._guards:
            self.program = Program(self._flat, types, device, self._require_unchanged, shared)
            guarded = self._guards.tensors()
            self._outer = self.program.traced.outer_tensors
            outer_tensors = self.first_outer_tensors()
            if not guards.hold(statics):  # it changes what it reads, so another trace may give another result
                guards.expire()
                if any(storage.is_tracked(x) or storage.is_tracked_elsewhere(x) for x in inputs + outer_tensors):
                    self._require_repeatable()
                else:
                    self._outer = outer_tensors = []
            if outer_tensors:  # as constants they would have no gradient, and each new value would compile again
                places = {id(x): place for place, x in guarded.items()}
                self._places = [places.get(id(x)) for x in outer_tensors]
                types += [ArrayType(x.shape, x.dtype) for x in outer_tensors]
                self.program = Program(self._flat, types, device, self._require_unchanged, shared)
            seen = self.program.traced.addresses_seen
            self._guards.allow_other_values({place for place, x in guarded.items() if x.address not in seen})
        self._result_structure, self._result_statics = self._traced_result

    @property
    def _statics(self) -> list[Any]:
        return [reference() for reference in self._references]

    def first_outer_tensors(self) -> list[Any]:
        return [reference() for reference in self._outer]

    def outer_tensors(self, statics: list[Any]) -> list[Any] | None:
        """The Tensors that the function would read from outside now, or None if it must be traced again."""
        values = None if self.is_outdated else self._guards.read(statics)
        if values is None:
            return None
        if not self._outer:
            return []
        found = [r() if place is None else values[place] for r, place in zip(self._outer, self._places, strict=True)]
        return None if any(x is None for x in found) else found

    def _flat(self, values: Sequence[Tensor]) -> list[Tensor]:
        input_count = sum(self._are_inputs)
        for outer, value in zip(self._traced_outer_tensors(), values[input_count:], strict=True):
            if outer is None:
                raise RuntimeError("a Tensor that a jitted function read was replaced before this derivative of it")
            current_trace().substitute(outer, value)
        tensors, statics = iter(values), iter(self._statics)
        arguments, keywords = self._structure.unflatten([next(tensors if it else statics) for it in self._are_inputs])
        results, structure = flatten(self._function(*arguments, **keywords))
        self._traced_result = structure, [(n, leaf) for n, leaf in enumerate(results) if framework_of(leaf) is None]
        return [as_tensor(leaf) for leaf in results if framework_of(leaf) is not None]

    def _traced_outer_tensors(self) -> list[Any]:
        present = self.outer_tensors(self._statics) if self._has_run else None
        return self.first_outer_tensors() if present is None else present

    def _traces_alike(self) -> bool:
        program = self.program
        return program.traced.computes_the_same_as(Traced(self._flat, program.input_types, program.device))

    def _require_repeatable(self) -> None:
        outer, self._outer = self._outer, []  # the first trace has them as constants
        if not self._traces_alike():
            raise RuntimeError(
                "a jitted function changes something that it also reads, such as a counter, so it cannot be traced "
                "again for a derivative; make that change outside it, or differentiate inside it, as in jit(grad(f))"
            )
        self._outer = outer

    def _require_unchanged(self) -> None:
        """A derivative is traced when it is first needed, and must not see other constants than the value did."""
        if self._has_run and not self._traces_alike():
            self.is_outdated = True
            raise RuntimeError(
                "something that a jitted function reads from outside has changed between its value and this "
                "derivative; pass that in as an argument"
            )

    def __call__(self, inputs: list[Tensor], statics: list[Any]) -> Any:
        try:
            leaves = self.program(inputs, statics)
        finally:
            self._has_run = True
        for place, leaf in self._result_statics:
            leaves.insert(place, leaf)
        return self._result_structure.unflatten(leaves)


def _reference_to(static: Any) -> Callable[[], Any]:
    return weakref.ref(static) if is_held_weakly(static) else lambda: static
