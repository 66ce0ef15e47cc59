"""A jitted function at one signature, and what it reads from outside itself."""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compilation.programs import Program
from autodiff.compilation.tracing import ArrayType, Traced
from tensor.array import Tensor
from tensor.devices import CPU
from tensor.engine.dispatch import as_tensor
from tensor.engine.recording import current_trace
from tensor.frameworks.registry import framework_of
from tensor.nests import flatten


class Specialization:
    """`call(tensors)` runs the function on traced arguments. The Tensors that it reads from outside follow those."""

    def __init__(self, call: Callable[[Sequence[Tensor]], Any], inputs: list[Tensor], are_weak: list[bool]) -> None:
        devices = {x.device for x, is_weak in zip(inputs, are_weak, strict=True) if not is_weak}
        if len(devices) > 1:
            raise ValueError(f"the arguments are on different devices: {', '.join(sorted(map(str, devices)))}")
        device = devices.pop() if devices else CPU
        types = [ArrayType(x.shape, x.dtype, is_weak) for x, is_weak in zip(inputs, are_weak, strict=True)]

        self._call = call
        self._input_count = len(inputs)
        self._has_run = False
        self.is_outdated = False
        self.outer_tensors: list[Any] = []
        self.program = Program(self._flat, types, device, self._require_unchanged)
        if self.program.traced.outer_tensors:  # as constants they would go stale, and would have no gradient
            self.outer_tensors = self.program.traced.outer_tensors
            outer_tensors: list[Any] = [reference() for reference in self.outer_tensors]
            types += [ArrayType(x.shape, x.dtype) for x in outer_tensors]
            self.program = Program(self._flat, types, device, self._require_unchanged)
        self._result_structure, self._result_statics = self._traced_result

    def _flat(self, values: Sequence[Tensor]) -> list[Tensor]:
        outer_tensors = [reference() for reference in self.outer_tensors]
        for outer, value in zip(outer_tensors, values[self._input_count :], strict=True):
            if outer is None:
                raise RuntimeError("a Tensor that a jitted function read was replaced before this derivative of it")
            current_trace().substitute(outer, value)
        results, structure = flatten(self._call(values[: self._input_count]))
        statics = [(place, leaf) for place, leaf in enumerate(results) if framework_of(leaf) is None]
        self._traced_result = structure, statics
        return [as_tensor(leaf) for leaf in results if framework_of(leaf) is not None]

    def _require_unchanged(self) -> None:
        """A derivative is traced when it is first needed, and must not see other constants than the value did."""
        program = self.program
        if self._has_run and not program.traced.computes_the_same_as(
            Traced(self._flat, program.input_types, program.device)
        ):
            self.is_outdated = True
            raise RuntimeError(
                "something that a jitted function reads from outside has changed between its value and this "
                "derivative; pass that in as an argument"
            )

    def __call__(self, inputs: list[Tensor]) -> Any:
        try:
            leaves = self.program(inputs)
        finally:
            self._has_run = True
        for place, leaf in self._result_statics:
            leaves.insert(place, leaf)
        return self._result_structure.unflatten(leaves)
