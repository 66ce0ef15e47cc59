"""Derivatives of functions, with JAX's interface. Arguments are nests of any framework's arrays, or of floats.

Text, functions and other settings ride along in a nest.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from autodiff.tape.forward import ForwardAccumulator
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.leaves import is_numeric, refuse_hidden_weights
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_values
from tensor.engine.promotion import is_floating
from tensor.engine.recording import note_values_taken, seen_only_by
from tensor.nests.splitting import is_scalar, map_leaves
from tensor.nests.walk import flatten, is_array
from tensor.ops.manipulation import RESHAPE

Function = Callable[..., Any]
Argnums = int | Sequence[int]
PullBack = Callable[[Any], tuple[Any, ...]]
Result = TypeVar("Result")
Aux = TypeVar("Aux")


def _as_variables(nest: Any) -> Any:
    """A view of each leaf. The derivative is then that of this argument, and not of other uses of the same Tensor."""
    return map_leaves(_view_of, nest, is_numeric)


def _view_of(leaf: Any) -> Tensor:
    x = as_values(leaf)
    if x._is_scalar or is_scalar(leaf):
        return x[()]
    return RESHAPE(x, x.shape)


def _sources_in(argument: Any, variables: Any) -> Any:
    """The variables of an argument, with None for each array of integers or bools beside floats, such as a counter.

    A tape refuses any that remain. A Python integer does, since it is mostly a float that was written without a point.
    """
    if type(variables) is Tensor:
        return variables
    leaves, structure = flatten(variables)
    integers = [place for place, leaf in enumerate(leaves) if type(leaf) is Tensor and not is_floating(leaf.dtype)]
    if not integers or len(integers) == sum(type(leaf) is Tensor for leaf in leaves):
        return variables
    given = flatten(argument)[0]
    for place in integers:
        leaves[place] = None if is_array(given[place]) else leaves[place]
    return structure.unflatten(leaves)


def _record(function: Function, argnums: Argnums, arguments: tuple, keywords: dict) -> tuple[GradientTape, Any, Any]:
    """A tape of the call, its result, and the arguments that `argnums` names, as the tape knows them."""
    positions = [argnums] if isinstance(argnums, int) else argnums
    replaced = list(arguments)
    for position in positions:
        if not -len(arguments) <= position < len(arguments):
            raise TypeError(f"argnums names argument {position}, but the call has {len(arguments)} positional ones")
        replaced[position] = _as_variables(arguments[position])
    sources: Any = tuple([_sources_in(arguments[position], replaced[position]) for position in positions])
    sources = sources[0] if isinstance(argnums, int) else sources
    leaves, structure = flatten(sources)
    with GradientTape() as tape:
        tape.watch(sources)
        result = function(*replaced, **keywords)
    return tape, result, structure.unflatten(leaves)  # new containers, as the function may have changed its own


def _split_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(f"with has_aux=True the function must return a pair, not {type(result).__name__}")
    return result[0], result[1]


def value_and_grad(
    function: Callable[..., Result], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., tuple[Result, Any]]:
    """A function that returns the value of `function`, a float scalar, and its gradient for the arguments `argnums`.

    With `has_aux`, `function` returns a pair, of which only the first part is differentiated.

    >>> import autodiff
    >>> value, gradients = autodiff.value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
    >>> value.item(), gradients["a"].item()
    (10.0, 5.0)
    """

    @functools.wraps(function)
    def value_and_gradient(*arguments: Any, **keywords: Any) -> Any:
        tape, result, sources = _record(function, argnums, arguments, keywords)
        value = _split_aux(result)[0] if has_aux else result
        if type(value) is not Tensor:
            raise TypeError(f"grad needs a function that returns a 0-d Tensor, not {type(value).__name__}")
        if value.ndim or not is_floating(value.dtype):
            raise TypeError(
                f"grad needs a function that returns a float scalar, not {value.dtype} of shape {value.shape}; "
                "reduce it with sum, or use jacobian or vjp"
            )
        return result, tape.gradient(value, sources, unconnected_gradients="zero")

    return value_and_gradient


def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`value_and_grad` without the value. With `has_aux`, it returns the gradient and the auxiliary result.

    >>> import autodiff
    >>> autodiff.grad(autodiff.grad(lambda x: x**3))(2.0).item()
    12.0
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        result, gradients = both(*arguments, **keywords)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


@overload
def vjp(function: Callable[..., Result], *primals: Any, has_aux: Literal[False] = False) -> tuple[Result, PullBack]: ...
@overload
def vjp(
    function: Callable[..., tuple[Result, Aux]], *primals: Any, has_aux: Literal[True]
) -> tuple[Result, PullBack, Aux]: ...
@overload
def vjp(function: Function, *primals: Any, has_aux: bool) -> tuple[Any, ...]: ...
def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from gradients of that result to a tuple of gradients of the primals.

    >>> import autodiff, tensor
    >>> squares, pull_back = autodiff.vjp(tensor.square, tensor.asarray([1.0, 2.0]))
    >>> pull_back(tensor.asarray([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    variables = _as_variables(primals)
    sources = tuple(map(_sources_in, primals, variables))
    leaves, structure = flatten(sources)
    with GradientTape(persistent=True) as tape:
        tape.watch(sources)
        result = function(*variables)
        result, aux = _split_aux(result) if has_aux else (result, None)
        targets = _as_variables(result)  # the caller may go on to write to the result

    def pull_back(output_gradients: Any) -> Any:
        return tape.gradient(targets, structure.unflatten(leaves), output_gradients, "zero")

    return (result, pull_back, aux) if has_aux else (result, pull_back)


def jvp(function: Callable[..., Result], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Result, Result]:
    """`function(*primals)`, and its derivative in the direction of `tangents`.

    >>> import autodiff
    >>> value, slope = autodiff.jvp(lambda x, y: x * y, (2.0, 5.0), (1.0, 0.0))
    >>> value.item(), slope.item()
    (10.0, 5.0)
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes its primals and its tangents as tuples, with an entry for each argument")
    variables = _as_variables(tuple(primals))
    with ForwardAccumulator(tuple(map(_sources_in, primals, variables)), tangents) as forward:
        result = function(*variables)
    return result, forward.jvp(map_leaves(as_values, result, is_numeric), unconnected_gradients="zero")


def jacobian(function: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the derivative of each element of the result by each element of the arguments.

    >>> import autodiff, tensor
    >>> autodiff.jacobian(lambda x: x * x[0])(tensor.asarray([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]

    It takes many rows in one backward pass, or many columns in forward mode if the arguments are much smaller than the
    result. Outside `jit`, through a `custom_gradient`, a bridge or a jitted function, it takes one pass for each
    element of the result. The same holds for `hessian` and `tape.jacobian`.
    """

    @functools.wraps(function)
    def jacobians(*arguments: Any, **keywords: Any) -> Any:
        tape, result, sources = _record(function, argnums, arguments, keywords)
        return tape.jacobian(result, sources, unconnected_gradients="zero")

    return jacobians


def hessian(function: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the second derivatives: the Jacobian of the Jacobian.

    >>> import autodiff, tensor
    >>> autodiff.hessian(lambda x: x[0] ** 2 * x[1])(tensor.asarray([2.0, 3.0])).tolist()
    [[6.0, 4.0], [4.0, 0.0]]
    """
    return jacobian(jacobian(function, argnums), argnums)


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
    refuse_hidden_weights(leaves, structure, "argument of stop_gradient")
    is_wanted = is_numeric if structure.is_leaf else is_array  # inside a nest, a number is a setting
    return structure.unflatten([_untracked_copy(leaf) if is_wanted(leaf) else leaf for leaf in leaves])


def _untracked_copy(leaf: Any) -> Tensor:
    if type(leaf) is Tensor and leaf._key is not None:
        note_values_taken(leaf, is_stop_gradient=True)
    with seen_only_by():
        x = as_values(leaf)
        copy = x.astype(x.dtype)
    copy._key = None  # another thread's tape may have marked it as missed
    return copy
