"""What a bridge asks of the framework whose arrays it is called with."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from interop.bridges.call import Call
from interop.bridges.programs import Program
from interop.bridges.signature import Arrays
from tensor.frameworks.registry import framework_of

Result = TypeVar("Result")


class Caller(ABC):
    name: str

    @abstractmethod
    def receive(self, array: Any, copy: bool | None = None) -> Any:
        """Any framework's array as this one's."""

    @abstractmethod
    def is_tracked(self, array: Any) -> bool:
        """Whether this framework's autodiff, or a transform, follows one of its arrays."""

    @abstractmethod
    def is_plain(self, arrays: Arrays) -> bool:
        """Whether a call on these arrays needs values now, and nothing else."""

    @abstractmethod
    def apply(self, call: Call, arrays: Arrays) -> Any:
        """The result of a call that is not plain, as one of this framework's own ops."""

    def samples(self, arrays: Arrays) -> list[Any]:
        """Each array's values, or None where they are not known yet."""
        return list(arrays)

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        """Does `work` where this framework's arrays are ordinary ones."""
        return work()

    def run(self, program: Program, arrays: Arrays) -> list[Any]:
        """Values only."""
        if program.callee.is_traced:
            return list(map(self.receive, program.run(arrays)))
        # An eager callee's outputs may be saved in its graph, and its gradients may be views of their cotangents.
        copy = None if type(program) is Call else True
        return [self.receive(output, copy) for output in program.run(arrays)]

    def check_closure(self, call: Call) -> None:
        for array in call.traits.captured.alive():
            if framework_of(array).name == self.name and self.is_tracked(array):
                raise RuntimeError(
                    f"{call.name} uses a {tuple(array.shape)} array from its closure that needs a gradient, which "
                    "cannot cross the bridge that way; pass it as an argument, or detach it"
                )
