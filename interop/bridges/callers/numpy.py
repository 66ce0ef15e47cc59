"""NumPy has no autodiff, so its callers get values."""

from typing import Any

from interop import to_numpy
from interop.bridges.call import Call
from interop.bridges.callers import tensor
from interop.bridges.callers.caller import Caller
from interop.bridges.programs import Program
from interop.bridges.signature import Arrays


class NumpyCaller(Caller):
    name = "numpy"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_numpy(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return False

    def is_plain(self, arrays: Arrays) -> bool:
        return True

    def run(self, program: Program, arrays: Arrays) -> list[Any]:
        if program.callee.is_traced:  # as Tensors, its results become writable
            return list(map(to_numpy, tensor.CALLER.run(program, arrays)))
        return list(map(to_numpy, program.run(arrays)))

    def apply(self, call: Call, arrays: Arrays) -> Any:
        return call.nest_eagerly(self.run, arrays)


CALLER = NumpyCaller()
