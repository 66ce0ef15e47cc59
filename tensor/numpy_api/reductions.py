"""Sums, extremes, moments and quantiles, and their running forms."""

import math
from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, reduced_count
from tensor.engine.promotion import is_floating
from tensor.numpy_api.operands import array, beside, constant, filled, flat, in_dtype, inexact, operand, promoted
from tensor.numpy_api.table import Fixed, Function, implements
from tensor.ops import elementwise, searching, statistical, utility
from tensor.ops.data_types import astype
from tensor.ops.manipulation import RESHAPE, broadcast_to, moveaxis
from tensor.ops.operands import in_working_precision, rounded_like
from tensor.ops.sorting import sort


def _masked(x: Tensor, where: Any, neutral: Any) -> Tensor:
    return x if where is True else searching.where(broadcast_to(beside(x, where), x.shape), x, neutral)


@implements(np.sum)
def total(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Fixed = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    result = statistical.sum(_masked(array(a), where, False), axis=axis, dtype=dtype, keepdims=bool(keepdims))
    return result if initial is None else result + filled(result, operand(initial), result.dtype)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Fixed = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    result = statistical.prod(_masked(array(a), where, True), axis=axis, dtype=dtype, keepdims=bool(keepdims))
    return result if initial is None else result * filled(result, operand(initial), result.dtype)


def _extreme(reduce: Function, combine: Function) -> Function:
    def extreme(
        a: Any, axis: Any = None, out: Fixed = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        x = array(a)
        if initial is None:
            if where is not True:
                raise ValueError("`where` needs `initial`, for a reduction that has no identity")
            return reduce(x, axis=axis, keepdims=bool(keepdims))
        start = filled(x, operand(initial), x.dtype)
        if not x.size:
            return total(x, axis, x.dtype, keepdims=keepdims) + start
        return combine(reduce(_masked(x, where, start), axis=axis, keepdims=bool(keepdims)), start)

    return extreme


amax = implements(np.max, np.amax)(_extreme(statistical.max, elementwise.maximum))
amin = implements(np.min, np.amin)(_extreme(statistical.min, elementwise.minimum))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Fixed = None, keepdims: bool = False) -> Tensor:
    return amax(a, axis, keepdims=keepdims) - amin(a, axis, keepdims=keepdims)


@implements(np.all)
def all_true(a: Any, axis: Any = None, out: Fixed = None, keepdims: bool = False, *, where: Any = True) -> Tensor:
    return utility.all(_masked(array(a), where, True), axis=axis, keepdims=bool(keepdims))


@implements(np.any)
def any_true(a: Any, axis: Any = None, out: Fixed = None, keepdims: bool = False, *, where: Any = True) -> Tensor:
    return utility.any(_masked(array(a), where, False), axis=axis, keepdims=bool(keepdims))


def _count(x: Tensor, axis: Any, keepdims: bool, where: Any) -> Tensor:
    return total(broadcast_to(beside(x, where), x.shape), axis, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Fixed = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    x = in_dtype(array(a), dtype)
    if where is True:
        return in_dtype(statistical.mean(x, axis=axis, keepdims=bool(keepdims)), dtype)
    result = total(in_working_precision(x), axis, keepdims=keepdims, where=where) / _count(x, axis, keepdims, where)
    return in_dtype(rounded_like(result, x), dtype)


def _spread(is_root: bool, no_freedom: float = 0) -> Function:
    """The variance, or its square root. With no degrees of freedom left, the divisor is `no_freedom`."""

    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Fixed = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Fixed = None,
        correction: float | None = None,
    ) -> Tensor:
        if correction is not None and ddof:
            raise ValueError("give `ddof` or `correction`, and not both")
        given, ddof = in_dtype(array(a), dtype), float(ddof if correction is None else correction)
        x = in_working_precision(given)
        deviations = _masked(x - _mean(x, axis, keepdims=True, where=where), where, 0)
        squares = total(statistical.squared_magnitude(deviations), axis, keepdims=keepdims)
        count = reduced_count(x.shape, as_axes(axis, x.ndim))
        if where is True:
            result = squares / max(count - ddof, 0)
        else:
            freedom = astype(_count(x, axis, keepdims, where), squares.dtype) - ddof
            result = squares / searching.where(freedom > 0, freedom, no_freedom)
        if is_root and count > 1:  # one element's is zero everywhere, and has no kink
            result = statistical.NORM_POWER(result, 0.5)
        return in_dtype(rounded_like(result, given), dtype)

    return spread


_mean = mean  # inside `spread`, the name is a parameter's
implements(np.var)(_spread(is_root=False))
implements(np.std)(_spread(is_root=True))


def _skipping_nan(reduce: Function) -> Function:
    def reduce_numbers(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Fixed = None,
        *others: Any,
        where: Any = True,
        mean: Fixed = None,
        **keywords: Any,
    ) -> Tensor:
        x = array(a)
        is_number = ~elementwise.isnan(x) & where
        return reduce(_masked(x, is_number, False), axis, dtype, None, *others, where=is_number, **keywords)

    return reduce_numbers


def _extreme_number(reduce: Function, neutral: float) -> Function:
    def extreme(a: Any, axis: Any = None, out: Fixed = None, keepdims: bool = False) -> Tensor:
        x = array(a)
        if not is_floating(x.dtype):
            return reduce(x, axis, keepdims=keepdims)
        is_number = ~elementwise.isnan(x)
        result = reduce(_masked(x, is_number, neutral), axis, keepdims=keepdims)
        return _masked(result, any_true(is_number, axis, keepdims=keepdims), math.nan)

    return extreme


implements(np.nansum)(_skipping_nan(total))
implements(np.nanprod)(_skipping_nan(prod))
implements(np.nanmean)(_skipping_nan(mean))
implements(np.nanvar)(_skipping_nan(_spread(is_root=False, no_freedom=math.nan)))
implements(np.nanstd)(_skipping_nan(_spread(is_root=True, no_freedom=math.nan)))
implements(np.nanmax)(_extreme_number(amax, -math.inf))
implements(np.nanmin)(_extreme_number(amin, math.inf))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    x = array(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        scale = filled(x, x.size / max(result.size, 1), result.dtype)
    else:
        x, weights = promoted([inexact(x), weights])
        if weights.shape != x.shape:
            axes = as_axes(axis, x.ndim)
            if axis is None or weights.shape != tuple([x.shape[number] for number in axes]):
                raise ValueError(f"weights of shape {weights.shape} do not fit axis {axis} of the shape {x.shape}")
            weights = RESHAPE(weights, weights.shape + (1,) * (x.ndim - len(axes)))
            weights = moveaxis(weights, tuple(range(len(axes))), axes)
        scale = total(weights, axis, keepdims=keepdims)
        result = total(x * weights, axis, keepdims=keepdims) / scale
    return (result, astype(broadcast_to(scale, result.shape), result.dtype)) if returned else result


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Fixed = None) -> Tensor:
    return statistical.cumulative_sum(flat(a) if axis is None else array(a), axis=axis, dtype=dtype)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Fixed = None) -> Tensor:
    return statistical.cumulative_prod(flat(a) if axis is None else array(a), axis=axis, dtype=dtype)


def _running(accumulate: Function) -> Function:
    def running(x: Any, /, *, out: Fixed = None, **keywords: Any) -> Tensor:
        return accumulate(x if array(x).ndim else flat(x), **keywords)

    return running


implements(np.cumulative_sum)(_running(statistical.cumulative_sum))
implements(np.cumulative_prod)(_running(statistical.cumulative_prod))


def _sorted_samples(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """The elements that each result takes in, sorted along a new first axis. If one is NaN, all become NaN."""
    axes = as_axes(axis, x.ndim)
    shape = [1 if number in axes else n for number, n in enumerate(x.shape) if keepdims or number not in axes]
    samples = RESHAPE(moveaxis(x, axes, tuple(range(len(axes)))), (reduced_count(x.shape, axes), *shape))
    samples = sort(samples, axis=0)
    return searching.where(elementwise.isnan(samples[-1:]), math.nan, samples)


@implements(np.median)
def median(
    a: Any, axis: Any = None, out: Fixed = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    samples = _sorted_samples(inexact(a), axis, keepdims)
    return mean(samples[max(len(samples) - 1, 0) // 2 : len(samples) // 2 + 1], 0)


def _quantiles(function: Function, whole: int) -> Function:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Fixed = None,
        overwrite_input: bool = False,
        method: Fixed = "linear",
        keepdims: bool = False,
        *,
        weights: Fixed = None,
    ) -> Tensor:
        x, q = array(a), constant(q, "q")
        dtype = function(np.zeros(1, x.dtype), q).dtype  # it depends on NumPy's version, and the call checks `q`
        samples = _sorted_samples(in_dtype(x, dtype), axis, keepdims)
        place = np.asarray(q, np.float64) / whole * (len(samples) - 1)
        below, above = (samples[beside(x, np.asarray(side(place), np.int64))] for side in (np.floor, np.ceil))
        share = np.reshape(place % 1, place.shape + (1,) * (samples.ndim - 1))
        return below + (above - below) * in_dtype(beside(x, share), dtype)

    return quantile


implements(np.quantile)(_quantiles(np.quantile, 1))
implements(np.percentile)(_quantiles(np.percentile, 100))
