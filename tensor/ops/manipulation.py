"""The manipulation chapter: rearranging, repeating and joining. Where NumPy gives a view, so do these."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor, values_of
from tensor.engine.axes import as_axes, as_shape
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import PROMOTED, VIEWED
from tensor.engine.recording import current_trace
from tensor.engine.storage import memory_of
from tensor.ops.data_types import ASTYPE
from tensor.ops.indexing import SLICE, TAKE
from tensor.ops.operands import REVERSED, WHOLE, Shape, along, integer_array, require_countable

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "squeeze",
    "stack",
    "tile",
    "unstack",
]


def _concat(xp: Any, *arrays: Any, axis: int) -> Any:
    require_countable("concat", sum([array.shape[axis] for array in arrays if array.ndim > axis]))
    return xp.concat(arrays, axis=axis)


def _repeat_each(xp: Any, x: Any, counts: Any, *, axis: int) -> Any:
    if xp is np:
        copies = counts.sum(dtype=np.float64) * (x.shape[axis] if counts.size == 1 else 1)
        require_countable("repeat", float(copies))
        counts = counts.astype(np.intp, copy=False)  # NumPy refuses uint64
    return xp.repeat(x, counts, axis=axis)


def _roll(x: Tensor, *, shift: tuple[int, ...], axis: tuple[int, ...]) -> Tensor:
    if not axis or not x.size:
        return ASTYPE(x, x.dtype)
    for steps, number in zip(shift, axis, strict=True):
        seam = -steps % x.shape[number]
        x = CONCAT(SLICE(x, along(number, slice(seam, None))), SLICE(x, along(number, slice(seam))), number)
    return x


RESHAPE = Primitive("reshape", lambda xp, x, *, shape: xp.reshape(x, shape), VIEWED)
PERMUTE_DIMS = Primitive("permute_dims", lambda xp, x, *, axes: xp.permute_dims(x, axes), VIEWED)
BROADCAST_TO = Primitive("broadcast_to", lambda xp, x, *, shape: xp.broadcast_to(x, shape), VIEWED)
CONCAT = Primitive("concat", _concat, PROMOTED)


ROLL = Primitive("roll", _roll)
STACK = Primitive("stack", lambda xp, *arrays, axis: xp.stack(arrays, axis=axis), PROMOTED)
TILE = Primitive("tile", lambda xp, x, *, repetitions: xp.tile(x, repetitions))
REPEAT = Primitive("repeat", lambda xp, x, *, repeats, axis: xp.repeat(x, repeats, axis=axis))
REPEAT_EACH = Primitive("repeat_each", _repeat_each)


def reshape(x: Any, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The elements of `x` in another shape: a view if the layout allows one, unless `copy` is true."""
    if copy is None:
        return RESHAPE(x, as_shape(shape))
    x = as_tensor(x)
    result = RESHAPE(x, as_shape(shape))
    is_view = memory_of(result) is memory_of(x)
    if not copy and not is_view and x.size:
        raise ValueError(f"an array of shape {x.shape} and strides {x.strides} needs a copy to take shape {shape}")
    return ASTYPE(result, result.dtype) if copy and is_view else result


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """A view of `x` whose axis `i` is its axis `axes[i]`."""
    x = as_tensor(x)
    return PERMUTE_DIMS(x, as_axes(as_shape(axes), x.ndim))  # JAX takes no negative axes


def broadcast_to(x: Any, /, shape: Shape) -> Tensor:
    """A read-only view of `x` that repeats it to fill `shape`."""
    return BROADCAST_TO(x, as_shape(shape))


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tensor:
    """The arrays joined along `axis`, or flattened and joined if that is None."""
    operands = [as_tensor(array) if axis is not None else RESHAPE(array, (-1,)) for array in arrays]
    if not operands:
        raise ValueError("concat needs at least one array")
    return CONCAT(*operands, normalize_axis_index(axis or 0, operands[0].ndim))


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    """The shape that all of `shapes` broadcast to."""
    common: list[int] = []
    for shape in map(as_shape, shapes):
        common[:0] = [1] * (len(shape) - len(common))
        for axis, extent in enumerate(shape, len(common) - len(shape)):
            if extent < 0 or (extent != 1 and common[axis] != 1 and common[axis] != extent):
                raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast together")
            if extent != 1:
                common[axis] = extent
    return tuple(common)


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The arrays in their common shape. Those that had another are read-only views."""
    operands = [as_tensor(array) for array in arrays]
    shape = broadcast_shapes(*[x.shape for x in operands])
    return tuple([x if x.shape == shape else BROADCAST_TO(x, shape) for x in operands])


def _sorted_axes(axis: Any, ndim: int) -> list[int]:
    return [normalize_axis_index(axis, ndim)] if type(axis) is int else sorted(as_axes(as_shape(axis), ndim))


def expand_dims(x: Any, /, axis: int | tuple[int, ...]) -> Tensor:
    """A view of `x` with an axis of size one at each position that `axis` names in the result."""
    x = as_tensor(x)
    shape = list(x.shape)
    for position in _sorted_axes(axis, len(shape) + len(as_shape(axis))):
        shape.insert(position, 1)
    return RESHAPE(x, tuple(shape))


def squeeze(x: Any, /, axis: int | tuple[int, ...]) -> Tensor:
    """A view of `x` without the axes that `axis` names, which must have size one."""
    x = as_tensor(x)
    shape: list = list(x.shape)
    for position in reversed(_sorted_axes(axis, len(shape))):
        if shape.pop(position) != 1:
            raise ValueError(f"cannot squeeze axis {position} of shape {x.shape}: its size is not one")
    return RESHAPE(x, tuple(shape))


def flip(x: Any, /, *, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """A view of `x` that runs backwards along `axis`, or along every axis."""
    x = as_tensor(x)
    index: list[Any] = [WHOLE] * x.ndim or [Ellipsis]
    for position in as_axes(axis, x.ndim):
        index[position] = REVERSED
    return SLICE(x, tuple(index))


def moveaxis(x: Any, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Tensor:
    """A view of `x` with the axes at `source` moved to `destination`, and the others in their old order."""
    x = as_tensor(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis needs one destination for each source, not {destination} for {source}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return PERMUTE_DIMS(x, tuple(order))


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Tensor:
    """Each element repeated along `axis`, or in the flattened array. `repeats` is one count, or one for each."""
    x = as_tensor(x) if axis is not None else RESHAPE(x, (-1,))
    axis = normalize_axis_index(axis or 0, x.ndim)
    if isinstance(repeats, (int, np.integer)):
        require_countable("repeat", max(x.size, x.shape[axis]) * abs(operator.index(repeats)))
        return REPEAT(x, operator.index(repeats), axis)
    counts = integer_array(x, repeats)
    if current_trace() is not None:  # it must know the result's shape, and so the counts
        return TAKE(x, _repeat_each(np, np.arange(x.shape[axis]), values_of(counts), axis=0), axis)
    return REPEAT_EACH(x, counts, axis)


def roll(x: Any, /, shift: int | tuple[int, ...], *, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """The elements moved on by `shift` along `axis`, or in the flattened array, with the last ones coming round."""
    x, shifts = as_tensor(x), as_shape(shift)
    if axis is None:
        return RESHAPE(ROLL(RESHAPE(x, (x.size,)), (sum(shifts),), (0,)), x.shape)
    axes = tuple([normalize_axis_index(number, x.ndim) for number in as_shape(axis)])
    if len(shifts) not in (1, len(axes)):
        raise ValueError(f"roll needs one shift, or one for each axis, not {shift} for {axis}")
    return ROLL(x, shifts * len(axes) if len(shifts) == 1 else shifts, axes)


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis."""
    operands = [as_tensor(array) for array in arrays]
    if not operands:
        raise ValueError("stack needs at least one array")
    shape = operands[0].shape
    for x in operands:
        if x.shape != shape:
            raise ValueError(f"stack needs arrays of one shape, not of {shape} and {x.shape}")
    return STACK(*operands, normalize_axis_index(axis, len(shape) + 1))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of `x` for each position along `axis`."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    leading = (WHOLE,) * axis
    return tuple([SLICE(x, (*leading, position, Ellipsis)) for position in range(x.shape[axis])])


def tile(x: Any, repetitions: Shape, /) -> Tensor:
    """Copies of the whole of `x`, as many along each axis as `repetitions` says."""
    x, counts = as_tensor(x), as_shape(repetitions)
    require_countable("tile", math.prod([count or 1 for count in (*x.shape, *counts)]))
    return TILE(x, counts)
