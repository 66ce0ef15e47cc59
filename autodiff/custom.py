"""Ops whose derivatives are given from outside: by a user, by a bridge, or by `jit`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from autodiff.forward import transpose
from autodiff.graph import Graph
from autodiff.leaves import is_numeric, matching_leaves
from autodiff.rules.table import RULES
from tensor.array import Tensor
from tensor.engine import storage
from tensor.engine.dispatch import as_tensor, as_values
from tensor.engine.promotion import is_floating
from tensor.engine.recording import Key, Recorder, notify, seen_only_by, thread_state
from tensor.frameworks.registry import framework_of
from tensor.nests import flatten
from tensor.ops.casting import ASTYPE
from tensor.ops.filling import FULL_LIKE

Derivatives = Sequence[Tensor | None]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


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
            probe = Graph(False)
            for seed in filter(lambda seed: seed is not None, seeds):
                probe.follow(seed)
            with seen_only_by((probe, *thread_state().recorders)):
                gradients = self.vjp(inputs, seeds, [tangent is not None for tangent in tangents])
            for gradient, tangent in zip(gradients, tangents, strict=True):
                if gradient is None or tangent is None or probe.node_of(gradient) is not None:
                    continue
                if not storage.is_traced(gradient) and (gradient != 0).sum():  # a constant zero is linear too
                    raise TypeError(
                        "forward mode needs a custom gradient computed from its argument with tensor's functions"
                    )
            return gradients

        return transpose(pull_back, inputs, outputs, tangents)


class _ClosureGuard(Recorder):
    """Raises when a function uses a followed value that is not an argument, since its gradient would be lost."""

    def __init__(self, name: str, recorders: tuple, inputs: list[Tensor]) -> None:
        self.name = name
        self.recorders = recorders
        self.own_keys = {value._key for value in inputs} | {None}

    def tracks(self, key: Key) -> bool:
        return key not in self.own_keys and any(recorder.tracks(key) for recorder in self.recorders)

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        results = [part for part in (result if type(result) is tuple else (result,)) if is_floating(part.dtype)]
        if not results or RULES.get(primitive, primitive) is None:
            return
        if any(type(value) is Tensor and value._key is not None and self.tracks(value._key) for value in arguments):
            raise TypeError(
                f"{self.name} has a custom gradient, and uses a watched Tensor that is not a positional argument; "
                "pass it as one, or wrap it in stop_gradient"
            )
        self.own_keys.update(part._key for part in results)


def custom_gradient(
    function: Callable[Parameters, tuple[Result, Callable[..., Any]]],
) -> Callable[Parameters, Result]:
    """Decorates a function that returns its result and a function for its gradient, as TensorFlow's does.

    The gradient function takes a gradient for each Tensor of the result. It returns one for each positional argument,
    in a nest like that argument, or None. Keyword arguments are not differentiated.

    >>> import autodiff
    >>> @autodiff.custom_gradient
    ... def reverse_gradient(x):
    ...     return x, lambda gradient: -gradient
    >>> autodiff.grad(reverse_gradient)(3.0).item()
    -1.0
    """
    name = getattr(function, "__name__", "this function")

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        recorders = thread_state().recorders
        if not recorders:
            return function(*arguments, **keywords)[0]
        leaves, structure = flatten(arguments)
        places = [place for place, leaf in enumerate(leaves) if type(leaf) is Tensor]
        inputs = [leaves[place] for place in places]

        # Only a derivative of the gradient function needs to know how the values in its closure were computed.
        is_first_order = len(recorders) == 1 and not getattr(recorders[0], "is_persistent", False)
        with seen_only_by(() if is_first_order else recorders):
            # That closure may hold arguments and results, so it gets copies that no write of the caller's can reach.
            for place in places:
                leaves[place] = ASTYPE(leaves[place], leaves[place].dtype)
            thread_state().start(_ClosureGuard(name, recorders, [leaves[place] for place in places]), False)
            result, gradient_function = function(*structure.unflatten(leaves), **keywords)
            result_leaves, result_structure = flatten(result)
            output_places = [place for place, leaf in enumerate(result_leaves) if framework_of(leaf) is not None]
            outputs = [as_tensor(result_leaves[place]) for place in output_places]
            outputs = [ASTYPE(output, output.dtype) for output in outputs]
        output_types = [(output.shape, output.dtype) for output in outputs]
        input_shapes = [value.shape for value in inputs]
        argument_structures = [flatten(argument)[1] for argument in arguments]

        def vjp(_inputs: Any, gradients: Derivatives, _needed: list[bool]) -> Derivatives:
            model = next(gradient for gradient in gradients if gradient is not None)
            upstream = [  # copies again, which the gradient function may write to
                FULL_LIKE(model, shape, 0, dtype) if gradient is None else ASTYPE(gradient, dtype)
                for gradient, (shape, dtype) in zip(gradients, output_types, strict=True)
            ]
            returned = _gradient_leaves(gradient_function(*upstream), argument_structures, name)
            return [_checked(returned[place], shape, name) for place, shape in zip(places, input_shapes, strict=True)]

        for place, output in zip(
            output_places, Operation(vjp, keeps_inputs=False, name=name).record(inputs, outputs), strict=True
        ):
            result_leaves[place] = output
        return result_structure.unflatten(result_leaves)

    return call


def _gradient_leaves(returned: Any, structures: list[Any], name: str) -> list[Any]:
    """What a gradient function returned, with an entry for each leaf of the arguments."""
    is_sequence = isinstance(returned, (tuple, list))
    if len(structures) == 1 and not (is_sequence and len(returned) == 1 and structures[0].is_leaf):
        returned = [returned]
    elif not is_sequence or len(returned) != len(structures):
        raise ValueError(f"the gradient function of {name} must return {len(structures)} values, one for each argument")
    leaves: list[Any] = []
    for nest, structure in zip(returned, structures, strict=True):
        leaves += [None] * structure.leaf_count if nest is None else matching_leaves(nest, structure, "gradient")
    return leaves


def _checked(gradient: Any, shape: tuple[int, ...], name: str) -> Tensor | None:
    if gradient is None:
        return None
    gradient = as_tensor(gradient)
    extents = zip(reversed(shape), reversed(gradient.shape), strict=False)
    if gradient.ndim < len(shape) or any(wanted not in (1, given) for wanted, given in extents):
        raise ValueError(
            f"the gradient function of {name} gave shape {gradient.shape} for an argument of shape {shape}"
        )
    return ASTYPE(gradient, gradient.dtype)  # it may be an array that the function goes on using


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
    for place, leaf in enumerate(leaves):
        if framework_of(leaf) is not None or (structure.is_leaf and is_numeric(leaf)):
            with seen_only_by():
                leaf = as_values(leaf)
                leaves[place] = ASTYPE(leaf, leaf.dtype)
    return structure.unflatten(leaves)
