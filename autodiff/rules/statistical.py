"""Derivatives of the reductions and of running sums and products."""

from autodiff.rules.elementwise import not_smooth_at_zero
from autodiff.rules.support import Shape, conjugate
from autodiff.rules.table import define, define_elementwise, define_linear
from tensor.engine.array import Tensor
from tensor.engine.axes import inverse_permutation, reduced_count
from tensor.engine.promotion import FLOAT32, FLOAT64
from tensor.engine.recording import current_trace, thread_state
from tensor.engine.storage import is_on_host
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import ASTYPE
from tensor.ops.manipulation import BROADCAST_TO, CONCAT, PERMUTE_DIMS, RESHAPE, STACK, moveaxis
from tensor.ops.operands import along
from tensor.ops.searching import WHERE
from tensor.ops.statistical import CUMULATIVE_PROD, CUMULATIVE_SUM, MAX, MEAN, MIN, NORM_POWER, PROD, SUM

_SAFE_MAGNITUDES = {FLOAT32: (1e-25, 1e25), FLOAT64: (1e-200, 1e200)}  # with room for the gradient as a factor


def _can_divide_out(products: Tensor) -> bool:
    """Whether dividing real products by one of their factors gives the products of the others, to within rounding.

    It does not at a zero, near an overflow or an underflow, or for a later derivative, which would cancel large terms.
    """
    if thread_state().recorders or current_trace() is not None or not is_on_host(products) or not products.size:
        return False
    if products.dtype not in _SAFE_MAGNITUDES:
        return False
    least, most = _SAFE_MAGNITUDES[products.dtype]
    magnitudes = abs(products)
    return least <= magnitudes.min().item() and magnitudes.max().item() <= most


def _with_kept_axes(reduced: Tensor, shape: tuple[int, ...], axes: tuple[int, ...]) -> Tensor:
    """The result of reducing an array of `shape` along `axes`, ready to broadcast against that array."""
    if not reduced.ndim or reduced.ndim == len(shape):
        return reduced
    kept = list(shape)
    for axis in axes:
        kept[axis] = 1
    return RESHAPE(reduced, tuple(kept))


def _spread(g: Tensor, x_shape: Shape, axis: Shape) -> Tensor:
    return BROADCAST_TO(_with_kept_axes(g, x_shape, axis), x_shape)


def _shared_among_ties(g: Tensor, x: Tensor, out: Tensor, axis: Shape) -> Tensor:
    is_extreme = ASTYPE(x == _with_kept_axes(out, x.shape, axis), g.dtype)
    return is_extreme * (_with_kept_axes(g, x.shape, axis) / SUM(is_extreme, axis, True))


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
    if _can_divide_out(out):
        return _with_kept_axes(out, x.shape, axis) / x * _with_kept_axes(g, x.shape, axis)
    order = (*[other for other in range(x.ndim) if other not in axis], *axis)
    moved = PERMUTE_DIMS(x, order)
    rows = RESHAPE(moved, (*moved.shape[: x.ndim - len(axis)], reduced_count(x.shape, axis)))
    others = PERMUTE_DIMS(RESHAPE(_products_of_the_others(rows), moved.shape), inverse_permutation(order))
    return conjugate(others) * _with_kept_axes(g, x.shape, axis)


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
    if _can_divide_out(out):
        terms = g * out
        if _can_divide_out(terms + (g == 0)):  # nor may a term have left the range, unless it is rightly zero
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


define_linear(SUM, _spread)
define_linear(MEAN, lambda g, x_shape, axis: _spread(g / reduced_count(x_shape, axis), x_shape, axis))
define(PROD, _product_gradient)
define(MAX, _shared_among_ties)
define(MIN, _shared_among_ties)
define_linear(CUMULATIVE_SUM, lambda g, axis: _sums_from_the_end(g, axis))
define(CUMULATIVE_PROD, _running_product_gradient)
define_elementwise(NORM_POWER, _norm_power_gradient)
