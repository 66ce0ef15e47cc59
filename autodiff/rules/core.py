"""Derivatives of the reductions, the matrix product, the changes of shape, and indexing."""

import itertools
import math

from autodiff.rules.support import adjoint, can_divide_out, conjugate, with_kept_axes
from autodiff.rules.table import (
    define,
    define_adder,
    define_linear,
    define_overwriter,
    define_product,
    not_differentiable,
)
from tensor.engine.array import Tensor
from tensor.engine.axes import inverse_permutation, reduced_count
from tensor.engine.promotion import BOOL
from tensor.ops.creation import FULL, FULL_LIKE
from tensor.ops.data_types import ASTYPE, TO_DEVICE
from tensor.ops.indexing import GATHER, IS_LAST_WRITE, POSITIONS, SCATTER, SCATTER_ADD, SLICE
from tensor.ops.linear_algebra import MATMUL
from tensor.ops.manipulation import BROADCAST_TO, CONCAT, PERMUTE_DIMS, RESHAPE
from tensor.ops.searching import WHERE
from tensor.ops.statistical import MAX, MEAN, MIN, PROD, SUM
from tensor.ops.writes import add_to_private, clear_private

Shape = tuple[int, ...]


def _spread(g: Tensor, x_shape: Shape, axis: Shape) -> Tensor:
    return BROADCAST_TO(with_kept_axes(g, x_shape, axis), x_shape)


def _shared_among_ties(g: Tensor, x: Tensor, out: Tensor, axis: Shape) -> Tensor:
    is_extreme = ASTYPE(x == with_kept_axes(out, x.shape, axis), g.dtype)
    return is_extreme * (with_kept_axes(g, x.shape, axis) / SUM(is_extreme, axis, True))


def _products_of_the_others(x: Tensor) -> Tensor:
    """For each element, the product of the others along the last axis. It never divides, so zeros are no exception."""
    count = x.shape[-1]
    if count <= 1:
        return FULL_LIKE(x, x.shape, 1, x.dtype)
    if count % 2:
        x = CONCAT(x, FULL_LIKE(x, (*x.shape[:-1], 1), 1, x.dtype), x.ndim - 1)
    half = x.shape[-1] // 2
    left, right = x[..., :half], x[..., half:]
    other_pairs = _products_of_the_others(left * right)
    return CONCAT(other_pairs * right, other_pairs * left, x.ndim - 1)[..., :count]


def _product_gradient(g: Tensor, x: Tensor, out: Tensor, axis: Shape) -> Tensor:
    if can_divide_out(out):
        return with_kept_axes(out, x.shape, axis) / x * with_kept_axes(g, x.shape, axis)
    order = (*[other for other in range(x.ndim) if other not in axis], *axis)
    moved = PERMUTE_DIMS(x, order)
    rows = RESHAPE(moved, (*moved.shape[: x.ndim - len(axis)], reduced_count(x.shape, axis)))
    others = PERMUTE_DIMS(RESHAPE(_products_of_the_others(rows), moved.shape), inverse_permutation(order))
    return conjugate(others) * with_kept_axes(g, x.shape, axis)


def _left_factor_gradient(g: Tensor, x2: Tensor, x1_shape: Shape) -> Tensor:
    if x2.ndim == 1:
        return g[..., None] * conjugate(x2)
    return MATMUL(g[..., None, :] if len(x1_shape) == 1 else g, adjoint(x2))


def _right_factor_gradient(g: Tensor, x1: Tensor, x2_shape: Shape) -> Tensor:
    if x1.ndim == 1:
        return conjugate(x1) * g if len(x2_shape) == 1 else conjugate(x1)[:, None] * g[..., None, :]
    if x1.ndim > 2 and len(x2_shape) <= 2:  # one product over all rows, in place of a stack that must be summed
        rows = math.prod(x1.shape[:-1])
        x1, g = RESHAPE(x1, (rows, x2_shape[0])), RESHAPE(g, (rows, *x2_shape[1:]))
    return MATMUL(adjoint(x1), g)


def _split(g: Tensor, arrays_shape: tuple[Shape, ...], axis: int) -> list[Tensor]:
    edges = itertools.accumulate((shape[axis] for shape in arrays_shape), initial=0)
    leading = (slice(None),) * axis
    return [SLICE(g, (*leading, slice(start, stop))) for start, stop in itertools.pairwise(edges)]


def _slice_gradient(g: Tensor, index: tuple, x_shape: Shape) -> Tensor:
    return SCATTER_ADD(g, index, x_shape)


def _gather_gradient(g: Tensor, arrays: tuple[Tensor, ...], index: tuple, x_shape: Shape) -> Tensor:
    return SCATTER_ADD(g, *arrays, index, x_shape)


def _overwritten_gradient(g: Tensor, arrays: tuple[Tensor, ...], index: tuple) -> Tensor:
    return SCATTER(g, FULL_LIKE(g, (), 0, g.dtype), *arrays, index)


def _written_values_gradient(g: Tensor, arrays: tuple[Tensor, ...], index: tuple, values_shape: Shape) -> Tensor:
    if len(arrays) == 1 and arrays[0].dtype is BOOL and math.prod(values_shape) == 1:  # a trace cannot gather by a mask
        is_written = SCATTER(FULL_LIKE(g, g.shape, False, BOOL), FULL_LIKE(g, (), True, BOOL), *arrays, index)
        return RESHAPE(SUM(WHERE(is_written, g, 0), tuple(range(g.ndim)), False), values_shape)
    gathered = GATHER(g, *arrays, index)
    if any(array.dtype is not BOOL for array in arrays):  # of several writes to one place, only one has any effect
        gathered = WHERE(IS_LAST_WRITE(gathered, *arrays, index, g.shape), gathered, 0)
    return RESHAPE(gathered, (1,) * (len(values_shape) - gathered.ndim) + gathered.shape)


define_linear(SUM, _spread)
define_linear(MEAN, lambda g, x_shape, axis: _spread(g / reduced_count(x_shape, axis), x_shape, axis))
define(PROD, _product_gradient)
define(MAX, _shared_among_ties)
define(MIN, _shared_among_ties)
define_product(MATMUL, _left_factor_gradient, _right_factor_gradient)

define_linear(RESHAPE, lambda g, x_shape: RESHAPE(g, x_shape))
define_linear(PERMUTE_DIMS, lambda g, axes: PERMUTE_DIMS(g, inverse_permutation(axes)))
define_linear(BROADCAST_TO, lambda g: g)
define_linear(CONCAT, _split)
define_linear(TO_DEVICE, lambda g, origin: TO_DEVICE(g, origin, g.device))

define_linear(SLICE, _slice_gradient)
define_adder(_slice_gradient, lambda total, g, index, _shape: add_to_private(total, g, (), index))
define_linear(GATHER, _gather_gradient, None)
define_adder(_gather_gradient, lambda total, g, arrays, index, _shape: add_to_private(total, g, arrays, index))
define_linear(SCATTER_ADD, lambda g, arrays, index: GATHER(g, *arrays, index), None)
define_linear(SCATTER, _overwritten_gradient, _written_values_gradient, None)
define_overwriter(_overwritten_gradient, clear_private)

not_differentiable(FULL, FULL_LIKE, IS_LAST_WRITE, POSITIONS)
