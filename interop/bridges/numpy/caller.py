"""NumPy has no autodiff, so its callers get values."""

from typing import Any

from interop.bridges.core.caller import Caller
from interop.bridges.core.programs import Program
from interop.bridges.core.signature import Arrays
from interop.bridges.tensor import caller as tensor_caller
from interop.conversions import to_numpy


class NumpyCaller(Caller):
    name = "numpy"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_numpy(array, copy=copy)

    def received(self, program: Program, outputs: Arrays, operands: Arrays) -> list[Any]:
        if program.callee.is_traced:  # as Tensors, its results become writable
            return list(map(to_numpy, tensor_caller.CALLER.received(program, outputs, operands)))
        return super().received(program, outputs, operands)


CALLER = NumpyCaller()
