"""Sums, extremes, running totals and sorting."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from interop.modules.translate.errors import Unsupported
from interop.modules.translate.ops.table import Array, Axes, along_axis, cast, compute_dtype, exact_quotient, translates


def axes_of(rank: int, axes: Axes | int | None) -> tuple[int, ...]:
    """No axes at all stand for all of them."""
    axes = [axes] if isinstance(axes, int) else axes
    return tuple(axis % rank for axis in axes) if axes and rank else tuple(range(rank))


def _in_dtype_of(out: Any, x: Array) -> Array:
    return cast(cast(x, out.dtype), compute_dtype(out.dtype))


def _reducing(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, axes: Any = None, keepdim: bool = False, *, out: Any, output_dtype: Any = None) -> Array:
        return function(_in_dtype_of(out, x), axes_of(x.ndim, axes)).reshape(out.shape)

    return reduce


def _keeping_nan(extreme: Callable[..., Array]) -> Callable[..., Array]:
    """In some releases, XLA's own loses it. A sum finds it several times as fast as `any` does."""

    def reduce(x: Array, axes: Axes) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return extreme(x, axes)
        total = abs(lax.stop_gradient(x)).sum(axes)
        return extreme(x, axes) + jnp.where(jnp.isnan(total), total, -0.0)

    return reduce


def _testing(function: Callable[..., Array]) -> Callable[..., Array]:
    """For these two, an empty list of axes means none."""
    return lambda x, axes=None, keepdim=False: function(
        x, () if axes == [] else axes_of(x.ndim, axes), keepdims=keepdim
    )


translates("sum prims::sum")(_reducing(jnp.sum))
translates("mean")(_reducing(jnp.mean))
translates("prod prims::prod")(_reducing(jnp.prod))
for _name, _extreme in (("max", jnp.max), ("min", jnp.min)):
    translates(f"a{_name} {_name}.default", torchs_rule=True)(_reducing(_keeping_nan(_extreme)))
    translates(f"prims::a{_name}")(_reducing(_keeping_nan(_extreme)))
translates("any")(_testing(jnp.any))
translates("all")(_testing(jnp.all))


@translates("logsumexp", torchs_rule=True)
def _logsumexp(x: Array, axes: Axes, keepdim: bool, *, out: Any) -> Array:
    return jax.nn.logsumexp(_in_dtype_of(out, x), axes_of(x.ndim, axes)).reshape(out.shape)


@translates("var.correction", widens=True)
def _variance(x: Array, axes: Axes | None, *, correction: Any, keepdim: bool = False) -> Array:
    axes = axes_of(x.ndim, axes)
    deviations = x - x.mean(axes, keepdims=True)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (deviations * deviations.conj()).real.sum(axes, keepdims=keepdim) / max(count, 0)


@translates("var_mean.correction", widens=True)
def _variance_and_mean(x: Array, axes: Axes | None, *, correction: Any, keepdim: bool) -> tuple[Array, Array]:
    return _variance(x, axes, correction=correction, keepdim=keepdim), x.mean(axes_of(x.ndim, axes), keepdims=keepdim)


@translates("histc", widens=True)
def _histogram(x: Array, count: int, low: float, high: float) -> Array:
    if low == high:
        raise Unsupported("its range has to be given")
    bins = jnp.minimum(exact_quotient((x - low) * count, high - low).astype(jnp.int32), count - 1)
    return jnp.zeros(count, jnp.int32).at[bins].add((x >= low) & (x <= high), mode="drop")


@translates("prims::var")
def _variance_in_decomposition(x: Array, axes: Axes, correction: Any, *, output_dtype: Any) -> Array:
    return _variance(x, axes, correction=correction)


def _position(find: Callable[..., Array], x: Array, axis: int | None, keepdim: bool, *, out: Any) -> Array:
    return find(x, axis if x.ndim else None).reshape(out.shape)


translates("argmax")(functools.partial(_position, jnp.argmax))
translates("argmin")(functools.partial(_position, jnp.argmin))


def _picked(x: Array, axis: int, index: Array, keepdim: bool) -> tuple[Array, Array]:
    """The gradient goes to the one element whose index is returned."""
    values = jnp.take_along_axis(x, index, axis, mode="promise_in_bounds")
    return (values, index) if keepdim else (values.squeeze(axis), index.squeeze(axis))


translates("max.dim")(along_axis(lambda x, axis, keepdim: _picked(x, axis, x.argmax(axis, keepdims=True), keepdim)))
translates("min.dim")(along_axis(lambda x, axis, keepdim: _picked(x, axis, x.argmin(axis, keepdims=True), keepdim)))


@along_axis
def _sorted(x: Array, axis: int, is_descending: bool, count: int | None = None) -> tuple[Array, Array]:
    order = jnp.argsort(x, axis, stable=True, descending=is_descending)
    return _picked(x, axis, lax.slice_in_dim(order, 0, count, axis=axis), True)


@translates("sort")
def _sort(x: Array, *given: Any, stable: Any = None, dim: int = -1, descending: bool = False) -> tuple[Array, Array]:
    """One overload has the axis and the direction by position, and the other as keywords."""
    return _sorted(x, *(given or (dim, descending)))


@translates("topk")
def _topk(x: Array, count: int, axis: int, is_largest: bool, is_sorted: bool) -> tuple[Array, Array]:
    return _sorted(x, axis, is_largest, count)


@along_axis
def _ranked(x: Array, axis: int, rank: Callable[[Array], Any], keepdim: bool) -> tuple[Array, Array]:
    """The element that is at some place in sorted order, in which NaNs come last."""
    order = jnp.argsort(x, axis, stable=True)
    place = jnp.broadcast_to(rank(jnp.isnan(x).sum(axis, keepdims=True)), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return _picked(x, axis, jnp.take_along_axis(order, place, axis), keepdim)


@translates("kthvalue")
def _kthvalue(x: Array, rank: int, axis: int, keepdim: bool) -> tuple[Array, Array]:
    return _ranked(x, axis, lambda _: rank - 1, keepdim)


def _median(skips_nans: bool, x: Array, axis: int | None = None, keepdim: bool = False) -> Any:
    if axis is None:
        return _median(skips_nans, x.ravel(), 0)[0] if x.size else jnp.nan
    extent = x.shape[axis] if x.ndim else 1

    def middle(nans: Array) -> Array:
        lower = jnp.maximum(extent - nans - 1, 0) // 2
        return lower if skips_nans else jnp.where(nans > 0, extent - nans, lower)

    return _ranked(x, axis, middle, keepdim)


translates("median", torchs_rule=True)(functools.partial(_median, False))
translates("nanmedian", torchs_rule=True)(functools.partial(_median, True))


@translates("mode")
@along_axis
def _mode(x: Array, axis: int, keepdim: bool) -> tuple[Array, Array]:
    """The smallest of the most frequent values, at the last place where it occurs."""
    values, order = _sorted(x, axis, False)
    places = lax.broadcasted_iota(jnp.int32, x.shape, axis)
    run_starts = lax.cummax(jnp.where(values != jnp.roll(values, 1, axis), places, 0), axis)
    last = jnp.argmax(places - run_starts, axis, keepdims=True)
    return _picked(x, axis, jnp.take_along_axis(order, last, axis), keepdim)


def _running(function: Callable[[Array, int], Array]) -> Callable[..., Array]:
    def total(x: Array, axis: int, *, out: Any) -> Array:
        return along_axis(function)(_in_dtype_of(out, x), axis)

    return total


translates("cumsum")(_running(lambda x, axis: lax.cumsum(x, axis)))
translates("cumprod")(_running(lambda x, axis: lax.cumprod(x, axis)))
translates("logcumsumexp")(_running(lambda x, axis: lax.cumlogsumexp(x, axis)))


def _running_extreme(function: Callable[[Array, int], Array], x: Array, axis: int) -> tuple[Array, Array]:
    """Among equal values, torch gives the latest."""
    fixed = lax.stop_gradient(x.astype(jnp.int8) if x.dtype == jnp.bool_ else x)
    is_record = (fixed == function(fixed, axis)) | jnp.isnan(fixed)
    index = lax.cummax(jnp.where(is_record, lax.broadcasted_iota(jnp.int32, x.shape, axis), 0), axis)
    return _picked(x, axis, index, True)


translates("cummax")(along_axis(lambda x, axis: _running_extreme(lax.cummax, x, axis)))
translates("cummin")(along_axis(lambda x, axis: _running_extreme(lax.cummin, x, axis)))
