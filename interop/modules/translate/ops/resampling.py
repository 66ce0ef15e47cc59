"""Interpolation, adaptive averages, padding from the edges, and sampling on a grid.

All but the last are linear, and treat each axis by itself. So torch's own kernel, run on the rows of an identity
matrix, tells which inputs make up each output and with what weights, and its rules for corners, rounding and
antialiasing need no second copy here.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

from interop.modules.translate.errors import Unsupported
from interop.modules.translate.ops.table import (
    Array,
    Axes,
    as_array,
    differentiate_decompositions,
    gradients,
    translates,
)

aten = torch.ops.aten
differentiate_decompositions("affine_grid_generator")
_ROWS_AT_ONCE = 256


def _picked(x: Array, axis: int, kernel: Callable[[torch.Tensor], torch.Tensor]) -> Array:
    """For a kernel that only copies. It maps a batch of rows to a batch of rows."""
    extent = x.shape[axis]
    sources = as_array(kernel(torch.arange(extent, dtype=_torch_dtype(x, extent))[None]))[0].astype(np.int32)
    factor = len(sources) // extent
    if np.array_equal(sources, np.arange(extent).repeat(factor)):
        return jnp.repeat(x, factor, axis)
    return jnp.take(x, sources, axis, mode="clip")


def _mixed(x: Array, axis: int, kernel: Callable[[torch.Tensor], torch.Tensor]) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise Unsupported("torch rounds the interpolation of integers in a way of its own")
    extent, entries = x.shape[axis], []
    for start in range(0, extent, _ROWS_AT_ONCE):
        rows = torch.arange(start, min(start + _ROWS_AT_ONCE, extent))[:, None] == torch.arange(extent)
        matrix = as_array(kernel(rows.to(_torch_dtype(x, 0))))
        sources, targets = matrix.nonzero()
        entries.append((targets, sources + start, matrix[sources, targets]))
    targets, sources, weights = map(np.concatenate, zip(*entries, strict=True))
    order = np.argsort(targets, kind="stable")
    targets, sources, weights = targets[order], sources[order], weights[order]
    taps = np.arange(len(targets)) - np.searchsorted(targets, targets)  # each entry's number among its target's
    index = np.full((matrix.shape[1], taps.max() + 1), extent, np.int32)
    factors = np.zeros(index.shape, x.dtype)
    index[targets, taps], factors[targets, taps] = sources, weights
    taken = jnp.take(x, index, axis, mode="fill", fill_value=0)
    return (taken * factors.reshape(factors.shape + (1,) * (x.ndim - axis - 1))).sum(axis + 1)


def _torch_dtype(x: Array, largest: int) -> torch.dtype:
    """A kernel computes its positions in the precision of its input."""
    return torch.float64 if x.dtype == jnp.float64 or largest > 2**24 else torch.float32


def _interpolate(resample: Any, op: Any, x: Array, shape: Axes, *options: Any) -> Array:
    """The options are `align_corners`, if the op has that, and then a scale or None for each axis."""
    count = len(shape)
    flags, scales = options[: len(options) - count], options[len(options) - count :]

    def kernel(place: int, rows: torch.Tensor) -> torch.Tensor:
        # The other axes have two elements, since some kernels treat an axis of one in another way.
        sizes = [shape[place] if other == place else 2 for other in range(count)]
        own_scales = [scale if other == place else None for other, scale in enumerate(scales)]
        block = rows.reshape(len(rows), 1, -1, *[1] * (count - 1)).expand(-1, -1, -1, *[2] * (count - 1))
        result = op(block.movedim(2, 2 + place).contiguous(), sizes, *flags, *own_scales)
        return result.movedim(2 + place, 2).reshape(len(rows), shape[place], -1)[..., 0]

    for place in reversed(range(count)):
        x = resample(x, x.ndim - count + place, functools.partial(kernel, place))
    return x


def _interpolate_backward(forward: Any, gradient: Array, shape: Axes, input_shape: Axes, *options: Any) -> Array:
    return gradients(lambda x: forward(x, shape, *options), [jnp.zeros(input_shape, gradient.dtype)], gradient)


_NEAREST = [name.format(count) for name in ("upsample_nearest{}d", "_upsample_nearest_exact{}d") for count in (1, 2, 3)]
_SMOOTH = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
for _name in [*_NEAREST, *_SMOOTH, "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"]:
    _forward = functools.partial(_interpolate, _picked if _name in _NEAREST else _mixed, getattr(aten, _name).default)
    translates(f"{_name}.default", widens=True)(_forward)
    translates(f"{_name}_backward", widens=True)(functools.partial(_interpolate_backward, _forward))


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d", widens=True)
def _adaptive_average(x: Array, shape: Axes) -> Array:
    for axis, extent in enumerate(shape, x.ndim - len(shape)):
        x = _mixed(x, axis, functools.partial(torch.adaptive_avg_pool1d, output_size=extent))
    return x


def _adaptive_average_backward(count: int, gradient: Array, x: Array) -> Array:
    return gradients(lambda x: _adaptive_average(x, gradient.shape[-count:]), [x], gradient)


def _pad(op: Any, x: Array, widths: Axes) -> Array:
    for place in range(len(widths) // 2):
        x = _picked(x, x.ndim - 1 - place, functools.partial(op, padding=widths[2 * place : 2 * place + 2]))
    return x


def _pad_backward(op: Any, gradient: Array, x: Array, widths: Axes) -> Array:
    return gradients(lambda x: _pad(op, x, widths), [x], gradient)


for _count in (2, 3):
    _backward = functools.partial(_adaptive_average_backward, _count)
    translates(f"_adaptive_avg_pool{_count}d_backward", widens=True)(_backward)
for _name in ("reflection", "replication"):
    _op = getattr(aten, f"{_name}_pad1d")
    for _count in (1, 2, 3):
        translates(f"{_name}_pad{_count}d")(functools.partial(_pad, _op))
        translates(f"{_name}_pad{_count}d_backward")(functools.partial(_pad_backward, _op))


def _inside(position: Array, extent: int, padding: int, aligns_corners: bool) -> Array:
    """The paddings are 0 for zeros, 1 for the border and 2 for a reflection. A clipped position has no gradient."""
    if padding == 2:
        low, span = (0, extent - 1) if aligns_corners else (-0.5, extent)
        distance = jnp.where(position < low, low - position, position - low) % (2 * span or 1)
        position = low + jnp.where(distance < span, distance, 2 * span - distance)
    if padding == 0:
        return position
    return jnp.where(position <= 0, 0, jnp.where(position >= extent - 1, extent - 1, position))


def _taps(coordinate: Array, extent: int, mode: int, padding: int, aligns_corners: bool) -> list[tuple[Array, Any]]:
    """Positions on one axis, and their weights. The modes are 0 for linear, 1 for the nearest and 2 for cubic."""
    position = (coordinate + 1) / 2 * (extent - 1) if aligns_corners else ((coordinate + 1) * extent - 1) / 2
    position = position if mode == 2 else _inside(position, extent, padding, aligns_corners)
    below = jnp.floor(position)
    rest = position - below
    if mode < 2:
        return [(jnp.rint(position), 1)] if mode == 1 else [(below, 1 - rest), (below + 1, rest)]
    near = [(1.25 * gap - 2.25) * gap * gap + 1 for gap in (rest, 1 - rest)]
    far = [((-0.75 * gap + 3.75) * gap - 6) * gap + 3 for gap in (rest + 1, 2 - rest)]
    weights = enumerate([far[0], *near, far[1]], -1)
    return [(_inside(below + step, extent, padding, aligns_corners), weight) for step, weight in weights]


@translates("grid_sampler_2d grid_sampler_3d", widens=True)
def _sample_grid(x: Array, grid: Array, *options: Any) -> Array:
    batch = jnp.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
    pixels, total = jnp.moveaxis(x, 1, -1), jnp.zeros((), x.dtype)
    taps = [_taps(grid[..., -1 - axis], extent, *options) for axis, extent in enumerate(x.shape[2:])]
    for corner in itertools.product(*taps):
        index = batch, *[position.astype(jnp.int32) for position, _ in corner]
        values = pixels.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        total += values * jnp.asarray(math.prod(weight for _, weight in corner))[..., None]
    return jnp.moveaxis(total, -1, 1)


@translates("grid_sampler_2d_backward grid_sampler_3d_backward", widens=True)
def _sample_grid_backward(gradient: Array, x: Array, grid: Array, *options: Any) -> Any:
    return gradients(lambda x, grid: _sample_grid(x, grid, *options[:-1]), (x, grid), gradient)
