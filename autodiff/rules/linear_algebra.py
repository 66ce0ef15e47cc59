"""Derivatives of the products, and of the diagonal that `einsum` takes."""

import math

from autodiff.rules.support import Shape, adjoint, conjugate
from autodiff.rules.table import define, define_linear, define_product
from tensor.engine.array import Tensor
from tensor.ops.indexing import SCATTER_ADD
from tensor.ops.linalg import CROSS
from tensor.ops.linear_algebra import DIAGONAL, MATMUL, VECDOT
from tensor.ops.manipulation import RESHAPE, expand_dims


def _left_factor_gradient(g: Tensor, x2: Tensor, x1_shape: Shape) -> Tensor:
    if x2.ndim == 1:
        return g[..., None] * conjugate(x2)
    if len(x1_shape) == 1 and x2.ndim == 2:  # in a compiled loop, twice as quick as a product with the transpose
        return MATMUL(conjugate(x2), g)
    return MATMUL(g[..., None, :] if len(x1_shape) == 1 else g, adjoint(x2))


def _right_factor_gradient(g: Tensor, x1: Tensor, x2_shape: Shape) -> Tensor:
    if x1.ndim == 1:
        return conjugate(x1) * g if len(x2_shape) == 1 else conjugate(x1)[:, None] * g[..., None, :]
    if x1.ndim > 2 and len(x2_shape) <= 2:  # one product over all rows, in place of a stack that must be summed
        rows = math.prod(x1.shape[:-1])
        x1, g = RESHAPE(x1, (rows, x2_shape[0])), RESHAPE(g, (rows, *x2_shape[1:]))
    return MATMUL(adjoint(x1), g)


def _on_diagonal(g: Tensor, x_shape: Shape, offset: int) -> Tensor:
    """In a flattened matrix a diagonal is a slice."""
    rows, columns = x_shape[-2:]
    start = offset if offset > 0 else -offset * columns
    diagonal = slice(start, start + g.shape[-1] * (columns + 1), columns + 1)
    return RESHAPE(SCATTER_ADD(g, (Ellipsis, diagonal), (*x_shape[:-2], rows * columns)), x_shape)


define_product(MATMUL, _left_factor_gradient, _right_factor_gradient)
define_linear(DIAGONAL, _on_diagonal)
define_product(
    CROSS, lambda g, x2, axis: CROSS(conjugate(x2), g, axis), lambda g, x1, axis: CROSS(g, conjugate(x1), axis)
)
define(
    VECDOT,
    lambda g, x2, axis: expand_dims(conjugate(g), axis) * x2,
    lambda g, x1, axis: expand_dims(g, axis) * x1,
)
