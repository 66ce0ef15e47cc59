"""The sorting chapter. NaN sorts as the largest value."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive, as_values
from tensor.engine.operand_rules import WIDENED
from tensor.ops.operands import REVERSED, WHOLE, along, ordered

__all__ = ["argsort", "sort"]


def _sort(xp: Any, x: Any, *, axis: int, descending: bool, stable: bool) -> Any:
    if xp is not np:
        return xp.sort(x, axis=axis, descending=descending, stable=stable)
    # NumPy sorts upwards only. Reversed before and after, equal elements keep their order.
    direction = along(axis, REVERSED if descending else WHOLE)
    result = x[direction].copy()
    result.sort(axis, stable=stable)
    return result[direction] if descending else result


def descending_order(ascending_order: Callable[[np.ndarray], np.ndarray], x: np.ndarray, axis: int) -> np.ndarray:
    """The indices that sort an ndarray downwards, with equal elements in their order."""
    backwards = along(axis, REVERSED)
    return x.shape[axis] - 1 - ascending_order(x[backwards])[backwards]


def _argsort(xp: Any, x: Any, *, axis: int, descending: bool, stable: bool) -> Any:
    if xp is not np:
        return xp.astype(xp.argsort(x, axis=axis, descending=descending, stable=stable), xp.int64, copy=False)
    order_of = functools.partial(np.argsort, axis=axis, stable=stable)
    return descending_order(order_of, x, axis) if descending else order_of(x)


SORT = Primitive("sort", _sort, WIDENED)
ARGSORT = Primitive("argsort", _argsort, WIDENED)


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along `axis`. Of equal elements, the first gets the gradient of the first place."""
    x = ordered(x)
    return SORT(x, normalize_axis_index(axis, x.ndim), bool(descending), bool(stable))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along `axis`."""
    x = ordered(as_values(x))
    return ARGSORT(x, normalize_axis_index(axis, x.ndim), bool(descending), bool(stable))
