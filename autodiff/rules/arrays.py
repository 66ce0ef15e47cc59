"""Derivatives of the ops that rearrange, select, sort and accumulate elements."""

from autodiff.rules.elementwise import not_smooth_at_zero
from autodiff.rules.support import can_divide_out, conjugate
from autodiff.rules.table import (
    define,
    define_adder,
    define_elementwise,
    define_linear,
    define_product,
    not_differentiable,
)
from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY
from tensor.ops import creation, searching, utility
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE, TRIL, TRIU
from tensor.ops.indexing import ADD_ALONG_AXIS, SCATTER_ADD, TAKE, TAKE_ALONG_AXIS
from tensor.ops.linalg import CROSS
from tensor.ops.linear_algebra import DIAGONAL, PAIRWISE, VECDOT, einsum
from tensor.ops.manipulation import (
    CONCAT,
    REPEAT,
    REPEAT_EACH,
    RESHAPE,
    ROLL,
    STACK,
    TILE,
    expand_dims,
    moveaxis,
    unstack,
)
from tensor.ops.operands import along
from tensor.ops.searching import WHERE
from tensor.ops.sets import GROUP_STARTS, ISIN
from tensor.ops.sorting import ARGSORT, SORT
from tensor.ops.statistical import CUMULATIVE_PROD, CUMULATIVE_SUM, NORM_POWER, SUM
from tensor.ops.writes import add_to_private

Shape = tuple[int, ...]


def _sum_of_tiles(g: Tensor, x_shape: Shape, repetitions: Shape) -> Tensor:
    extents = (1,) * (g.ndim - len(x_shape)) + x_shape
    counts = (1,) * (g.ndim - len(repetitions)) + repetitions
    for axis, (count, extent) in enumerate(zip(counts, extents, strict=True)):
        if count != 1:
            g = SUM(RESHAPE(g, (*g.shape[:axis], count, extent, *g.shape[axis + 1 :])), (axis,), False)
    return RESHAPE(g, x_shape)


def _sum_of_repeats(g: Tensor, x_shape: Shape, repeats: int, axis: int) -> Tensor:
    return SUM(RESHAPE(g, (*x_shape[: axis + 1], repeats, *x_shape[axis + 1 :])), (axis + 1,), False)


def _put_back(g: Tensor, indices: Tensor, x_shape: Shape, axis: int) -> Tensor:
    return SCATTER_ADD(g, indices, along(axis, ARRAY), x_shape)


def _sum_of_uneven_repeats(g: Tensor, counts: Tensor, x_shape: Shape, axis: int) -> Tensor:
    return _put_back(g, REPEAT_EACH(RANGE_LIKE(g, x_shape[axis]), counts, 0), x_shape, axis)


def _on_diagonal(g: Tensor, x_shape: Shape, offset: int) -> Tensor:
    """In a flattened matrix a diagonal is a slice."""
    rows, columns = x_shape[-2:]
    start = offset if offset > 0 else -offset * columns
    diagonal = slice(start, start + g.shape[-1] * (columns + 1), columns + 1)
    return RESHAPE(SCATTER_ADD(g, (Ellipsis, diagonal), (*x_shape[:-2], rows * columns)), x_shape)


def _factor_gradient(g: Tensor, other: Tensor, subscripts: str, position: int) -> Tensor:
    *factors, product = subscripts.replace("->", ",").split(",")
    return einsum(f"{product},{factors[1 - position]}->{factors[position]}", g, conjugate(other))


def _followed_by_zero(x: Tensor) -> Tensor:
    return CONCAT(x, FULL_LIKE(x, (*x.shape[:-1], 1), 0, x.dtype), x.ndim - 1)


def _solve_recurrence(factors: Tensor, terms: Tensor) -> Tensor:
    """The `s` with `s[i] = terms[i] + factors[i] * s[i + 1]` along the last axis, found by halving the problem."""
    count = terms.shape[-1]
    if count <= 1:
        return terms
    if count % 2:
        factors, terms = _followed_by_zero(factors), _followed_by_zero(terms)
    even_factors, odd_factors, odd_terms = factors[..., ::2], factors[..., 1::2], terms[..., 1::2]
    even = _solve_recurrence(even_factors * odd_factors, terms[..., ::2] + even_factors * odd_terms)
    odd = odd_terms + odd_factors * _followed_by_zero(even[..., 1:])
    return RESHAPE(STACK(even, odd, even.ndim), terms.shape)[..., :count]


def _sums_from_the_end(x: Tensor, axis: int) -> Tensor:
    backwards = along(axis, slice(None, None, -1))
    return CUMULATIVE_SUM(x[backwards], axis)[backwards]


def _running_product_gradient(g: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    if not x.size:
        return g
    if can_divide_out(out):
        terms = g * out
        if can_divide_out(terms + (g == 0)):  # nor may a term have left the range, unless it is rightly zero
            return _sums_from_the_end(terms, axis) / x
    g, x, out = (moveaxis(array, axis, -1) for array in (g, conjugate(x), conjugate(out)))
    before = CONCAT(FULL_LIKE(x, (*x.shape[:-1], 1), 1, x.dtype), out[..., :-1], x.ndim - 1)
    return moveaxis(before * _solve_recurrence(_followed_by_zero(x[..., 1:]), g), -1, axis)


def _norm_power_gradient(g: Tensor, x: Tensor, exponent: float) -> Tensor:
    if exponent > 1:
        return g * exponent * x ** (exponent - 1)
    if exponent == 1:
        return g
    is_zero = x == 0
    return not_smooth_at_zero(WHERE(is_zero, 0, g * exponent * WHERE(is_zero, 1, x) ** (exponent - 1)), x)


define_linear(STACK, lambda g, axis: list(unstack(g, axis=axis)))
define_linear(ROLL, lambda g, shift, axis: ROLL(g, tuple(-steps for steps in shift), axis))
define_linear(TILE, _sum_of_tiles)
define_linear(REPEAT, _sum_of_repeats)
define_linear(REPEAT_EACH, _sum_of_uneven_repeats, None)
define_linear(TRIL, lambda g, k: TRIL(g, k))
define_linear(TRIU, lambda g, k: TRIU(g, k))
define_linear(DIAGONAL, _on_diagonal)

define_linear(TAKE, _put_back, None)
define_adder(
    _put_back, lambda total, g, indices, _shape, axis: add_to_private(total, g, (indices,), along(axis, ARRAY))
)
define_linear(TAKE_ALONG_AXIS, lambda g, indices, x_shape, axis: ADD_ALONG_AXIS(g, indices, axis, x_shape), None)
define_linear(ADD_ALONG_AXIS, lambda g, indices, axis: TAKE_ALONG_AXIS(g, indices, axis), None)
define(SORT, lambda g, x, axis, descending: ADD_ALONG_AXIS(g, ARGSORT(x, axis, descending, True), axis, x.shape))

define_linear(CUMULATIVE_SUM, lambda g, axis: _sums_from_the_end(g, axis))
define(CUMULATIVE_PROD, _running_product_gradient)
define_elementwise(NORM_POWER, _norm_power_gradient)
define_product(
    PAIRWISE,
    lambda g, x2, subscripts: _factor_gradient(g, x2, subscripts, 0),
    lambda g, x1, subscripts: _factor_gradient(g, x1, subscripts, 1),
)
define_product(
    CROSS, lambda g, x2, axis: CROSS(conjugate(x2), g, axis), lambda g, x1, axis: CROSS(g, conjugate(x1), axis)
)
define(
    VECDOT,
    lambda g, x2, axis: expand_dims(conjugate(g), axis) * x2,
    lambda g, x1, axis: expand_dims(g, axis) * x1,
)

not_differentiable(creation.ARANGE, creation.LINSPACE, creation.EMPTY, creation.EYE)
not_differentiable(creation.EMPTY_LIKE, creation.EYE_LIKE, RANGE_LIKE)
not_differentiable(searching.ARGMAX, searching.ARGMIN, searching.NONZERO, searching.SEARCHSORTED, ARGSORT, ISIN)
not_differentiable(utility.ALL, utility.ANY, searching.COUNT_NONZERO, GROUP_STARTS)
