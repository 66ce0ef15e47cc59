"""Derivatives of the ops that rearrange, repeat, join and mask elements."""

import itertools

from autodiff.rules.indexing import put_back
from autodiff.rules.support import Shape
from autodiff.rules.table import define_linear
from tensor.engine.array import Tensor
from tensor.engine.axes import inverse_permutation
from tensor.ops.creation import RANGE_LIKE, TRIL, TRIU
from tensor.ops.data_types import TO_DEVICE
from tensor.ops.indexing import SLICE
from tensor.ops.manipulation import (
    BROADCAST_TO,
    CONCAT,
    PERMUTE_DIMS,
    REPEAT,
    REPEAT_EACH,
    RESHAPE,
    ROLL,
    STACK,
    TILE,
    unstack,
)
from tensor.ops.statistical import SUM


def _split(g: Tensor, arrays_shape: tuple[Shape, ...], axis: int) -> list[Tensor]:
    edges = itertools.accumulate((shape[axis] for shape in arrays_shape), initial=0)
    leading = (slice(None),) * axis
    return [SLICE(g, (*leading, slice(start, stop))) for start, stop in itertools.pairwise(edges)]


def _sum_of_tiles(g: Tensor, x_shape: Shape, repetitions: Shape) -> Tensor:
    extents = (1,) * (g.ndim - len(x_shape)) + x_shape
    counts = (1,) * (g.ndim - len(repetitions)) + repetitions
    for axis, (count, extent) in enumerate(zip(counts, extents, strict=True)):
        if count != 1:
            g = SUM(RESHAPE(g, (*g.shape[:axis], count, extent, *g.shape[axis + 1 :])), (axis,), False)
    return RESHAPE(g, x_shape)


def _sum_of_repeats(g: Tensor, x_shape: Shape, repeats: int, axis: int) -> Tensor:
    return SUM(RESHAPE(g, (*x_shape[: axis + 1], repeats, *x_shape[axis + 1 :])), (axis + 1,), False)


def _sum_of_uneven_repeats(g: Tensor, counts: Tensor, x_shape: Shape, axis: int) -> Tensor:
    return put_back(g, REPEAT_EACH(RANGE_LIKE(g, x_shape[axis]), counts, 0), x_shape, axis)


define_linear(RESHAPE, lambda g, x_shape: RESHAPE(g, x_shape))
define_linear(PERMUTE_DIMS, lambda g, axes: PERMUTE_DIMS(g, inverse_permutation(axes)))
define_linear(BROADCAST_TO, lambda g: g)
define_linear(CONCAT, _split)
define_linear(TO_DEVICE, lambda g, origin: TO_DEVICE(g, origin, g.device))
define_linear(STACK, lambda g, axis: list(unstack(g, axis=axis)))
define_linear(ROLL, lambda g, shift, axis: ROLL(g, tuple(-steps for steps in shift), axis))
define_linear(TILE, _sum_of_tiles)
define_linear(REPEAT, _sum_of_repeats)
define_linear(REPEAT_EACH, _sum_of_uneven_repeats, None)
define_linear(TRIL, lambda g, k: TRIL(g, k))
define_linear(TRIU, lambda g, k: TRIU(g, k))
