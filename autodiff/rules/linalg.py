"""Derivatives of inverses, determinants and factorisations.

`cholesky` and `eigh` read one triangle of a matrix that is taken to be Hermitian, and their gradients are Hermitian,
as in torch. Eigenvectors and singular vectors have no derivative where values repeat, and give inf or NaN there.
"""

from autodiff.rules.support import adjoint, conjugate
from autodiff.rules.table import define
from tensor.engine.array import Tensor
from tensor.engine.promotion import BOOL, is_complex
from tensor.ops.creation import EYE_LIKE, TRIL, TRIU, zeros_like
from tensor.ops.elementwise import imag, real
from tensor.ops.linalg import (
    CHOLESKY,
    COFACTORS,
    DET,
    EIG,
    EIGH,
    EIGVALS,
    EIGVALSH,
    INV,
    PINV,
    QR,
    SLOGDET,
    SOLVE,
    SVD,
    SVDVALS,
)
from tensor.ops.linear_algebra import DIAGONAL
from tensor.ops.manipulation import CONCAT
from tensor.ops.searching import WHERE
from tensor.ops.statistical import prod
from tensor.ops.triangular import SOLVE_TRIANGULAR

Gradients = tuple[Tensor | None, ...]  # of several results: None for one that the target does not depend on
Results = tuple[Tensor, ...]

_CHOLESKY_BLOCK = 128  # rows


def _row(vectors: Tensor) -> Tensor:
    return vectors[..., None, :]


def _column(vectors: Tensor) -> Tensor:
    return vectors[..., None]


def _is_diagonal(square: Tensor) -> Tensor:
    return EYE_LIKE(square, square.shape[-1], BOOL)


def _or_zeros(g: Tensor | None, result: Tensor) -> Tensor:
    return zeros_like(result) if g is None else g


def _less_adjoint(square: Tensor) -> Tensor:
    return square - adjoint(square)


def _hermitian_from(triangle: Tensor) -> Tensor:
    """The Hermitian matrix that has this triangle."""
    doubled = triangle + adjoint(triangle)
    return WHERE(_is_diagonal(triangle), doubled * 0.5, doubled)


def _over_gaps(numerators: Tensor, values: Tensor, diagonal: Tensor | None) -> Tensor:
    """`numerators[i, j] / (values[j] - values[i])` off the diagonal, and `diagonal` on it."""
    is_diagonal = _is_diagonal(numerators)
    gaps = WHERE(is_diagonal, 1, _row(values) - _column(values))
    return WHERE(is_diagonal, 0 if diagonal is None else _row(diagonal), numerators / gaps)


def _outside(basis: Tensor, columns: Tensor) -> Tensor:
    """The part of `columns` that is orthogonal to the orthonormal `basis`."""
    return columns - basis @ (adjoint(basis) @ columns)


def _without_completion(g: Tensor | None, columns: Tensor, count: int) -> tuple[Tensor | None, Tensor]:
    """The first `count` of some orthonormal columns, and their gradient.

    The other columns are any basis of the space that is left. They move only as far as they must to stay orthogonal.
    """
    if columns.shape[-1] == count:
        return g, columns
    basis, completion = columns[..., :count], columns[..., count:]
    return None if g is None else g[..., :count] - completion @ (adjoint(g[..., count:]) @ basis), basis


def _cofactors_gradient(g: Tensor, x: Tensor) -> Tensor:
    """In the basis of the singular vectors it needs no division, so it holds at singular matrices."""
    left, values, right = SVD(x, False)
    is_diagonal = _is_diagonal(x)
    without_one = WHERE(is_diagonal, 1, _row(values))
    without_two = WHERE(is_diagonal, 0, _products_of_all_but_each(without_one))
    rotated = left.mT @ g @ right.mT
    inner = WHERE(is_diagonal, without_two @ _column(DIAGONAL(rotated, 0)), -without_two * rotated.mT)
    return conjugate(DET(left) * DET(right))[..., None, None] * (left @ inner @ right)


def _products_of_all_but_each(square: Tensor) -> Tensor:
    return prod(WHERE(_is_diagonal(square), 1, _row(square)), axis=-1)


def _slogdet_gradient(g: Gradients, x: Tensor, out: Results) -> Tensor:
    g_sign, g_logarithm = g
    scale = _or_zeros(g_logarithm, out[1])
    if g_sign is not None and is_complex(x.dtype):
        scale = scale + imag(g_sign * conjugate(out[0])) * 1j
    return scale[..., None, None] * adjoint(INV(x))


def _solve_gradients(g: Tensor, system: Results, out: Tensor) -> list[Tensor]:
    by_right_side = SOLVE(adjoint(system[0]), g)
    return [-by_right_side @ adjoint(out), by_right_side]


def _solve_triangular_gradients(
    g: Tensor, system: Results, out: Tensor, upper: bool, unit_diagonal: bool
) -> list[Tensor]:
    by_right_side = SOLVE_TRIANGULAR(adjoint(system[0]), g, not upper, unit_diagonal)
    by_matrix = -by_right_side @ adjoint(out)
    return [TRIU(by_matrix, int(unit_diagonal)) if upper else TRIL(by_matrix, -unit_diagonal), by_right_side]


def _cholesky_gradient(g: Tensor, out: Tensor) -> Tensor:
    return _cholesky_gradient_by_halves(g, out, max(_CHOLESKY_BLOCK, out.shape[-1] // 8 + 1))


def _cholesky_gradient_by_halves(g: Tensor, factor: Tensor, block: int) -> Tensor:
    """Runs a blocked factorisation backwards, which skips the triangle's zeros: a fifth of the closed form's work."""
    if factor.shape[-1] <= block:
        return _cholesky_gradient_in_closed_form(g, factor)
    half = factor.shape[-1] // 2
    first, below = factor[..., :half, :half], factor[..., half:, :half]
    by_last = _cholesky_gradient_by_halves(g[..., half:, half:], factor[..., half:, half:], block)
    by_right = SOLVE_TRIANGULAR(adjoint(first), adjoint(g[..., half:, :half] * 0.5 - by_last @ below), True, False)
    by_first = _cholesky_gradient_by_halves(g[..., :half, :half] - by_right @ below * 2, first, block)
    columns = by_first.ndim - 1
    return CONCAT(CONCAT(by_first, by_right, columns), CONCAT(adjoint(by_right), by_last, columns), columns - 1)


def _cholesky_gradient_in_closed_form(g: Tensor, factor: Tensor) -> Tensor:
    upper = adjoint(factor)
    half_solved = SOLVE_TRIANGULAR(upper, _hermitian_from(TRIL(upper @ g, 0)) * 0.5, True, False)
    return SOLVE_TRIANGULAR(upper, adjoint(half_solved), True, False)


def _eigh_gradient(g: Gradients, out: Results) -> Tensor:
    (g_values, g_vectors), (values, vectors) = g, out
    if g_vectors is None:
        return (vectors * _row(_or_zeros(g_values, values))) @ adjoint(vectors)
    inner = _over_gaps(_less_adjoint(adjoint(vectors) @ g_vectors) * 0.5, values, g_values)
    return vectors @ inner @ adjoint(vectors)


def _eig_gradient(g: Gradients, out: Results) -> Tensor:
    (g_values, g_vectors), (values, vectors) = g, out
    rows = adjoint(vectors)
    if g_vectors is None:
        return SOLVE(rows, _column(_or_zeros(g_values, values)) * rows)
    projected = rows @ g_vectors
    projected = projected - (rows @ vectors) * _row(real(DIAGONAL(projected, 0)))  # each vector keeps its length
    return SOLVE(rows, _over_gaps(projected, conjugate(values), g_values) @ rows)


def _tall_qr_gradient(g_basis: Tensor, g_triangle: Tensor, basis: Tensor, triangle: Tensor) -> Tensor:
    inner = _hermitian_from(TRIU(g_triangle @ adjoint(triangle) - adjoint(basis) @ g_basis, 0))
    return adjoint(SOLVE(triangle, adjoint(basis @ inner + g_basis)))


def _qr_gradient(g: Gradients, out: Results) -> Tensor:
    rows, columns = out[0].shape[-2], out[1].shape[-1]
    count = min(rows, columns)
    g_basis, basis = _without_completion(g[0], out[0], count)
    g_basis = _or_zeros(g_basis, basis)
    g_triangle, triangle = _or_zeros(g[1], out[1])[..., :count, :], out[1][..., :count, :]
    if rows >= columns:
        return _tall_qr_gradient(g_basis, g_triangle, basis, triangle)
    # The leading square decides the basis. The other columns are only expressed in it.
    g_rest = g_triangle[..., count:]
    g_basis = g_basis + basis @ (triangle[..., count:] @ adjoint(g_rest))
    g_square = _tall_qr_gradient(g_basis, g_triangle[..., :count], basis, triangle[..., :count])
    return CONCAT(g_square, basis @ g_rest, basis.ndim - 1)


def _svd_gradient(g: Gradients, out: Results) -> Tensor:
    g_values, values = g[1], out[1]
    count = values.shape[-1]
    g_left, left = _without_completion(g[0], out[0], count)
    g_right, right = _without_completion(None if g[2] is None else adjoint(g[2]), adjoint(out[2]), count)
    if g_left is None and g_right is None:
        return (left * _row(_or_zeros(g_values, values))) @ adjoint(right)

    left_rotation = _less_adjoint(adjoint(left) @ _or_zeros(g_left, left))
    right_rotation = _less_adjoint(adjoint(right) @ _or_zeros(g_right, right))
    diagonal = _or_zeros(g_values, values)
    if is_complex(left.dtype):  # a pair of vectors can also rotate against each other in phase
        diagonal = diagonal + DIAGONAL(left_rotation - right_rotation, 0) / (values * 4)
    inner = _over_gaps(left_rotation * _row(values) + _column(values) * right_rotation, values * values, diagonal)
    gradient = left @ inner @ adjoint(right)
    if g_left is not None and left.shape[-2] > count:
        gradient = gradient + _outside(left, g_left / _row(values)) @ adjoint(right)
    if g_right is not None and right.shape[-2] > count:
        gradient = gradient + left @ adjoint(_outside(right, g_right / _row(values)))
    return gradient


def _pinv_gradient(g: Tensor, x: Tensor, rtol: Tensor, out: Tensor, is_truncated: bool) -> Tensor:
    """The derivative among matrices of the same rank."""
    inverse, g_adjoint = adjoint(out), adjoint(g)
    by_columns, by_rows = g_adjoint @ out @ inverse, inverse @ (out @ g_adjoint)
    gradient = by_columns - x @ (out @ by_columns) + by_rows - by_rows @ out @ x - inverse @ g @ inverse
    return gradient + _effect_of_dropped_values(g_adjoint, x, rtol) if is_truncated else gradient


def _effect_of_dropped_values(g_adjoint: Tensor, x: Tensor, rtol: Tensor) -> Tensor:
    """What the gradient of `pinv` gains where a singular value that it drops is not zero."""
    left, values, right = SVD(x, False)
    is_kept = values > values[..., :1] * _column(rtol)
    is_mixed = _column(is_kept) != _row(is_kept)
    kept = WHERE(is_mixed, WHERE(_column(is_kept), _column(values), _row(values)), 1)
    ratio = WHERE(is_mixed, WHERE(_column(is_kept), _row(values), _column(values)), 0) / kept
    rotated = adjoint(left) @ g_adjoint @ adjoint(right)
    return left @ ((ratio * rotated + adjoint(rotated)) * ratio / (kept * kept * (1 - ratio * ratio))) @ right


define(DET, lambda g, x: g[..., None, None] * conjugate(COFACTORS(x)))
define(COFACTORS, _cofactors_gradient)
define(SLOGDET, _slogdet_gradient)
define(INV, lambda g, out: -(adjoint(out) @ g @ adjoint(out)))
define(SOLVE, _solve_gradients)
define(SOLVE_TRIANGULAR, _solve_triangular_gradients)
define(PINV, _pinv_gradient, None)

define(CHOLESKY, _cholesky_gradient)
define(EIGH, _eigh_gradient)
define(EIGVALSH, lambda g, x: _eigh_gradient((g, None), EIGH(x)))
define(EIG, _eig_gradient)
define(EIGVALS, lambda g, x: _eig_gradient((g, None), EIG(x)))
define(QR, _qr_gradient)
define(SVD, _svd_gradient)
define(SVDVALS, lambda g, x: _svd_gradient((None, g, None), SVD(x, False)))
