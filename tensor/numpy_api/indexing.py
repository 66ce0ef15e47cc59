"""Selecting, sorting and padding, and the diagonals and triangles of matrices."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.core.dtypes import DType, as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY
from tensor.engine.promotion import BOOL
from tensor.numpy_api.operands import (
    array,
    beside,
    common_dtype,
    constant,
    filled,
    flat,
    in_dtype,
    operand,
    python_type,
    values,
)
from tensor.numpy_api.table import Fixed, Function, implements
from tensor.ops import creation, elementwise, linalg, padding, searching, sets, sorting
from tensor.ops import indexing as ops
from tensor.ops.data_types import astype
from tensor.ops.manipulation import broadcast_arrays, broadcast_to, concat, moveaxis, stack
from tensor.ops.writes import copy_as_view


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return searching.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("where needs both `x` and `y`, or neither")
    operands = [operand(choice) for choice in choices]
    dtype = common_dtype(operands)
    return searching.where(condition, *[in_dtype(x, dtype) if type(x) is Tensor else x for x in operands])


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    conditions, choices = [*map(array, condlist)], [*map(operand, (*choicelist, default))]
    if not conditions or len(conditions) != len(choices) - 1:
        raise ValueError("select needs at least one condition, and as many choices as conditions")
    if any(condition.dtype is not BOOL for condition in conditions):
        raise TypeError("each condition must be an array of bools")
    dtype = common_dtype(choices)
    *options, result = [filled(conditions[0], choice, dtype) for choice in choices]
    for condition, option in zip(conditions[::-1], options[::-1], strict=True):
        result = searching.where(condition, option, result)
    return result


@functools.lru_cache(maxsize=1024)
def _clipped_dtype(*kinds: Any) -> DType:
    """For dtypes, the types of Python's numbers, and None. NumPy has no loop for some dtypes, and widens those."""
    samples = [np.zeros(1, kind.dtype) if type(kind) is DType else kind and kind() for kind in kinds]
    return as_dtype(np.clip(*samples).dtype)


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Fixed = None, *, min: Any = None, max: Any = None
) -> Tensor:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("give the bounds as `min` and `max` or as `a_min` and `a_max`, and not as both")
    x = array(a)
    bounds = [a_min if min is None else min, a_max if max is None else max]
    bounds = [None if bound is None else operand(bound) for bound in bounds]
    dtype = _clipped_dtype(x.dtype, *[None if b is None else python_type(b) or b.dtype for b in bounds])
    return elementwise.clip(in_dtype(x, dtype), *bounds)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, out: Fixed = None, mode: str = "raise") -> Tensor:
    x = flat(a) if axis is None else array(a)
    axis, places = normalize_axis_index(axis or 0, x.ndim), beside(x, indices)
    if places.dtype is BOOL or not places.size:
        places = astype(places, "int64")
    if mode == "wrap":
        places = astype(places, "int64") % x.shape[axis]
    elif mode == "clip":
        places = elementwise.clip(places, 0, x.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return ops.take(x, places, axis=axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    return ops.take_along_axis(flat(arr) if axis is None else arr, indices, axis=axis or 0)


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    _require_tensor(arr)
    index = [beside(arr, places.copy()) for places in np.indices(arr.shape, sparse=True)]
    index[normalize_axis_index(axis, arr.ndim)] = beside(arr, indices)
    if index[axis].ndim != arr.ndim:
        raise ValueError(f"the indices need {arr.ndim} dimensions, as the array has, not {index[axis].ndim}")
    arr[tuple(index)] = values


@implements(np.choose)
def choose(a: Any, choices: Any, out: Fixed = None, mode: Fixed = "raise") -> Tensor:
    options = [operand(choice) for choice in choices]
    dtype, numbers = common_dtype(options), astype(array(a), "int64")
    numbers, *options = broadcast_arrays(numbers, *[filled(numbers, option, dtype) for option in options])
    numbers = searching.where(numbers < 0, len(options), numbers)  # out of range, where an index would wrap round
    return ops.take_along_axis(stack(options), numbers[None], axis=0)[0]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None, out: Fixed = None) -> Tensor:
    (places,) = np.nonzero(values(condition))
    return take(a, places, axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Tensor:
    return take(arr, np.flatnonzero(values(condition)))


def _positions(x: Tensor) -> np.ndarray:
    """Where each element is in `flat(x)`. NumPy's own function can rearrange these, for `take` to follow."""
    return np.arange(x.size).reshape(x.shape)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    x = flat(arr) if axis is None else array(arr)
    kept = np.delete(np.arange(x.shape[normalize_axis_index(axis or 0, x.ndim)]), constant(obj, "obj"))
    return take(x, kept, axis or 0)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    x = array(arr)
    new = in_dtype(beside(x, values), x.dtype)
    places = np.insert(_positions(x), constant(obj, "obj"), _positions(new) + x.size, axis)
    return take(concat([x, new], axis=None), places)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Tensor:
    x = array(a)
    return take(x, np.resize(_positions(x), new_shape)) if x.size else creation.zeros(new_shape, dtype=x.dtype)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: Fixed = False
) -> Tensor:
    x = array(x)
    places = beside(x, np.lib.stride_tricks.sliding_window_view(_positions(x), window_shape, axis).copy())
    return copy_as_view(x, functools.partial(take, indices=places))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, reflect_type: Fixed = "even", **keywords: Any) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise TypeError(f"with a Tensor, `mode` can be constant, edge, reflect, symmetric or wrap, and not {mode!r}")
    if keywords and mode != "constant":
        raise ValueError(f"the mode {mode!r} does not take {', '.join(keywords)}")
    return padding.pad(array, constant(pad_width, "pad_width"), mode, **keywords)


def _is_stable(kind: str | None, stable: bool | None) -> bool:
    np.sort(np.empty(0), kind=kind, stable=stable)  # type: ignore[arg-type]  # for its errors
    return bool(stable) or kind in ("stable", "mergesort")


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: str | None = None, order: Fixed = None, *, stable: Any = None) -> Tensor:
    return sorting.sort(flat(a) if axis is None else a, axis=axis or 0, stable=_is_stable(kind, stable))


@implements(np.argsort)
def argsort(
    a: Any, axis: int | None = -1, kind: str | None = None, order: Fixed = None, *, stable: Any = None
) -> Tensor:
    return sorting.argsort(flat(a) if axis is None else a, axis=axis or 0, stable=_is_stable(kind, stable))


@implements(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1, kind: Fixed = "introselect", order: Fixed = None) -> Tensor:
    known = values(a)
    ranks = np.partition(known, values(kth), axis).argsort(axis).argsort(axis)  # argpartition may give another order
    return take_along_axis(sort(a, axis), beside(a, ranks), axis)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **keywords: Any,
) -> Any:
    _, firsts, *others = np.unique(values(ar), True, return_inverse, return_counts, axis, **keywords)  # type: ignore[call-overload]
    extras = [beside(ar, extra) for extra in ([firsts] if return_index else []) + others]
    return (take(ar, firsts, axis), *extras) if extras else take(ar, firsts, axis)


implements(np.unique_values)(sets.unique_values)
implements(np.unique_counts)(sets.unique_counts)
implements(np.unique_inverse)(sets.unique_inverse)
implements(np.unique_all)(sets.unique_all)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return linalg.diagonal(moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Tensor:
    x = flat(v)
    places = np.arange(x.size)
    matrix = creation.zeros((x.size + abs(k),) * 2, dtype=x.dtype, device=x.device)
    return ops.SCATTER(matrix, x, beside(x, places + max(-k, 0)), beside(x, places + max(k, 0)), (ARRAY, ARRAY))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Tensor:
    x = array(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not an array of shape {x.shape}")
    return diagflat(x, k) if x.ndim == 1 else linalg.diagonal(x, offset=k)


def _triangle(keep: Function) -> Function:
    def triangle(m: Any, k: int = 0) -> Tensor:
        x = array(m)
        return keep(broadcast_to(x, x.shape * 2) if x.ndim == 1 else x, k=k)

    return triangle


implements(np.tril)(_triangle(creation.tril))
implements(np.triu)(_triangle(creation.triu))


def _require_tensor(target: Any) -> None:
    if type(target) is not Tensor:
        raise TypeError("an ndarray cannot carry this Tensor's gradient or trace; make the array with tensor.asarray")


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    _require_tensor(dst)
    source = operand(src)
    np.copyto(np.empty(0, dst.dtype), np.empty(0, source.dtype) if type(source) is Tensor else source, casting)
    source = filled(dst, source, dst.dtype)
    dst[...] = source if where is True else searching.where(where, source, dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Fixed = False) -> None:
    _require_tensor(a)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"an array of shape {a.shape} has no main diagonal")
    a[(beside(a, np.arange(min(a.shape))),) * a.ndim] = resize(beside(a, val), min(a.shape))
