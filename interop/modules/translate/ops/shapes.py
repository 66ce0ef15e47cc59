"""Ops that create arrays, or arrange the elements of others."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from interop.modules.translate.ops.table import (
    Array,
    Axes,
    cast,
    differentiate_decompositions,
    translates,
)

differentiate_decompositions(
    "rot90 repeat stack unbind diag_embed block_diag pixel_shuffle pixel_unshuffle im2col col2im "
    "channel_shuffle narrow_copy select_backward slice_backward diagonal_backward unfold_backward"
)
translates("permute prims::transpose")(lambda x, axes: x.transpose(axes))
translates("t")(lambda x: x.T)
translates("transpose")(lambda x, first, second: x.swapaxes(first, second) if x.ndim else x)
translates("flip prims::rev")(lambda x, axes: jnp.flip(x, axes) if x.ndim else x)
translates("tril")(lambda x, diagonal: jnp.tril(x, diagonal))
translates("triu")(lambda x, diagonal: jnp.triu(x, diagonal))
translates("diagonal")(lambda x, offset, first, second: jnp.diagonal(x, offset, first, second))
translates("view_as_real")(lambda x: jnp.stack([x.real, x.imag], -1))
translates("view_as_complex")(lambda x: lax.complex(x[..., 0], x[..., 1]))
translates("prims::broadcast_in_dim")(lambda x, shape, axes: lax.broadcast_in_dim(x, shape, axes))


@translates("full")
def _full(shape: Axes, number: Any, *, out: Any) -> Array:
    return jnp.full(shape, cast(number, out.dtype))


@translates("view _unsafe_view _reshape_alias squeeze unsqueeze prims::split_dim prims::collapse_view prims::squeeze")
def _reshape(x: Array, *_: Any, out: Any) -> Array:
    return x.reshape(out.shape)


@translates("expand")
def _expand(x: Array, _: Axes, *, implicit: bool, out: Any) -> Array:
    return jnp.broadcast_to(x, out.shape)


def _at(axis: int, index: Any, x: Array) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


@translates("slice")
def _slice(x: Array, axis: int, start: int | None, end: int | None, step: int) -> Array:
    start, end, step = slice(start, end, step).indices(x.shape[axis])
    return lax.slice_in_dim(x, start, max(start, end), step, axis % x.ndim)


@translates("select")
def _select(x: Array, axis: int, index: int) -> Array:
    return lax.index_in_dim(x, index, axis % x.ndim, keepdims=False)


@translates("slice_scatter")
def _slice_scatter(x: Array, source: Array, axis: int, start: int | None, end: int | None, step: int) -> Array:
    if source.shape == x.shape:  # XLA aborts the process if it has to reverse a scatter to the whole of an array
        return cast(source, x.dtype)
    return x.at[_at(axis, slice(*slice(start, end, step).indices(x.shape[axis])), x)].set(cast(source, x.dtype))


@translates("select_scatter")
def _select_scatter(x: Array, source: Array, axis: int, index: int) -> Array:
    return x.at[_at(axis, index, x)].set(cast(source, x.dtype))


@translates("diagonal_scatter")
def _diagonal_scatter(x: Array, source: Array, offset: int, first: int, second: int) -> Array:
    steps, moved = np.arange(source.shape[-1]), jnp.moveaxis(x, (first, second), (-2, -1))
    written = moved.at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(cast(source, x.dtype))
    return jnp.moveaxis(written, (-2, -1), (first, second))


@translates("cat prims::cat")
def _concatenate(arrays: Sequence[Array], axis: int, *, out: Any) -> Array:
    """torch skips an empty vector, whatever the shapes of the others."""
    parts = [cast(array, out.dtype) for array in arrays if array.ndim == out.ndim]
    return jnp.concatenate(parts, axis if out.ndim > 1 else 0)


@translates("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(x: Array, sizes: Axes, axis: int) -> Array:
    return list(lax.split(x, sizes, axis % x.ndim))


@translates("split unsafe_split")
def _split(x: Array, size: int, axis: int) -> Array:
    extent = x.shape[axis]
    return _split_with_sizes(x, [min(size, extent - start) for start in range(0, extent, size or 1)] or [0], axis)


@translates("roll")
def _roll(x: Array, shifts: Axes, axes: Axes) -> Array:
    return jnp.roll(x, tuple(shifts), tuple(axes) or None) if x.size and x.ndim else x


@translates("constant_pad_nd")
def _pad(x: Array, widths: Axes, number: Any) -> Array:
    pairs = [(before, after, 0) for before, after in zip(widths[::2], widths[1::2], strict=True)]
    return lax.pad(x, cast(number, x.dtype), [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1])


@translates("unfold")
def _unfold(x: Array, axis: int, size: int, step: int) -> Array:
    if x.ndim == 0:
        return x[None][:size]
    indices = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return jnp.moveaxis(jnp.take(x, indices, axis, mode="clip"), axis % x.ndim + 1, -1)


@translates("as_strided")
def _as_strided(x: Array, shape: Axes, strides: Axes, offset: int | None) -> Array:
    box = _Box.find(x.size, shape, strides, offset or 0)
    if box is None:
        return x.ravel()[_addresses(shape, strides, offset or 0)]
    part = lax.slice(x.reshape(box.grid), box.starts, np.add(box.starts, box.sizes).tolist())
    return part.reshape([shape[axis] for axis in box.order]).transpose(np.argsort(box.order))


@translates("as_strided_scatter", torchs_rule=True)
@translates("prims::as_strided_scatter")
def _as_strided_scatter(x: Array, source: Array, shape: Axes, strides: Axes, offset: int | None) -> Array:
    box = _Box.find(x.size, shape, strides, offset or 0)
    if box is None:
        return x.ravel().at[_addresses(shape, strides, offset or 0)].set(source).reshape(x.shape)
    part = source.transpose(box.order).reshape(box.sizes)
    return lax.dynamic_update_slice(x.reshape(box.grid), part, box.starts).reshape(x.shape)


def _addresses(shape: Axes, strides: Axes, offset: int) -> Array:
    steps = [stride * lax.broadcasted_iota(jnp.int32, tuple(shape), axis) for axis, stride in enumerate(strides)]
    return sum(steps, jnp.full(shape, offset, jnp.int32))


class _Box:
    """Strided elements as a slice of their storage, once that is reshaped to `grid`. It is quicker than a gather."""

    def __init__(self, length: int, shape: Axes, strides: Axes, offset: int) -> None:
        self.order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        axes = [axis for axis in self.order if shape[axis] > 1]
        steps = [length, *[strides[axis] for axis in axes], 1]
        self.grid = [outer // inner for outer, inner in itertools.pairwise(steps)]
        self.sizes = [*[shape[axis] for axis in axes], 1]
        self.starts = [offset % (outer or 1) // inner for outer, inner in itertools.pairwise(steps)]

    @classmethod
    def find(cls, length: int, shape: Axes, strides: Axes, offset: int) -> "_Box | None":
        if 0 in shape or any(stride == 0 and extent > 1 for extent, stride in zip(shape, strides, strict=True)):
            return None
        box = cls(length, shape, strides, offset)
        fits = math.prod(box.grid) == length and all(np.add(box.starts, box.sizes) <= box.grid)
        return box if fits else None
