"""`vmap`, and the same for flat lists of Tensors, on which Jacobians, `jit` and the bridges build."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numpy.exceptions import AxisError

from autodiff.tape.batching.axes import moved
from autodiff.tape.batching.rules import run_on_rows
from autodiff.tape.leaves import is_numeric, place_of, refuse_hidden_weights, spread_over, unshared
from tensor.engine.array import Tensor
from tensor.engine.batches import BatchAxis, Scope
from tensor.engine.dispatch import as_values
from tensor.engine.recording import seen_only_by
from tensor.nests.splitting import Positions, is_scalar, replaced
from tensor.nests.walk import Structure, flatten, is_array
from tensor.ops.manipulation import RESHAPE

Flat = Callable[[list[Any]], Sequence[Any]]  # from a list of Tensors to a list of Tensors or None


def new_scope(size: int) -> Scope:
    return Scope(BatchAxis(size, run_on_rows))


def map_rows(function: Flat, operands: Sequence[Any], mapped: Positions, size: int) -> list[Any]:
    """The outputs of `function` for each row of the operands at `mapped`, as batches. They may be broadcasts."""
    with new_scope(size) as scope:
        rows = [scope.argument(_view_of(operands[place])) for place in mapped]
        return _batches_of(function(replaced(operands, mapped, rows)), scope)


def _batches_of(outputs: Sequence[Any], scope: Scope) -> list[Any]:
    with seen_only_by(scope.outer_recorders()):
        return [None if output is None else _view_of(scope.rows_of(output)) for output in outputs]


def call_with_rows(function: Callable[[list[Any], Positions, int], Sequence[Any]], values: Any, scope: Scope) -> list:
    """`function(operands, mapped, size)` with the rows of the batched values, as only outer recorders see it."""
    mapped = tuple([place for place, value in enumerate(values) if scope.maps(value)])
    with seen_only_by(scope.outer_recorders()):
        batches = function(list(map(scope.unwrapped, values)), mapped, scope.size)
    return [None if batch is None else scope.batched(batch) for batch in batches]


def _view_of(x: Tensor) -> Tensor:
    """It has a key of its own, so no tape can take a row for the batch that the caller has."""
    return RESHAPE(x, x.shape)


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `function` to each row of its arguments, and stacks the results, with no loop in Python.

    `in_axes` is the axis that holds the rows, or None for an argument that all rows share. Give one for all positional
    arguments, or a tuple with an entry for each, which may itself be a nest that the argument's nest begins with.
    Keyword arguments have their rows on axis 0. `out_axes` says likewise where the results have them.

    >>> import autodiff, tensor
    >>> slopes = autodiff.vmap(autodiff.grad(lambda w, x: (w * x) ** 2), in_axes=(None, 0))
    >>> slopes(1.0, tensor.asarray([1.0, 2.0, 3.0])).tolist()
    [2.0, 8.0, 18.0]
    """
    if not callable(function):
        raise TypeError(f"vmap takes a function, not {type(function).__name__}")
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if any(axis is not None and type(axis) is not int for axis in flatten(axes)[0]):
            raise TypeError(f"{name} holds integers and None, not {axes!r}")

    @functools.wraps(function)
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = flatten((arguments, keywords))
        batches = _batches_among(leaves, structure, in_axes)
        keys = [batch._key for batch in batches.values()]
        with new_scope(len(next(iter(batches.values())))) as scope:
            for place, batch in batches.items():
                leaves[place] = scope.argument(batch)
            arguments, keywords = structure.unflatten(leaves)
            result = _stacked(function(*arguments, **keywords), out_axes, scope, list(batches.values()))
        if any(batch._key is not key for batch, key in zip(batches.values(), keys, strict=True)):
            raise TypeError("a function under vmap cannot write to an array that it is being mapped over")
        return result

    return mapped


def _batches_among(leaves: list[Any], structure: Structure, in_axes: Any) -> dict[int, Tensor]:
    """By its place, each mapped array with its rows first. The other arrays among `leaves` become Tensors."""
    batches = {}
    for place, axis in enumerate(spread_over((in_axes, 0), structure, "in_axes")):
        leaf = leaves[place]
        if type(leaf) is not Tensor and is_array(leaf) and not is_scalar(leaf):
            leaves[place] = leaf = as_values(leaf)
        if axis is None:
            continue
        if type(leaf) is Tensor and -leaf.ndim <= axis < leaf.ndim:
            batches[place] = moved(leaf, axis % leaf.ndim, 1, 0) if axis % leaf.ndim else _view_of(leaf)
        elif is_numeric(leaf) and type(leaf) is not bool:
            raise ValueError(
                f"vmap cannot map axis {axis} of {_argument_at(structure, place)}, which has shape "
                f"{getattr(leaf, 'shape', ())}; pass what all rows share by position, with None in in_axes"
            )
        else:
            refuse_hidden_weights([leaf], flatten(None)[1], f"mapped {_argument_at(structure, place)}")
    if not batches:
        raise ValueError("vmap needs at least one array to map over, and in_axes names none")
    if len({len(batch) for batch in batches.values()}) > 1:
        sizes = ", ".join(f"{len(batch)} in {_argument_at(structure, place)}" for place, batch in batches.items())
        raise ValueError(f"vmap needs the same number of rows in each mapped array, and there are {sizes}")
    return batches


def _argument_at(structure: Structure, place: int) -> str:
    return "argument " + structure.path(place)[len("[0]") :]


def _stacked(result: Any, out_axes: Any, scope: Scope, inputs: list[Tensor]) -> Any:
    """The result for all rows, in arrays that share no memory with the inputs or with each other."""
    leaves, structure = flatten(result)
    refuse_hidden_weights(leaves, structure, "result of a function under vmap")
    batches: dict[int, Tensor] = {}
    with seen_only_by(scope.outer_recorders()):
        for place, axis in enumerate(spread_over(out_axes, structure, "out_axes")):
            leaf = leaves[place]
            if axis is None and scope.maps(leaf):
                raise ValueError(f"out_axes is None for {place_of('result', structure, place)}, which differs by row")
            if axis is None or not is_numeric(leaf):
                continue
            batch = scope.rows_of(as_values(leaf))
            if not -batch.ndim <= axis < batch.ndim:
                raise AxisError(axis, batch.ndim, f"out_axes for {place_of('result', structure, place)}")
            batches[place] = moved(batch, 0, 1, axis % batch.ndim) if axis % batch.ndim else _view_of(batch)
        owned = unshared(list(batches.values()), list(batches.values()), False, inputs)
    return structure.unflatten(replaced(leaves, tuple(batches), owned))
