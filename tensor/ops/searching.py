"""Finding elements, and taking them by their indices."""

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.backends import device_of, library_of
from tensor.engine.dispatch import Primitive, as_tensor, as_values
from tensor.fastpaths.lanes import AddAlongAxis, TakeAlongAxis
from tensor.ops.indexing import ARRAY, GATHER, SCATTER_ADD
from tensor.ops.operands import along, integer_array, ordered
from tensor.ops.reductions import Axis


def _position_of_extreme(name: str) -> Primitive:
    def kernel(xp: Any, x: Any, *, axis: int | None, keepdims: bool) -> Any:
        return getattr(xp, name)(xp.astype(x, xp.uint8) if x.dtype == xp.bool else x, axis=axis, keepdims=keepdims)

    return Primitive(name, kernel, on_host=getattr(np.ndarray, name), widen=True)


def _truth_reduction(name: str, on_host: Any) -> Primitive:
    def kernel(xp: Any, x: Any, *, axis: tuple[int, ...] | None, keepdims: bool) -> Any:
        return getattr(xp, name)(x, axis=axis, keepdims=keepdims)

    return Primitive(name, kernel, on_host=on_host, widen=True)


def _nonzero(xp: Any, x: Any) -> Any:
    if library_of(xp) == "jax":
        raise TypeError(
            "under autodiff.jit no shape can depend on values, as that of nonzero or a unique function does; "
            "use tensor.where with a mask, or call it outside the jitted function"
        )
    return xp.nonzero(x)


def _take(xp: Any, x: Any, indices: Any, *, axis: int) -> Any:
    return GATHER.kernel(xp, x, indices, index=along(axis, ARRAY))


def _take_along_axis(xp: Any, x: Any, indices: Any, *, axis: int) -> Any:
    return xp.take_along_axis(x, xp.astype(indices, xp.int64, copy=False), axis=axis)


def _add_along_axis(xp: Any, values: Any, indices: Any, *, axis: int, shape: tuple[int, ...]) -> Any:
    arrays = [
        xp.reshape(xp.arange(extent, device=device_of(values)), (extent,) + (1,) * (len(shape) - 1 - other))
        for other, extent in enumerate(shape)
    ]
    arrays[axis] = indices
    return SCATTER_ADD.kernel(xp, values, *arrays, index=(ARRAY,) * len(shape), shape=shape)


ARGMAX = _position_of_extreme("argmax")
ARGMIN = _position_of_extreme("argmin")
ALL = _truth_reduction("all", np.logical_and.reduce)
ANY = _truth_reduction("any", np.logical_or.reduce)
COUNT_NONZERO = _truth_reduction("count_nonzero", np.count_nonzero)
NONZERO = Primitive("nonzero", _nonzero, on_host=np.ndarray.nonzero, values_only=True)
SEARCHSORTED = Primitive(
    "searchsorted",
    lambda xp, x1, x2, *, side: xp.astype(xp.searchsorted(x1, x2, side=side), xp.int64),  # JAX gives int32
    on_host=np.ndarray.searchsorted,
    promote="common",
    values_only=True,
)
TAKE = Primitive("take", _take, on_host=np.ndarray.take)
TAKE_ALONG_AXIS = Primitive("take_along_axis", _take_along_axis, on_host=np.take_along_axis, shortcut=TakeAlongAxis())
# Its transpose: zeros of `shape`, plus `values` at the indices.
ADD_ALONG_AXIS = Primitive("add_along_axis", _add_along_axis, shortcut=AddAlongAxis(), widen=True)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element along `axis`, or in the flattened array."""
    return ARGMAX(ordered(as_values(x)), axis, keepdims)


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element along `axis`, or in the flattened array."""
    return ARGMIN(ordered(as_values(x)), axis, keepdims)


def _reduce_truth(primitive: Primitive, x: Any, axis: Axis, keepdims: bool) -> Tensor:
    x = as_values(x)
    return primitive(x, None if axis is None else as_axes(axis, x.ndim), keepdims)


def all(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Whether every element along `axis` is other than zero."""
    return _reduce_truth(ALL, x, axis, keepdims)


def any(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis` is other than zero."""
    return _reduce_truth(ANY, x, axis, keepdims)


def count_nonzero(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """How many elements along `axis` are other than zero."""
    return _reduce_truth(COUNT_NONZERO, x, axis, keepdims)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are other than zero, as one array for each axis."""
    return NONZERO(x)


def searchsorted(x1: Any, x2: Any, /, *, side: Literal["left", "right"] = "left", sorter: Any = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`. If `x1` is not sorted, `sorter` holds its `argsort`."""
    x1 = ordered(as_values(x1))
    if x1.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not an array of shape {x1.shape}")
    return SEARCHSORTED(x1 if sorter is None else take(x1, sorter), x2, side)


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
