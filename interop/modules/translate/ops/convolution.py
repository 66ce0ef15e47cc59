"""Convolution and pooling over windows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from interop.modules.translate.ops.table import Array, Axes, gradients, per_axis, translates

_MOST_SEPARATE_GROUPS = 64  # each takes XLA some hundredths of a second to compile
_LARGEST_SEPARATE_KERNEL = 64  # elements; with more, slices are quicker


@translates("convolution", widens=True)
def _convolution(x: Array, weight: Array, bias: Array, *options: Any) -> Array:
    strides, padding, dilation, is_transposed, extra, groups = options
    count = weight.ndim - 2
    strides, padding, dilation, extra = (per_axis(each, count) for each in (strides, padding, dilation, extra))
    pairs, spread = [(width, width) for width in padding], [1] * count
    if is_transposed:
        reach = [step * (extent - 1) for step, extent in zip(dilation, weight.shape[2:], strict=True)]
        pairs = [(full - cut, full - cut + more) for full, cut, more in zip(reach, padding, extra, strict=True)]
        grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = jnp.flip(grouped.reshape(-1, *grouped.shape[2:]), range(2, weight.ndim))
        strides, spread = spread, strides
    # With the channels last, XLA needs no transposes between one layer and the next.
    x, weight = jnp.moveaxis(x, 1, -1), jnp.moveaxis(weight, (0, 1), (-1, -2))
    axes = (0, count + 1, *range(1, count + 1))
    layout = lax.ConvDimensionNumbers(axes, (count + 1, count, *range(count)), axes)

    def convolve(x: Array, weight: Array, groups: int = 1) -> Array:
        return lax.conv_general_dilated(x, weight, strides, pairs, spread, dilation, layout, groups)

    # XLA can abort on an axis that is spread and has no padding, and the gradient has one if the padding is a kernel's
    # whole reach. So a transposed convolution computes one more output there, and any other pads one element itself.
    if is_transposed:
        extras = [int(step > 1 and pair == (0, 0)) for step, pair in zip(spread, pairs, strict=True)]
        pairs = [(low + more, high) for (low, high), more in zip(pairs, extras, strict=True)]
    else:
        extras = [0] * count
        for axis, (step, gap, extent) in enumerate(zip(strides, dilation, weight.shape, strict=False)):
            if step > 1 and padding[axis] == gap * (extent - 1) > 0:
                x, pairs[axis] = _padded(x, 1 + axis, (1, 0, 0), 0), (padding[axis] - 1, padding[axis])

    # On the CPU, a training step of XLA's own grouped convolution takes up to hundreds of times as long as these.
    is_small = math.prod(weight.shape[:count]) <= _LARGEST_SEPARATE_KERNEL
    if groups == 1 or jax.default_backend() != "cpu":
        result = convolve(x, weight, groups)
    elif groups <= _MOST_SEPARATE_GROUPS and (max(spread) > 1 or (weight.shape[-2] > 1 and is_small)):
        result = jnp.concatenate(list(map(convolve, jnp.split(x, groups, -1), jnp.split(weight, groups, -1))), -1)
    else:
        widths = [(*pair, step - 1) for pair, step in zip(pairs, spread, strict=True)]
        padded = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
        result = _by_slices(padded, weight, strides, dilation, groups)
    result = lax.slice(result, (0, *extras, 0), result.shape) if any(extras) else result
    return jnp.moveaxis(result if bias is None else result + bias, -1, 1)


def _by_slices(padded: Array, weight: Array, strides: Axes, dilation: Axes, groups: int) -> Array:
    """The sum of a shifted slice's product with each element of the kernel. The channels are last."""
    *kernel, channels, filters = weight.shape
    if channels == 1:
        padded = jnp.repeat(padded, filters // groups, -1)
    starts = (np.array(list(np.ndindex(*kernel))) * dilation).astype(np.int32)
    shape = (len(padded), *(padded.shape[1:-1] - starts[-1]).tolist(), padded.shape[-1])

    @functools.partial(jax.checkpoint, prevent_cse=False)  # or the gradient would hold all slices at once
    @jax.jit  # `checkify` fails on a `dynamic_slice` directly under a checkpoint
    def term(padded: Array, start: Array, factors: Array) -> Array:
        shifted = lax.dynamic_slice(padded, (np.int32(0), *start, np.int32(0)), shape)
        shifted = lax.slice(shifted, [0] * len(shape), shape, (1, *strides, 1))
        if channels == 1:
            return shifted * factors[0]
        places = shifted.shape[:-1]
        by_group = shifted.reshape(math.prod(places), groups, channels), factors.reshape(channels, groups, -1)
        return jnp.einsum("pgc,cgf->pgf", *by_group).reshape(*places, filters)

    rows = weight.reshape(len(starts), channels, filters)
    first = term(padded, starts[0], rows[0])
    if len(rows) == 1:
        return first
    return lax.scan(lambda total, step: (total + term(padded, *step), None), first, (starts[1:], rows[1:]))[0]


@translates("convolution_backward", widens=True)
def _convolution_backward(gradient: Array, x: Array, weight: Array, bias_shape: Any, *options: Any) -> Any:
    bias = jnp.zeros(gradient.shape[1], gradient.dtype)
    return gradients(lambda *operands: _convolution(*operands, *options[:-1]), (x, weight, bias), gradient)


def _padding_for(extent: int, count: int, size: int, stride: int, before: int) -> tuple[int, int, int]:
    """What makes `count` windows fit exactly."""
    return before, (count - 1) * stride + size - extent - before, 0


def _padded(x: Array, axis: int, widths: tuple[int, int, int], number: Any) -> Array:
    return lax.pad(x, jnp.asarray(number, x.dtype), [widths if other == axis else (0, 0, 0) for other in range(x.ndim)])


def _maximum_of(candidates: Callable[..., list[Array]], x: Array, count: int) -> tuple[Array, Array]:
    """Pools one axis at a time, the last first. So among equal values the first in memory wins, as in torch.

    `candidates(array, axis, filler)` gives the first element of each window along an axis, then the second, and so on.
    """
    spatial = x.shape[-count:]
    places = jnp.broadcast_to(jnp.arange(math.prod(spatial), dtype=jnp.int32).reshape(spatial), x.shape)
    lowest = -jnp.inf if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype).min
    for axis in range(x.ndim - 1, x.ndim - count - 1, -1):
        (x, places), *others = zip(candidates(x, axis, lowest), candidates(places, axis, -1), strict=True)
        for other, its_places in others:
            wins = (other > x) | jnp.isnan(other) | (places < 0)
            x, places = jnp.where(wins, other, x), jnp.where(wins, its_places, places)
    return x, places


def _max_pool(count: int, x: Array, sizes: Axes, strides: Axes, *options: Any, out: Any) -> tuple[Array, Array]:
    settings = [per_axis(each, count) for each in (sizes, strides or sizes, *options[:2])]

    def candidates(array: Array, axis: int, filler: Any) -> list[Array]:
        size, stride, before, dilation = (each[axis - x.ndim] for each in settings)
        windows, reach = out.shape[axis], dilation * (size - 1) + 1
        array = _padded(array, axis, _padding_for(x.shape[axis], windows, reach, stride, before), filler)
        span = (windows - 1) * stride + 1
        return [lax.slice_in_dim(array, start, start + span, stride, axis) for start in range(0, reach, dilation)]

    return _maximum_of(candidates, x, count)


def _adaptive_max_pool(x: Array, shape: Axes, *, out: Any) -> tuple[Array, Array]:
    def candidates(array: Array, axis: int, filler: Any) -> list[Array]:
        edges = np.arange(out.shape[axis] + 1) * x.shape[axis]
        starts, ends = edges[:-1] // out.shape[axis], -(-edges[1:] // out.shape[axis])
        return [array.take(np.minimum(starts + step, ends - 1), axis) for step in range(max(ends - starts))]

    return _maximum_of(candidates, x, len(shape))


def _max_pool_backward(count: int, gradient: Array, x: Array, *options: Any) -> Array:
    places, rows = options[-1], math.prod(x.shape[:-count])
    index = jnp.arange(rows)[:, None], places.reshape(rows, math.prod(places.shape[-count:]))
    zeros = jnp.zeros((rows, math.prod(x.shape[-count:])), gradient.dtype)
    return zeros.at[index].add(gradient.reshape(index[1].shape)).reshape(x.shape)


def _average_pool(count: int, x: Array, sizes: Axes, strides: Axes, padding: Axes, *options: Any, out: Any) -> Array:
    _, counts_padding, divisor = options
    sizes, strides, padding = (per_axis(each, count) for each in (sizes, strides or sizes, padding))
    pairs, areas = [], np.ones(())
    for extent, windows, size, stride, before in zip(
        x.shape[-count:], out.shape[-count:], sizes, strides, padding, strict=True
    ):
        pairs.append(_padding_for(extent, windows, size, stride, before)[:2])
        starts, margin = np.arange(windows) * stride - before, before if counts_padding else 0
        areas = np.multiply.outer(areas, np.minimum(starts + size, extent + margin) - np.maximum(starts, -margin))
    ones, zero = [1] * (x.ndim - count), np.zeros((), x.dtype)
    sums = lax.reduce_window(x, zero, lax.add, ones + sizes, ones + strides, [(0, 0)] * len(ones) + pairs)
    return sums / (divisor or areas.astype(x.dtype))


def _average_pool_backward(count: int, gradient: Array, x: Array, *options: Any) -> Array:
    return gradients(lambda x: _average_pool(count, x, *options, out=gradient), [x], gradient)


for _count in (2, 3):
    translates(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    translates(f"adaptive_max_pool{_count}d")(_adaptive_max_pool)
    _names = f"max_pool{_count}d_with_indices_backward adaptive_max_pool{_count}d_backward"
    translates(_names, widens=True)(functools.partial(_max_pool_backward, _count))
    translates(f"avg_pool{_count}d", widens=True)(functools.partial(_average_pool, _count))
    translates(f"avg_pool{_count}d_backward", widens=True)(functools.partial(_average_pool_backward, _count))
