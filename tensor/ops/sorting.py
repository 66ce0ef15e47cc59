"""The sorting chapter. NaN sorts as the largest value."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive, as_values
from tensor.ops.operands import REVERSED, along, ordered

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
    result = (x[along(axis, REVERSED)] if descending else x).copy()
    is_bytes = x.itemsize == 1  # their stable sort is a radix sort, and the quicker one
    result.sort(axis, stable=is_bytes or (stable and _might_need_stability(x)))
    return result[along(axis, REVERSED)] if descending else result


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
    backwards = along(axis, REVERSED)
    return x.shape[axis] - 1 - order_of(x[backwards], axis)[backwards]


SORT = Primitive("sort", _sort, on_host=_sort_on_host, widen=True)
ARGSORT = Primitive("argsort", _argsort, on_host=_argsort_on_host, widen=True)


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along `axis`. Of equal elements, the first gets the gradient of the first place."""
    x = ordered(x)
    return SORT(x, normalize_axis_index(axis, x.ndim), bool(descending), bool(stable))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along `axis`."""
    x = ordered(as_values(x))
    return ARGSORT(x, normalize_axis_index(axis, x.ndim), bool(descending), bool(stable))
