"""The statistical chapter. Its primitives take axes that `as_axes` has normalised."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tensor.core.dtypes import as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, reduced_count
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import FLOATING, WIDENED
from tensor.engine.promotion import is_complex
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import astype
from tensor.ops.elementwise import imag, real, square
from tensor.ops.manipulation import CONCAT
from tensor.ops.operands import (
    LONG_SUM,
    Axis,
    cast,
    double_precision,
    in_working_precision,
    is_single_precision,
    rounded_like,
    with_extent,
)

__all__ = ["cumulative_prod", "cumulative_sum", "max", "mean", "min", "prod", "std", "sum", "var"]


def _sum(xp: Any, x: Any, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    if is_single_precision(xp, x):  # NumPy sums pairwise only along single rows
        return x.sum(axis, double_precision(x), keepdims=keepdims).astype(x.dtype)
    return xp.sum(x, axis=axis, keepdims=keepdims)


def _cumulative_sum(xp: Any, x: Any, *, axis: int) -> Any:
    if is_single_precision(xp, x) and x.shape[axis] > LONG_SUM:
        return x.cumsum(axis, double_precision(x)).astype(x.dtype)
    return xp.cumulative_sum(x, axis=axis, dtype=xp.sum(x[:0]).dtype)  # JAX would not widen integers


def _cumulative_prod(xp: Any, x: Any, *, axis: int) -> Any:
    return xp.cumulative_prod(x, axis=axis, dtype=xp.sum(x[:0]).dtype)


def _mean(x: Tensor, *, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return SUM(x, axis, keepdims) / reduced_count(x.shape, axis)


SUM = Primitive("sum", _sum, WIDENED)
PROD = Primitive("prod", lambda xp, x, *, axis, keepdims: xp.prod(x, axis=axis, keepdims=keepdims), WIDENED)
MAX = Primitive("max", lambda xp, x, *, axis, keepdims: xp.max(x, axis=axis, keepdims=keepdims), WIDENED)
MIN = Primitive("min", lambda xp, x, *, axis, keepdims: xp.min(x, axis=axis, keepdims=keepdims), WIDENED)
MEAN = Primitive("mean", _mean, FLOATING)
CUMULATIVE_SUM = Primitive("cumulative_sum", _cumulative_sum, WIDENED)
CUMULATIVE_PROD = Primitive("cumulative_prod", _cumulative_prod, WIDENED)
# `x ** exponent` for x >= 0, as a step of a norm: where the slope at zero would be infinite, it counts as zero.
NORM_POWER = Primitive("norm_power", lambda xp, x, *, exponent: x**exponent)


def _accumulate(primitive: Primitive, x: Tensor, axis: Axis, dtype: Any, keepdims: bool) -> Tensor:
    dtype = as_dtype(dtype)
    return astype(primitive(astype(x, dtype, copy=False), as_axes(axis, x.ndim), keepdims), dtype, copy=False)


def sum(x: Any, /, *, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`. Integers and bools add up in 64 bits, unless `dtype` says otherwise."""
    x = as_tensor(x)
    return SUM(x, as_axes(axis, x.ndim), keepdims) if dtype is None else _accumulate(SUM, x, axis, dtype, keepdims)


def prod(x: Any, /, *, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`. Integers and bools multiply in 64 bits, unless `dtype` says otherwise."""
    x = as_tensor(x)
    return PROD(x, as_axes(axis, x.ndim), keepdims) if dtype is None else _accumulate(PROD, x, axis, dtype, keepdims)


def max(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`. Tied elements share its gradient equally."""
    x = as_tensor(x)
    return MAX(x, as_axes(axis, x.ndim), keepdims)


def min(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`. Tied elements share its gradient equally."""
    x = as_tensor(x)
    return MIN(x, as_axes(axis, x.ndim), keepdims)


def mean(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean along `axis`."""
    x = as_tensor(x)
    return MEAN(x, as_axes(axis, x.ndim), keepdims)


def _cumulative(primitive: Primitive, x: Any, axis: int | None, dtype: Any, initial: int | None) -> Tensor:
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"{primitive.name} needs an axis for an array of shape {x.shape}")
    axis = normalize_axis_index(axis or 0, x.ndim)
    result = (
        primitive(x, axis) if dtype is None else cast(primitive(astype(x, dtype, copy=False), axis), as_dtype(dtype))
    )
    if initial is None:
        return result
    return CONCAT(FULL_LIKE(result, with_extent(x.shape, axis, 1), initial, result.dtype), result, axis)


def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The running sum along `axis`, which starts with a zero if `include_initial` is true."""
    return _cumulative(CUMULATIVE_SUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The running product along `axis`, which starts with a one if `include_initial` is true."""
    return _cumulative(CUMULATIVE_PROD, x, axis, dtype, 1 if include_initial else None)


def squared_magnitude(x: Tensor) -> Tensor:
    """`abs(x) ** 2`, with no kink at zero for a second derivative to find."""
    return square(real(x)) + square(imag(x)) if is_complex(x.dtype) else square(x)


def _variance(x: Tensor, axis: Axis, correction: float, keepdims: bool) -> Tensor:
    x = in_working_precision(x)
    axes = as_axes(axis, x.ndim)
    count = reduced_count(x.shape, axes)
    degrees_of_freedom = count - correction
    squares = SUM(squared_magnitude(x - SUM(x, axes, True) / count), axes, keepdims)
    return squares / (degrees_of_freedom if degrees_of_freedom > 0 else math.nan)


def var(x: Any, /, *, axis: Axis = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance along `axis`. The sum of squares is divided by the count less `correction`."""
    x = as_tensor(x)
    return rounded_like(_variance(x, axis, correction, keepdims), x)


def std(x: Any, /, *, axis: Axis = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The square root of `var`. Where all elements are equal, its gradient is zero."""
    x = as_tensor(x)
    return rounded_like(NORM_POWER(_variance(x, axis, correction, keepdims), 0.5), x)
