"""Calls whose derivatives are given from outside: by a user, by a bridge, or by `jit`."""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.tape.edges import unbroadcast
from autodiff.tape.forward import transpose
from autodiff.tape.linearity import pull_back_linearly
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.batches import Scope, innermost_scope
from tensor.engine.recording import notify, seen_only_by, thread_state
from tensor.nests.splitting import Positions, present, replaced, selected
from tensor.ops.data_types import ASTYPE
from tensor.ops.manipulation import BROADCAST_TO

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
            results = _recorded(self, inputs, results)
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


def _recorded(operation: Any, inputs: Sequence[Tensor], results: list[Tensor]) -> list[Tensor]:
    """Tells the recorders of a call. Under `vmap` each result comes back batched, so each row has its own gradient."""
    scope = innermost_scope([*inputs, *results])
    if scope is None:
        notify(operation, tuple(inputs), tuple(results))
        return results
    with seen_only_by(scope.outer_recorders()):
        rows = [storage.alias_of(scope.rows_of(result)) for result in results]
        rows = _recorded(_OnAllRows(operation, scope, inputs), list(map(scope.unwrapped, inputs)), rows)
    results = list(map(scope.batched, rows))
    scope.notify_inner(operation, tuple(inputs), tuple(results))
    return results


class _OnAllRows:
    """An operation under `vmap`, as the recorders outside see it. Its derivatives run under that same `vmap` again."""

    def __init__(self, operation: Any, scope: Scope, inputs: Sequence[Tensor]) -> None:
        self.name, self.keeps_inputs = operation.name, operation.keeps_inputs
        self._operation = operation
        self._axis = scope.axis
        self._is_mapped = list(map(scope.maps, inputs))
        self._input_types = [(x.shape, x.dtype) for x in inputs]

    def pull_back(self, gradients: Sequence[Tensor | None], inputs: Any, is_wanted: list[bool]) -> list[Tensor | None]:
        """The tape adds up the rows' gradients of an input that they share."""
        with Scope(self._axis) as scope:
            gradients = [None if gradient is None else scope.batched(gradient) for gradient in gradients]
            pulled = self._operation.pull_back(gradients, inputs and self._for_one_row(inputs, scope), is_wanted)
            return [
                None if gradient is None or not wanted else scope.rows_of(unbroadcast(gradient, shape, dtype))
                for gradient, wanted, (shape, dtype) in zip(pulled, is_wanted, self._input_types, strict=True)
            ]

    def push_forward(self, inputs: tuple, outputs: tuple, tangents: list[Tensor | None]) -> list[Tensor | None]:
        with Scope(self._axis) as scope:
            outputs = tuple(map(scope.batched, outputs))
            inputs, row_tangents = self._for_one_row(inputs, scope), self._for_one_row(tangents, scope)
            pushed = self._operation.push_forward(inputs, outputs, list(row_tangents))
            return [
                None if tangent is None else scope.rows_of(BROADCAST_TO(tangent, output.shape))
                for tangent, output in zip(pushed, outputs, strict=False)
            ]

    def _for_one_row(self, values: Sequence[Any], scope: Scope) -> tuple:
        """The inputs, or their tangents."""
        pairs = zip(values, self._is_mapped, strict=True)
        return tuple([scope.batched(x) if is_mapped and x is not None else x for x, is_mapped in pairs])
