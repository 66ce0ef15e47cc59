"""Ops whose derivatives are given from outside: by a user, by a bridge, or by `jit`."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from autodiff.forward import transpose
from autodiff.leaves import is_numeric, refuse_hidden_weights
from autodiff.linearity import pull_back_linearly
from tensor.engine import aliases, storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_values
from tensor.engine.recording import note_values_taken, notify, seen_only_by
from tensor.exchange.frameworks.registry import framework_of
from tensor.nests.walk import flatten
from tensor.ops.casting import ASTYPE

Derivatives = Sequence[Tensor | None]


class Operation:
    """The derivatives of one call with any number of inputs and outputs. None stands for zero in all their lists.

    `vjp(inputs, output_gradients, needed)` returns a gradient for each input; `needed` says which the tape follows.
    Its `inputs` still have the values that the call saw, or are None if `keeps_inputs` is false.
    `jvp(inputs, tangents)` returns a tangent for each output. Without one, forward mode transposes `vjp`.
    Recorders see the ops that both run, which gives the higher orders.
    """

    def __init__(
        self,
        vjp: Callable[[Any, Derivatives, list[bool]], Derivatives],
        jvp: Callable[[Any, Derivatives], Derivatives] | None = None,
        keeps_inputs: bool = True,
        name: str = "function",
    ) -> None:
        self.vjp = vjp
        self.jvp = jvp
        self.keeps_inputs = keeps_inputs
        self.name = name  # in the drawing of a tape

    def record(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, which were computed unseen by recorders, as Tensors that depend on the inputs."""
        for value in inputs if aliases.COPIES else ():
            aliases.require_unchanged(value)
        taken = {storage.memory_of(value) for value in inputs}
        results = []
        for output in outputs:
            result = storage.alias_of(output)
            if storage.memory_of(output) in taken:  # a write to one would change the other behind the tape's back
                result = ASTYPE(result, result.dtype)
            taken.add(storage.memory_of(output))
            results.append(result)
        if results:
            notify(self, tuple(inputs), tuple(results))
        return results

    def pull_back(self, gradients: Derivatives, inputs: Any, needed: list[bool]) -> Derivatives:
        return self.vjp(inputs, gradients, needed)

    def push_forward(self, inputs: tuple, outputs: tuple, tangents: list[Any]) -> Derivatives:
        if self.jvp is not None:
            return self.jvp(inputs, tangents)

        def pull_back(seeds: list[Any]) -> Derivatives:
            gradients = self.pull_back(seeds, inputs, [tangent is not None for tangent in tangents])
            return [None if tangent is None else x for x, tangent in zip(gradients, tangents, strict=True)]

        return transpose(lambda seeds: pull_back_linearly(pull_back, seeds, self.name), inputs, outputs, tangents)


@overload
def stop_gradient(nest: Tensor) -> Tensor: ...
@overload
def stop_gradient(nest: object) -> Any: ...
def stop_gradient(nest: Any) -> Any:
    """A copy of each array in a nest, through which no gradient flows.

    >>> import autodiff
    >>> autodiff.grad(lambda x: x * autodiff.stop_gradient(x))(3.0).item()
    3.0
    """
    leaves, structure = flatten(nest)
    refuse_hidden_weights(leaves, "argument of stop_gradient", structure)
    for place, leaf in enumerate(leaves):
        if framework_of(leaf) is not None or (structure.is_leaf and is_numeric(leaf)):
            if type(leaf) is Tensor and leaf._key is not None:
                note_values_taken(leaf, is_stop_gradient=True)
            with seen_only_by():
                leaf = as_values(leaf)
                leaves[place] = ASTYPE(leaf, leaf.dtype)
            leaves[place]._key = None  # nor is it marked for another thread's tape
    return structure.unflatten(leaves)
