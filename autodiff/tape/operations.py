"""Calls whose derivatives are given from outside: by a user, by a bridge, or by `jit`."""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.tape.forward import transpose
from autodiff.tape.linearity import pull_back_linearly
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.recording import notify, thread_state
from tensor.nests.splitting import Positions, present, replaced, selected
from tensor.ops.data_types import ASTYPE

Derivatives = dict[int, Tensor]  # by the position of an input or an output, in order. One that is absent is zero.


def followed_among(inputs: Sequence[Tensor]) -> Positions:
    """The positions of the inputs that a recorder of this thread follows. With none, a call needs no Operation."""
    if not thread_state().recorders:
        return ()
    return tuple([position for position, x in enumerate(inputs) if storage.is_tracked(x)])


def by_position(derivatives: Sequence[Tensor | None]) -> Derivatives:
    return {position: x for position, x in enumerate(derivatives) if x is not None}


class Operation:
    """One call of a function from Tensors to Tensors, as an op that the tape and forward mode can differentiate.

    `vjp(inputs, output_gradients, wanted)` returns the gradients of the inputs at the positions in `wanted`. Its
    `inputs` still have the values that the call saw, or are None if `keeps_inputs` is false.
    `jvp(inputs, tangents)` returns the tangents of the outputs. Without one, forward mode transposes `vjp`.
    Recorders see the ops that both run, which gives the higher orders.
    """

    def __init__(
        self,
        vjp: Callable[[Any, Derivatives, Positions], Derivatives],
        jvp: Callable[[Any, Derivatives], Derivatives] | None = None,
        keeps_inputs: bool = True,
        name: str = "function",
    ) -> None:
        self.vjp = vjp
        self.jvp = jvp
        self.keeps_inputs = keeps_inputs
        self.name = name  # in the drawing of a tape

    def record(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor | None]) -> list[Any]:
        """The outputs, which were computed unseen by recorders, as Tensors that depend on the inputs. Call it once."""
        taken = {storage.memory_of(value) for value in inputs}
        self._output_positions = present(outputs)  # recorders are told only of those that are not None
        results = []
        for output in selected(outputs, self._output_positions):
            result = storage.alias_of(output)
            if storage.memory_of(output) in taken:  # a write to one would change the other behind the tape's back
                result = ASTYPE(result, result.dtype)
            taken.add(storage.memory_of(output))
            results.append(result)
        if results:
            notify(self, tuple(inputs), tuple(results))
        return replaced(outputs, self._output_positions, results)

    def pull_back(self, gradients: Sequence[Tensor | None], inputs: Any, is_wanted: list[bool]) -> list[Tensor | None]:
        """`vjp` as the tape calls it, with an entry for each output and each input."""
        wanted = tuple([position for position, flag in enumerate(is_wanted) if flag])
        pairs = zip(self._output_positions, gradients, strict=True)
        pulled = self.vjp(inputs, {position: x for position, x in pairs if x is not None}, wanted)
        return [pulled.get(position) if flag else None for position, flag in enumerate(is_wanted)]

    def push_forward(self, inputs: tuple, outputs: tuple, tangents: list[Tensor | None]) -> list[Tensor | None]:
        """`jvp` as forward mode calls it, with an entry for each input and each output."""
        if self.jvp is not None:
            return list(map(self.jvp(inputs, by_position(tangents)).get, self._output_positions))

        def pull_back(seeds: list[Any]) -> list[Tensor | None]:
            return self.pull_back(seeds, inputs, [tangent is not None for tangent in tangents])

        return transpose(lambda seeds: pull_back_linearly(pull_back, seeds, self.name), inputs, outputs, tangents)
