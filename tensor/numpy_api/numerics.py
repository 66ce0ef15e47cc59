"""The elementwise functions that are no ufuncs, and differences, integrals, interpolation and covariances."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.promotion import is_complex, is_floating
from tensor.numpy_api import reductions, shapes
from tensor.numpy_api.operands import (
    array,
    beside,
    filled,
    in_dtype,
    inexact,
    numpys_float,
    operand,
    promoted,
    values,
)
from tensor.numpy_api.table import Fixed, implements
from tensor.numpy_api.ufunc_methods import call
from tensor.ops import elementwise as ops
from tensor.ops import linalg, utility
from tensor.ops.creation import full, zeros_like
from tensor.ops.data_types import astype, finfo
from tensor.ops.manipulation import broadcast_to, concat, reshape, stack
from tensor.ops.operands import along, in_working_precision, rounded_like, with_extent
from tensor.ops.searching import WHERE, searchsorted
from tensor.ops.writes import copy_as_view


@implements(np.real)
def real(val: Any) -> Tensor:
    return array(val).real


@implements(np.imag)
def imag(val: Any) -> Tensor:
    x = array(val)
    return copy_as_view(x, ops.imag) if is_complex(x.dtype) else broadcast_to(zeros_like(x), x.shape)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Tensor:
    z = array(z)
    radians = call(np.arctan2, *((ops.imag(z), ops.real(z)) if is_complex(z.dtype) else (0, z)))
    return radians * (180 / math.pi) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Tensor:
    x = array(a)
    return real(x) if is_complex(x.dtype) and np.isrealobj(np.real_if_close(values(x), tol)) else x


@implements(np.round, np.around)
def round_to(a: Any, decimals: int = 0, out: Fixed = None) -> Tensor:
    x, scale = array(a), 10.0 ** abs(operator.index(decimals))
    if decimals < 0:
        return in_dtype(ops.round(x / scale) * scale, x.dtype)
    return ops.round(x * scale) / scale if decimals and is_floating(x.dtype) else ops.round(x)


@implements(np.sinc)
def sinc(x: Any) -> Tensor:
    given = array(x)
    angles = in_working_precision(given) * math.pi
    is_small = abs(angles) < 0.1  # there the quotient's derivatives lose their digits, and the series is exact
    far, squares = WHERE(is_small, 1, angles), ops.square(WHERE(is_small, angles, 0))
    series = 1 - squares / 6 * (1 - squares / 20 * (1 - squares / 42 * (1 - squares / 72)))
    return rounded_like(WHERE(is_small, series, ops.sin(far) / far), given)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Fixed = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    x = array(x)
    if not is_floating(x.dtype):
        return astype(x, x.dtype)
    if is_complex(x.dtype):
        return nan_to_num(real(x), True, nan, posinf, neginf) + 1j * nan_to_num(imag(x), True, nan, posinf, neginf)
    limits = finfo(x.dtype)
    cases = (ops.isnan(x), nan, 0.0), (x == math.inf, posinf, limits.max), (x == -math.inf, neginf, limits.min)
    for is_case, value, default in cases:
        x = WHERE(is_case, filled(x, default if value is None else operand(value), x.dtype), x)
    return x


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x = array(a)
    if not n:
        return x
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        parts = promoted([part for part in (prepend, x, append) if part is not None])
        x = concat([part if part.ndim else full(with_extent(x.shape, axis, 1), part) for part in parts], axis=axis)
    return utility.diff(x, axis=axis, n=n)


def _along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    return reshape(vector, (-1,) + (1,) * (ndim - 1 - axis))


def _slopes(f: Tensor, spacing: Any, axis: int, edge_order: int) -> Tensor:
    """The slopes of the parabolas through each three neighbours, or at the edges of order 1 those of the lines."""

    def part(x: Tensor, start: int | None, stop: int | None) -> Tensor:
        return x[(..., slice(start, stop)) + (slice(None),) * (f.ndim - 1 - axis)]

    if f.shape[axis] <= edge_order:
        raise ValueError(f"edge_order={edge_order} needs at least {edge_order + 1} elements along axis {axis}")
    spacing = inexact(beside(f, spacing))
    if spacing.shape not in ((), (f.shape[axis],)):
        raise ValueError(f"a spacing is a number, or a coordinate for each of the {f.shape[axis]} elements")
    steps = _along(diff(spacing) if spacing.ndim else full(f.shape[axis] - 1, spacing), axis, f.ndim)
    lines = diff(f, axis=axis) / steps
    before, after = part(steps, None, -1), part(steps, 1, None)
    curvatures = diff(lines, axis=axis) / (before + after)
    first, last = part(lines, None, 1), part(lines, -1, None)
    if edge_order == 2:
        first = first - part(curvatures, None, 1) * part(steps, None, 1)
        last = last + part(curvatures, -1, None) * part(steps, -1, None)
    inner = (part(f, 2, None) - part(f, None, -2)) / (before + after)
    if spacing.ndim:  # between equal steps an element has no part in its own slope, even if it is NaN
        is_unused = utility.all(before == after) & ~ops.isfinite(curvatures)
        inner = inner + WHERE(is_unused, 0, curvatures) * (before - after)
    return in_dtype(concat([first, inner, last], axis=axis), f.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = numpys_float(f)
    axes = as_axes(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not array(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"it takes one spacing, or one for each of the {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    slopes = tuple([_slopes(f, spacing, number, edge_order) for spacing, number in zip(spacings, axes, strict=True)])
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y = array(y)
    number = normalize_axis_index(axis, y.ndim)
    if x is not None:
        dx = _along(diff(x), number, y.ndim) if array(x).ndim == 1 else diff(x, axis=axis)
    sides = y[along(number, slice(1, None))] + y[along(number, slice(None, -1))]
    return reductions.total(call(np.multiply, dx, sides) / 2.0, axis)


def _share_of_interval(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """From 0 at `low` to 1 at `high`. An infinite interval has no slope, so all inside it count as its finite end."""
    has_slope = ops.isfinite(high - low) & (high != low)
    share = WHERE(has_slope, x - low, 0) / WHERE(has_slope, high - low, 1)
    is_at_high = (x == high) | ((x > low) & ops.isfinite(high))
    is_at_low = (x == low) | ((x < high) & ops.isfinite(low))
    return WHERE(has_slope, share, WHERE(is_at_high, 1, WHERE(is_at_low, share, math.nan)))


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Fixed = None) -> Tensor:
    x, knots, heights = in_dtype(array(x), "float64"), in_dtype(array(xp), "float64"), array(fp)
    heights = in_dtype(heights, "complex128" if is_complex(heights.dtype) else "float64")
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ValueError(f"interp needs two vectors of one length, not the shapes {knots.shape} and {heights.shape}")
    last = knots.size - 1
    below = ops.clip(searchsorted(knots, x, side="right") - 1, 0, max(last - 1, 0))
    above = ops.minimum(below + 1, last)
    share = (
        _share_of_interval(ops.clip(x, knots[0], knots[last]), knots[below], knots[above]) if last else zeros_like(x)
    )
    start, end = heights[below], heights[above]
    result = WHERE(share == 1, end, start) + WHERE(share == 1, share - 1, share) * (end - start)  # exact at the knots
    beside_infinity = WHERE(share == 0, start, WHERE(share == 1, end, (1 - share) * start + share * end))
    result = WHERE(ops.isnan(result), beside_infinity, result)
    result = WHERE(x < knots[0], heights[0] if left is None else filled(x, operand(left), heights.dtype), result)
    return WHERE(x > knots[last], heights[last] if right is None else filled(x, operand(right), heights.dtype), result)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Tensor:
    p, x = promoted((p, x)) if len(array(p)) else ((), array(x))
    result = zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Fixed = None,
    aweights: Fixed = None,
    *,
    dtype: Any = None,
) -> Tensor:
    given = [array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov needs vectors or matrices")
    samples = shapes.vstack([x if rowvar else x.T for x in given])
    samples = in_dtype(samples, np.promote_types(samples.dtype, np.float64) if dtype is None else dtype)
    deviations = samples - reductions.mean(samples, 1, keepdims=True)
    degrees_of_freedom = max(samples.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return shapes.squeeze(deviations @ ops.conj(deviations).T / degrees_of_freedom)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = ops.sqrt(real(linalg.diagonal(covariances)))
    correlations = covariances / spreads[:, None] / spreads
    return correlations if is_complex(correlations.dtype) else ops.clip(correlations, -1.0, 1.0)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    lines = shapes.moveaxis(array(arr), axis, -1)
    results = [array(func1d(lines[index], *args, **kwargs)) for index in np.ndindex(lines.shape[:-1])]
    joined = stack([in_dtype(result, results[0].dtype) for result in results])
    count, start = results[0].ndim, normalize_axis_index(axis, lines.ndim)
    joined = reshape(joined, lines.shape[:-1] + results[0].shape)
    return shapes.moveaxis(joined, range(-count, 0), range(start, start + count))
