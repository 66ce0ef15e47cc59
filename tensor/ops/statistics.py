"""Running sums and products, differences, and the spread about the mean."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.core.dtypes import as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.dispatch import Primitive, as_operand, as_tensor
from tensor.engine.promotion import BOOL, is_complex
from tensor.fastpaths.lanes import Running
from tensor.ops.casting import astype
from tensor.ops.data_types import result_type
from tensor.ops.elementwise import POWER, imag, real, square
from tensor.ops.filling import FULL_LIKE, full
from tensor.ops.indexing import SLICE
from tensor.ops.operands import along, cast, in_working_precision, rounded_like
from tensor.ops.reductions import SUM, Axis, reduced_count
from tensor.ops.shapes import CONCAT


def _running(name: str, ufunc: np.ufunc) -> Primitive:
    def kernel(xp: Any, x: Any, *, axis: int) -> Any:
        return getattr(xp, name)(x, axis=axis, dtype=xp.sum(x[:0]).dtype)  # JAX would not widen integers

    return Primitive(name, kernel, on_host=ufunc.accumulate, shortcut=Running(ufunc is np.multiply), widen=True)


CUMULATIVE_SUM = _running("cumulative_sum", np.add)
CUMULATIVE_PROD = _running("cumulative_prod", np.multiply)
# `x ** exponent` for x >= 0, as a step of a norm: where the slope at zero would be infinite, it counts as zero.
NORM_POWER = Primitive("norm_power", lambda xp, x, *, exponent: x**exponent, shortcut=POWER)


def _accumulate(primitive: Primitive, x: Any, axis: int | None, dtype: Any, initial: int | None) -> Tensor:
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise ValueError(f"{primitive.name} needs an axis for an array of shape {x.shape}")
    axis = normalize_axis_index(axis or 0, x.ndim)
    result = (
        primitive(x, axis) if dtype is None else cast(primitive(astype(x, dtype, copy=False), axis), as_dtype(dtype))
    )
    if initial is None:
        return result
    return CONCAT(FULL_LIKE(result, _with_extent(x.shape, axis, 1), initial, result.dtype), result, axis)


def _with_extent(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The running sum along `axis`, which starts with a zero if `include_initial` is true."""
    return _accumulate(CUMULATIVE_SUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The running product along `axis`, which starts with a one if `include_initial` is true."""
    return _accumulate(CUMULATIVE_PROD, x, axis, dtype, 1 if include_initial else None)


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Tensor:
    """Each element less the one before it along `axis`, taken `n` times, after `prepend` and `append` are joined on."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    if operator.index(n) < 0:
        raise ValueError(f"diff cannot be taken {n} times")
    if prepend is not None or append is not None:
        x = CONCAT(*_edge(prepend, x, axis), x, *_edge(append, x, axis), axis)
    later, earlier = along(axis, slice(1, None)), along(axis, slice(None, -1))
    for _ in range(min(n, x.shape[axis])):
        x = SLICE(x, later) != SLICE(x, earlier) if x.dtype is BOOL else SLICE(x, later) - SLICE(x, earlier)
    return x if n else astype(x, x.dtype)


def _edge(values: Any, x: Tensor, axis: int) -> list[Tensor]:
    if values is None:
        return []
    values = as_operand(values)
    if isinstance(values, Tensor) and values.ndim:
        return [values]
    return [full(_with_extent(x.shape, axis, 1), values, dtype=result_type(x, values), device=x.device)]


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
