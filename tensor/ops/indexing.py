"""Reading and replacing elements by index, with NumPy's rules on every backend.

A primitive takes an index in two parts: its arrays are operands, and `index` is the rest, with ARRAY in their places.
"""

import math
import operator
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY, is_basic_index, join_index
from tensor.engine.backends import device_of, library_of
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import VIEWED, WIDENED
from tensor.engine.promotion import INT64, is_floating
from tensor.engine.recording import current_trace
from tensor.ops.data_types import ASTYPE, to_device
from tensor.ops.operands import along, integer_array

__all__ = ["take", "take_along_axis"]


def split_index(x: Tensor, index: Any) -> tuple[list[Tensor], tuple]:
    """The arrays of an index into `x`, and the rest of it."""
    arrays, parts = [], []
    index = index if isinstance(index, tuple) else (index,)
    if current_trace() is not None and any(map(_is_constant_mask, index)):
        index = _with_masks_counted(x, index)
    for part in index:
        if type(part) is slice:
            if not is_basic_index(part):
                bounds = (part.start, part.stop, part.step)
                part = slice(*[None if bound is None else operator.index(bound) for bound in bounds])
        elif type(part) is not Tensor and isinstance(part, (int, np.integer)) and type(part) is not bool:
            part = int(part)
        elif part is not None and part is not Ellipsis:
            arrays.append(_index_array(x, part))
            part = ARRAY
        parts.append(part)
    return arrays, tuple(parts)


def _is_constant_mask(part: Any) -> bool:
    return type(part) is np.ndarray and part.dtype == bool and part.ndim > 0


def _with_masks_counted(x: Tensor, index: tuple) -> tuple:
    """Each ndarray mask as the positions that it selects, since a trace cannot count it once it is an operand."""
    index = tuple([_index_array(x, part) if isinstance(part, (list, bool)) else part for part in index])
    parts = []
    for part, axis in _with_axes(index, x.ndim):
        if not _is_constant_mask(part):
            parts.append(part)
        elif part.shape == x.shape[axis : axis + part.ndim]:
            parts.extend(part.nonzero())
        else:
            raise IndexError(f"a mask of shape {part.shape} does not match the shape {x.shape} from axis {axis} on")
    return tuple(parts)


def _index_array(x: Tensor, part: Any) -> Tensor:
    try:
        array = as_tensor(part)
    except TypeError as error:
        raise IndexError(f"an index is made of integers, slices, None, ... and arrays, not {part!r}") from error
    if array is not part and isinstance(part, (list, tuple, range, bool)):
        array = to_device(array if array.size else ASTYPE(array, INT64), x.device)
    if is_floating(array.dtype):
        raise IndexError(f"an index array holds integers or bools, not {array.dtype}")
    return array


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if "bool" in str(getattr(part, "dtype", "")) else 1


def _with_axes(index: tuple, ndim: int) -> list[tuple[Any, int]]:
    """Each part of an index, and the first axis that it applies to."""
    skipped = ndim - sum(map(_axes_taken, index))
    if skipped < 0:
        raise IndexError(f"too many indices: {ndim - skipped} for an array of {ndim} dimensions")
    pairs, axis = [], 0
    for part in index:
        pairs.append((part, axis))
        axis += skipped if part is Ellipsis else _axes_taken(part)
    return pairs


def _for_jax(index: tuple, shape: tuple[int, ...]) -> tuple:
    """JAX would clamp an integer that is out of range, and add an axis's size to an index array in its own dtype."""
    for part, axis in _with_axes(index, len(shape)):
        if type(part) is int and not -shape[axis] <= part < shape[axis]:
            raise IndexError(f"index {part} is out of bounds for axis {axis} with size {shape[axis]}")
        if isinstance(part, sys.modules["jax"].core.Tracer) and part.dtype == bool:
            raise IndexError(
                "under autodiff.jit shapes cannot depend on values, as that of a selection by a mask does; "
                "use tensor.where with the mask"
            )
    return tuple(
        [part.astype(np.int64) if hasattr(part, "dtype") and part.dtype.kind != "b" else part for part in index]
    )


def _read_from_torch(xp: Any, x: Any, index: tuple) -> Any:
    """torch has no negative steps, takes uint8 for a mask, and applies integers before arrays rather than with them."""
    has_arrays = any(hasattr(part, "dtype") for part in index)
    parts = []
    for part, axis in _with_axes(index, x.ndim):
        if isinstance(part, slice) and (part.step or 1) < 0:
            start, stop, step = part.indices(last := x.shape[axis])
            x, part = xp.flip(x, axis=axis), slice(last - 1 - start, last - 1 - stop, -step)
        elif hasattr(part, "dtype") and part.dtype != xp.bool:
            part = xp.astype(part, xp.int64, copy=False)
        parts.append(part)
    ranks = [1 if part.dtype == xp.bool else part.ndim for part in parts if hasattr(part, "dtype")]
    if has_arrays and max(ranks):
        parts = [xp.full((1,), part, device=x.device) if type(part) is int else part for part in parts]
    return x[tuple(parts)]


def _read(xp: Any, x: Any, index: tuple) -> Any:
    library = library_of(xp)
    if library == "jax":
        return x.at[_for_jax(index, x.shape)].get(mode="fill")
    if library != "torch":
        return x[index]
    selected = _read_from_torch(xp, x, index)
    return selected if selected.ndim or Ellipsis in index else selected.clone()  # an element is a copy, as in NumPy


def _positions(xp: Any, x: Any) -> Any:
    return xp.reshape(xp.arange(math.prod(x.shape), device=device_of(x)), x.shape)


def _is_whole(index: tuple, shape: tuple[int, ...]) -> bool:
    """Whether the index keeps every element in its place."""
    return all(
        part is None or part is Ellipsis or (type(part) is slice and part.indices(shape[axis]) == (0, shape[axis], 1))
        for part, axis in _with_axes(index, len(shape))
    )


def write(xp: Any, x: Any, index: tuple, values: Any) -> Any:
    """`x[index] = values`, in place where the backend's arrays allow that. Returns the array that holds the result."""
    library = library_of(xp)
    if library == "jax":
        if len(index) == 1 and getattr(index[0], "dtype", None) == xp.bool and values.size == 1:
            mask = index[0]  # a trace cannot count its elements, and need not for one value
            return xp.where(xp.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), xp.reshape(values, ()), x)
        if _is_whole(index, x.shape):  # XLA aborts the process if it has to reverse such a scatter
            values = xp.broadcast_to(values, np.broadcast_to(0, x.shape)[index].shape)
            return xp.where(True, xp.reshape(xp.astype(values, x.dtype), x.shape), x)
        return x.at[_for_jax(index, x.shape)].set(values)
    if library == "torch":
        positions = _read(xp, _positions(xp, x), index)
        return x.put_(positions, xp.broadcast_to(values, positions.shape).clone())
    x[index] = values
    return x


def _scatter(xp: Any, x: Any, values: Any, *arrays: Any, index: Any) -> Any:
    return write(xp, xp.asarray(x, copy=True), join_index(arrays, index), values)


def _is_last_write(xp: Any, selected: Any, *arrays: Any, index: Any, shape: tuple[int, ...]) -> Any:
    index, writers = join_index(arrays, index), _positions(xp, selected)
    winners = xp.empty(shape, dtype=writers.dtype, device=device_of(selected))  # only what is written is read
    return _read(xp, write(xp, winners, index, writers), index) == writers


def _scatter_add(xp: Any, values: Any, *arrays: Any, index: Any, shape: tuple[int, ...]) -> Any:
    total = xp.zeros(shape, dtype=values.dtype, device=device_of(values))
    index = join_index(arrays, index)
    library = library_of(xp)
    if not arrays or all(array.dtype == xp.bool for array in arrays):  # nothing repeats
        return write(xp, total, index, values)
    if library == "jax":
        return total.at[_for_jax(index, shape)].add(values)
    if library == "torch":
        return total.put_(_read(xp, _positions(xp, total), index), values, accumulate=True)
    # `add.at` is quick only along one axis.
    if len(arrays) == len(index) == len(shape) and all(array.dtype != xp.bool for array in arrays):
        positions = xp.ravel_multi_index(arrays, shape, mode="wrap")  # the read that this undoes has checked them
    else:
        positions = _positions(xp, total)[index]
    xp.add.at(total.reshape(-1), positions.ravel(), xp.broadcast_to(values, positions.shape).ravel())
    return total


SLICE = Primitive("slice", lambda xp, x, *, index: _read(xp, x, join_index((), index)), VIEWED)
GATHER = Primitive("gather", lambda xp, x, *arrays, index: _read(xp, x, join_index(arrays, index)))
SCATTER = Primitive("scatter", _scatter)  # a copy of x, with `values` at the index
# Zeros of `shape`, plus `values` at the index.
SCATTER_ADD = Primitive("scatter_add", _scatter_add, WIDENED)
# For each element that the index has `selected` from an array of `shape`, whether a write to it is the one that stays.
IS_LAST_WRITE = Primitive("is_last_write", _is_last_write)
POSITIONS = Primitive("positions", _positions)  # where each element comes in row-major order


def getitem(x: Tensor, index: Any) -> Tensor:
    """`x[index]`: a view if the index has no arrays, and otherwise a copy."""
    arrays, index = split_index(x, index)
    return GATHER(x, *arrays, index) if arrays else SLICE(x, index)


def _take(xp: Any, x: Any, indices: Any, *, axis: int) -> Any:
    return x.take(indices, axis) if xp is np else _read(xp, x, along(axis, indices))


def _take_along_axis(xp: Any, x: Any, indices: Any, *, axis: int) -> Any:
    return xp.take_along_axis(x, xp.astype(indices, xp.int64, copy=False), axis=axis)


def _add_along_axis(xp: Any, values: Any, indices: Any, *, axis: int, shape: tuple[int, ...]) -> Any:
    arrays = [
        xp.reshape(xp.arange(extent, device=device_of(values)), (extent,) + (1,) * (len(shape) - 1 - other))
        for other, extent in enumerate(shape)
    ]
    arrays[axis] = indices
    return _scatter_add(xp, values, *arrays, index=(ARRAY,) * len(shape), shape=shape)


TAKE = Primitive("take", _take)
TAKE_ALONG_AXIS = Primitive("take_along_axis", _take_along_axis)
# Its transpose: zeros of `shape`, plus `values` at the indices.
ADD_ALONG_AXIS = Primitive("add_along_axis", _add_along_axis, WIDENED)


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, which only a vector may leave out."""
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"take needs an axis for an array of shape {x.shape}")
    return TAKE(x, integer_array(x, indices), normalize_axis_index(axis or 0, x.ndim))


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Tensor:
    """For each line of `x` along `axis`, its elements at the matching line of `indices`."""
    x = as_tensor(x)
    return TAKE_ALONG_AXIS(x, integer_array(x, indices), normalize_axis_index(axis, x.ndim))
