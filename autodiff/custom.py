# MOVED
from typing import Any

from autodiff.tape import operations


class Operation(operations.Operation):
    def __init__(self, vjp: Any, jvp: Any, name: str) -> None:
        super().__init__(vjp, jvp, name=name)
        self.old = vjp, jvp

    def pull_back(self, gradients: Any, inputs: Any, is_wanted: Any) -> Any:
        return self.old[0](inputs, gradients, is_wanted)

    def push_forward(self, inputs: Any, outputs: Any, tangents: Any) -> Any:
        return self.old[1](inputs, tangents)
