"""What a bridge asks of the framework whose arrays it is called with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from interop.bridges.core.call import Call
from interop.bridges.core.programs import Program
from interop.bridges.core.signature import Arrays
from tensor.core.devices import as_device
from tensor.exchange.frameworks.registry import framework_of
from tensor.nests.specs import Spec

Result = TypeVar("Result")


class Caller(ABC):
    name: str

    @abstractmethod
    def receive(self, array: Any, copy: bool | None = None) -> Any:
        """Any framework's array as this one's."""

    def is_tracked(self, array: Any) -> bool:
        """Whether this framework's autodiff, or a transform, follows one of its arrays."""
        return False

    def is_transformed(self, arrays: Arrays) -> bool:
        """Whether a transform has to know the outputs of a call before it runs."""
        return False

    def call_now(self, call: Call, arrays: Arrays) -> Any:
        """The result of a call that is under no such transform."""
        outputs = call.run(arrays)
        return call.nest(self.received(call, outputs, arrays), outputs)

    def apply(self, call: Call, arrays: Arrays) -> Any:
        """The result of a call under a transform, as one of this framework's own ops."""
        raise NotImplementedError

    def received(self, program: Program, outputs: Arrays, operands: Arrays) -> list[Any]:
        """An eager callee may keep its outputs, and write to them later, so they are copied."""
        copy = None if program.callee.is_traced else True
        return [self.receive(output, copy) for output in outputs]

    def run(self, program: Program, arrays: Arrays, **options: Any) -> list[Any]:
        """Values only. A receipt is never copied, since its memory keeps the graph alive."""
        outputs = program.run(arrays, **options)
        if not program.returns_receipt:
            return self.received(program, outputs, arrays)
        return [*self.received(program, outputs[:-1], arrays), self.receive(outputs[-1])]

    def spec_of(self, array: Any) -> Spec:
        return Spec.of(array, as_device(array.device))

    def samples(self, arrays: Arrays) -> list[Any]:
        """Each array's values, or None where they are not known yet."""
        return list(arrays)

    def present_trace(self) -> Hashable:
        """What tells the program that is being compiled from earlier ones, or None if ops run at once."""
        return None

    def hidden_devices(self, arrays: Arrays) -> Hashable:
        """Where the arrays of an eager transform are, if they do not show that to the signature."""
        return None

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        """Does `work` where this framework's arrays are ordinary ones."""
        return work()

    def check_closure(self, call: Call) -> None:
        for array in call.effects.captured:
            if framework_of(array).name == self.name and self.is_tracked(array):
                raise RuntimeError(
                    f"{call.name} uses a {tuple(array.shape)} array from its closure that needs a gradient, which "
                    "cannot cross the bridge that way; pass it as an argument, or detach it"
                )
