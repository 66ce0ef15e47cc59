"""Rearranging, joining and splitting. A result is a view wherever NumPy's is."""

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, as_shape
from tensor.engine.storage import is_traced
from tensor.numpy_api.operands import array, constant, flat, in_dtype, promoted
from tensor.numpy_api.table import Fixed, Function, implements
from tensor.ops import manipulation as ops
from tensor.ops.creation import meshgrid as grids_of
from tensor.ops.data_types import astype
from tensor.ops.operands import along


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    if order in ("C", None):
        return ops.reshape(array(a), shape, copy=copy)
    if order != "F":
        raise TypeError(f"with a Tensor, `order` can only be 'C' or 'F', not {order!r}")
    return transpose(ops.reshape(transpose(a), as_shape(shape)[::-1], copy=copy))


@implements(np.ravel)
def ravel(a: Any, order: str | None = "C") -> Tensor:
    result = reshape(a, -1, order)
    return result if result.strides == (1,) or result.size < 2 else astype(result, result.dtype)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Tensor:
    x = array(a)
    # A traced copy is row-major anyway, and a write to a view of one would take the whole array's time.
    if order == "K" or (order in ("C", "F") and x.ndim < 2) or (order == "C" and is_traced(x)):
        return astype(x, x.dtype)
    return reshape(reshape(x, -1, order, copy=True), x.shape, order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tensor:
    x = array(a)
    return ops.PERMUTE_DIMS(x, as_axes(None, x.ndim)[::-1] if axes is None else as_axes(as_shape(axes), x.ndim))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    x = array(a)
    axes = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return ops.permute_dims(x, axes)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    return ops.moveaxis(a, source, destination)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    ndim = array(a).ndim
    axis, start = normalize_axis_index(axis, ndim), normalize_axis_index(start + ndim * (start < 0), ndim + 1)
    return ops.moveaxis(a, axis, start - (axis < start))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tensor:
    x = array(a)
    return ops.squeeze(x, axis) if axis is not None else ops.reshape(x, [n for n in x.shape if n != 1])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tensor:
    return ops.expand_dims(array(a), axis)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tensor:
    return ops.broadcast_to(array, shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tensor, ...]:
    return ops.broadcast_arrays(*map(array, args))


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> tuple[Tensor, ...]:
    if not sparse:
        return grids_of(*map(flat, xi), indexing=indexing)
    models = np.meshgrid(*[np.empty(array(x).size, bool) for x in xi], sparse=True, indexing=indexing)
    return tuple([ops.reshape(array(x), model.shape, copy=copy or None) for x, model in zip(xi, models, strict=True)])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tensor:
    return ops.flip(m, axis=axis)


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    first, second = axes
    turned = flip(flip(m, axes), axes)  # a view, and a check of the axes
    for _ in range(operator.index(k) % 4):
        turned = swapaxes(flip(turned, second), first, second)
    return turned


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    if axis is not None and len(as_shape(axis)) == 1:
        shift = sum(as_shape(shift))
    return ops.roll(a, shift, axis=axis)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x = array(a)
    return ops.repeat(x if x.ndim else flat(x), repeats, axis=axis)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    return ops.tile(array(A), reps)


def _at_least(value: Any, ndim: int) -> Tensor:
    x = array(value)
    if x.ndim >= ndim:
        return x
    if ndim == 3:
        return _at_least(x, 2)[..., None]
    return ops.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def _each_at_least(ndim: int) -> Function:
    def at_least(*arys: Any) -> Any:
        results = tuple([_at_least(value, ndim) for value in arys])
        return results[0] if len(results) == 1 else results

    return at_least


implements(np.atleast_1d)(_each_at_least(1))
implements(np.atleast_2d)(_each_at_least(2))
implements(np.atleast_3d)(_each_at_least(3))


def _joinable(arrays: Any, dtype: Any, casting: Any) -> list[Tensor]:
    if dtype is None and casting == "same_kind":
        return promoted(arrays)
    parts = [array(value) for value in arrays]
    dtype = np.concatenate([np.empty(0, x.dtype) for x in parts], dtype=dtype, casting=casting).dtype
    return [in_dtype(x, dtype) for x in parts]


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Fixed = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    return ops.concat(_joinable(arrays, dtype, casting), axis=axis)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Fixed = None, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return ops.stack(_joinable(arrays, dtype, casting), axis=axis)


@implements(np.hstack)
def hstack(tup: Any, **keywords: Any) -> Tensor:
    parts = [_at_least(value, 1) for value in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, None, **keywords)


@implements(np.vstack)
def vstack(tup: Any, **keywords: Any) -> Tensor:
    return concatenate([_at_least(value, 2) for value in tup], 0, None, **keywords)


@implements(np.dstack)
def dstack(tup: Any) -> Tensor:
    return concatenate([_at_least(value, 3) for value in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    return concatenate([x if x.ndim > 1 else flat(x)[:, None] for x in map(array, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Tensor:
    def measure(item: Any) -> tuple[int, int]:
        """How deep the lists nest, and the most dimensions of an array in them."""
        if type(item) is tuple:
            raise TypeError("only lists arrange blocks, and tuples do not")
        if type(item) is not list:
            return 0, array(item).ndim
        depths, ndims = zip(*map(measure, item), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("the lists of blocks must all nest equally deep")
        return depths[0] + 1, max(ndims)

    def join(item: Any, depth: int) -> Tensor:
        if depth:
            return concatenate([join(part, depth - 1) for part in item], -depth)
        x = array(item)
        return ops.reshape(x, (1,) * (ndim - x.ndim) + x.shape)

    depth, most_dimensions = measure(arrays)
    ndim = max(depth, most_dimensions)
    return join(arrays, depth) if depth else copy(arrays)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return ops.unstack(x, axis=axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, cuts = array(ary), constant(indices_or_sections, "indices_or_sections")
    axis = normalize_axis_index(axis, x.ndim)
    if not np.ndim(cuts):
        if cuts < 1:
            raise ValueError(f"an array cannot be split into {cuts} sections")
        size, longer_count = divmod(x.shape[axis], int(cuts))
        cuts = [number * size + min(number, longer_count) for number in range(1, int(cuts))]
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"axis {axis} of the shape {array(ary).shape} has no {indices_or_sections} equal sections")
    return parts


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    if array(ary).ndim < 2:
        raise ValueError("vsplit needs at least 2 dimensions")
    return split(ary, indices_or_sections, 0)


implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(array(ary).ndim - 1, 1)))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
