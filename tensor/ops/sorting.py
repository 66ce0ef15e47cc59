# cython: annotation_typing=False
"""Sorting, and the set functions that are built on it. NaN sorts as the largest value, and each NaN is unique."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.backends import device_of
from tensor.engine.dispatch import Primitive, as_tensor, as_values
from tensor.engine.promotion import INT64, is_complex
from tensor.ops.elementwise import imag, real
from tensor.ops.filling import FULL_LIKE
from tensor.ops.indexing import ARRAY, SCATTER
from tensor.ops.operands import along, ordered
from tensor.ops.searching import NONZERO, TAKE
from tensor.ops.shapes import CONCAT, RESHAPE
from tensor.ops.statistics import CUMULATIVE_SUM

_REVERSED = slice(None, None, -1)
_WORTH_A_SEARCH = 512  # elements


def _sort(xp: Any, x: Any, *, axis: int, descending: bool, stable: bool) -> Any:
    return xp.sort(x, axis=axis, descending=descending, stable=stable)


def _argsort(xp: Any, x: Any, *, axis: int, descending: bool, stable: bool) -> Any:
    return xp.astype(xp.argsort(x, axis=axis, descending=descending, stable=stable), xp.int64, copy=False)


def _might_need_stability(x: np.ndarray) -> bool:
    """The only equal numbers that differ are the two zeros. Without those, a sort ten times as quick will do."""
    return x.size < _WORTH_A_SEARCH or (x.dtype.kind == "f" and np.signbit(x[x == 0]).any())


def _sort_on_host(x: np.ndarray, *, axis: int, descending: bool, stable: bool) -> np.ndarray:
    # NumPy sorts upwards only. Reversed before and after, equal elements keep their order.
    result = (x[along(axis, _REVERSED)] if descending else x).copy()
    is_bytes = x.itemsize == 1  # their stable sort is a radix sort, and the quicker one
    result.sort(axis, stable=is_bytes or (stable and _might_need_stability(x)))
    return result[along(axis, _REVERSED)] if descending else result


def _is_shuffled(lines: np.ndarray) -> bool:
    """Whether NumPy's stable sort would be slow: it is quick on short lines, narrow integers and ordered runs."""
    if lines.size < _WORTH_A_SEARCH or lines.shape[-1] < 32 or lines.itemsize < 4 or lines.shape[-1] >= 2**31:
        return False
    return lines.size < 8 * int(np.count_nonzero(lines[..., 1:] < lines[..., :-1])) < 7 * lines.size


def _stable_order(x: np.ndarray, axis: int) -> np.ndarray:
    """NumPy's unstable sorts are vectorised, so it pays to use them and then put the indices of ties in order."""
    lines = x.swapaxes(axis, -1)
    if not _is_shuffled(lines):
        return x.argsort(axis, stable=True)
    order, in_order = lines.argsort(), np.sort(lines)
    rises = (in_order[..., 1:] != in_order[..., :-1]) & (in_order[..., :-1] == in_order[..., :-1])  # NaNs tie
    if not rises.all():
        order[..., 1:] |= rises.cumsum(-1) << 32
        order.sort()
        order &= 2**32 - 1
    return order.swapaxes(axis, -1)


def _argsort_on_host(x: np.ndarray, *, axis: int, descending: bool, stable: bool) -> np.ndarray:
    order_of = _stable_order if stable else np.ndarray.argsort
    if not descending:
        return order_of(x, axis)
    backwards = along(axis, _REVERSED)
    return x.shape[axis] - 1 - order_of(x[backwards], axis)[backwards]


def _group_starts(xp: Any, grouped: Any) -> tuple[Any, Any]:
    """Which elements of a vector differ from the one before, as a mask and as indices."""
    first = xp.ones((min(grouped.shape[0], 1),), dtype=xp.bool, device=device_of(grouped))
    is_start = xp.concat([first, grouped[1:] != grouped[:-1]])
    return is_start, NONZERO.kernel(xp, is_start)[0]


def _group_starts_on_host(grouped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_start = np.empty(grouped.size, bool)
    is_start[:1] = True
    np.not_equal(grouped[1:], grouped[:-1], is_start[1:])
    return is_start, is_start.nonzero()[0]


GROUP_STARTS = Primitive("group_starts", _group_starts, on_host=_group_starts_on_host)
SORT = Primitive("sort", _sort, on_host=_sort_on_host, widen=True)
ARGSORT = Primitive("argsort", _argsort, on_host=_argsort_on_host, widen=True)
ISIN = Primitive(
    "isin", lambda xp, x1, x2, *, invert: xp.isin(x1, x2, invert=invert), promote="common", values_only=True
)


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along `axis`. Of equal elements, the first gets the gradient of the first place."""
    x = ordered(x)
    return SORT(x, normalize_axis_index(axis, x.ndim), bool(descending), bool(stable))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along `axis`."""
    x = ordered(as_values(x))
    return ARGSORT(x, normalize_axis_index(axis, x.ndim), bool(descending), bool(stable))


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """For each element of `x1`, whether it is among those of `x2`; with `invert`, whether it is not."""
    return ISIN(x1, x2, invert)


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _order_of(flat: Tensor, stable: bool) -> Tensor:
    """The indices that bring equal elements together."""
    if not is_complex(flat.dtype):
        return ARGSORT(flat, 0, False, stable)
    by_imaginary_part = ARGSORT(imag(flat), 0, False, stable)
    return TAKE(by_imaginary_part, ARGSORT(TAKE(real(flat), by_imaginary_part, 0), 0, False, True), 0)


def _grouped(x: Any) -> Tensor:
    flat = RESHAPE(x, (-1,))
    return TAKE(flat, _order_of(flat, True), 0) if is_complex(flat.dtype) else SORT(flat, 0, False, False)


def _group_sizes(starts: Tensor, total: int) -> Tensor:
    edges = CONCAT(starts, FULL_LIKE(starts, (1,), total, INT64), 0)
    return edges[1:] - edges[:-1]


def _groups(x: Tensor, stable: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct values, an index of each, each element's value as an index, and where the sorted groups start."""
    flat = RESHAPE(x, (-1,))
    order = _order_of(flat, stable)
    is_start, starts = GROUP_STARTS(TAKE(flat, order, 0))
    indices = TAKE(order, starts, 0)
    inverse = SCATTER(order, CUMULATIVE_SUM(is_start, 0) - 1, order, (ARRAY,))
    return TAKE(flat, indices, 0), indices, RESHAPE(inverse, x.shape), starts


def unique_values(x: Any, /) -> Tensor:
    """The distinct values of `x`, sorted. The gradient of each goes to its first occurrence."""
    grouped = _grouped(x)
    return TAKE(grouped, GROUP_STARTS(grouped)[1], 0)


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    grouped = _grouped(x)
    starts = GROUP_STARTS(grouped)[1]
    return UniqueCountsResult(TAKE(grouped, starts, 0), _group_sizes(starts, grouped.size))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """`unique_values`, and for each element of `x` the index of its value."""
    x = as_tensor(x)
    values, _, inverse, _ = _groups(x, stable=x._key is not None)  # only a gradient can tell equal elements apart
    return UniqueInverseResult(values, inverse)


def unique_all(x: Any, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs in the flattened array, the inverse indices, and the counts."""
    x = as_tensor(x)
    values, indices, inverse, starts = _groups(x, stable=True)
    return UniqueAllResult(values, indices, inverse, _group_sizes(starts, x.size))
