"""Products, factorisations and solvers.

Where torch raises for a singular or indefinite matrix, these give NaN or infinity. Factorisations take torch's
derivatives, since the frameworks differ on which triangle has the gradient, and on repeated or zero singular values.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy import linalg as scipy_linalg

from interop.modules.translate.errors import Unsupported
from interop.modules.translate.ops.table import (
    Array,
    cast,
    compute_dtype,
    differentiate_decompositions,
    translates,
)

differentiate_decompositions("linalg_cross addr trace")


@translates("mm.default bmm.default mv dot")
def _product(x: Array, y: Array) -> Array:
    if x.dtype != y.dtype:
        raise Unsupported(f"torch does not multiply {x.dtype} by {y.dtype}")
    return jnp.matmul(x, y, preferred_element_type=compute_dtype(x.dtype))


def _scaled_sum(bias: Array, product: Array, beta: Any, alpha: Any) -> Array:
    """With a `beta` of 0, even a NaN in `bias` is ignored."""
    product = product if alpha == 1 else product * cast(alpha, product.dtype)
    return product if beta == 0 else product + (bias if beta == 1 else bias * cast(beta, product.dtype))


@translates("addmm.default baddbmm.default addmv")
def _add_product(bias: Array, x: Array, y: Array, *, beta: Any, alpha: Any) -> Array:
    return _scaled_sum(bias, _product(x, y), beta, alpha)


@translates("addbmm")
def _add_products(bias: Array, x: Array, y: Array, *, beta: Any, alpha: Any) -> Array:
    return _scaled_sum(bias, _product(x, y).sum(0), beta, alpha)


def grouped_product(x: Array, matrices: Array, ends: Array) -> tuple[Array]:
    """Each run of rows times its own matrix, as in a mixture of experts."""
    return (lax.ragged_dot(x, matrices, jnp.diff(ends, prepend=0).astype(jnp.int32)),)


@translates("_trilinear", widens=True)
def _trilinear(*args: Any) -> Array:
    x, y, z = (jnp.expand_dims(array, axes) for array, axes in zip(args[:3], args[3:6], strict=True))
    axes = list(range(x.ndim))
    return jnp.einsum(x, axes, y, axes, z, axes, [axis for axis in axes if axis not in args[6]])


@translates("_cdist_forward", widens=True)
def _distances(x: Array, y: Array, order: float, mode: Any = None) -> Array:
    """Equal coordinates have no gradient."""
    differences = x[..., :, None, :] - y[..., None, :, :]
    is_apart = differences != 0
    gaps = jnp.abs(jnp.where(is_apart, differences, 1))
    if order == 0:
        return is_apart.sum(-1)
    if order == jnp.inf:  # torch gives each of several largest gaps the whole gradient
        gaps = jnp.where(is_apart, gaps, 0)
        largest = lax.stop_gradient(gaps).max(-1, initial=0)
        return largest + jnp.where(gaps == largest[..., None], gaps - lax.stop_gradient(gaps), 0).sum(-1)
    total = jnp.where(is_apart, gaps**order, 0).sum(-1)
    return jnp.where(total == 0, 0, jnp.where(total == 0, 1, total) ** (1 / order))


@translates("_pdist_forward", widens=True)
def _pairwise_distances(x: Array, order: float) -> Array:
    return _distances(x, x, order)[jnp.triu_indices(len(x), 1)]


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


def _first_failure(is_bad: Array) -> Array:
    """LAPACK's `info`: the place on the diagonal where it failed, counted from 1, or 0."""
    return jnp.where(is_bad.any(-1), is_bad.argmax(-1) + 1, 0) if is_bad.size else jnp.zeros(is_bad.shape[:-1], int)


def _diagonal(x: Array) -> Array:
    return jnp.diagonal(x, 0, -2, -1)


def _identity_like(x: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape)


def _broadcast_batches(*matrices: Array) -> list[Array]:
    batch = jnp.broadcast_shapes(*[x.shape[:-2] for x in matrices])
    return [jnp.broadcast_to(x, batch + x.shape[-2:]) for x in matrices]


@translates("linalg_cholesky_ex", torchs_rule=True)
def _cholesky(x: Array, *, upper: bool, check_errors: bool = False) -> tuple[Array, Array]:
    x = _adjoint(x) if upper else x
    lower = lax.linalg.cholesky(x, symmetrize_input=False)
    return _adjoint(lower) if upper else lower, _first_bad_minor(lax.stop_gradient(x), lower)


def _first_bad_minor(x: Array, lower: Array) -> Array:
    """JAX does not tell at which row a Cholesky factorisation has failed, so after a failure that is bisected."""
    rows = jnp.arange(x.shape[-1])

    def halve(orders: tuple[Array, Array]) -> tuple[Array, Array]:
        good, bad = orders
        middle = (good + bad) // 2
        minor = jnp.where(jnp.maximum(rows[:, None], rows) < middle[..., None, None], x, _identity_like(x))
        fails = jnp.isnan(_diagonal(lax.linalg.cholesky(minor, symmetrize_input=False))).any(-1)
        return jnp.where(fails, good, middle), jnp.where(fails, middle, bad)

    bad = jnp.isnan(_diagonal(lower)).any(-1) * x.shape[-1]
    return lax.while_loop(lambda orders: (orders[1] - orders[0] > 1).any(), halve, (0 * bad, bad))[1]


translates("cholesky", torchs_rule=True)(lambda x, upper: _cholesky(x, upper=upper)[0])


@translates("linalg_solve_triangular", torchs_rule=True)
def _solve_triangular(a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Array:
    a, b = _broadcast_batches(a, b)
    return lax.linalg.triangular_solve(a, b, left_side=left, lower=not upper, unit_diagonal=unitriangular)


@translates("triangular_solve", torchs_rule=True)
def _triangular_solve(b: Array, a: Array, upper: bool, transposes: bool, is_unit: bool) -> tuple[Array, Array]:
    a, b = _broadcast_batches(a, b)
    return _solve_triangular(a.mT if transposes else a, b, upper=upper != transposes, unitriangular=is_unit), a


@translates("cholesky_solve", torchs_rule=True)
def _cholesky_solve(b: Array, factor: Array, upper: bool) -> Array:
    lower = _adjoint(factor) if upper else factor
    return _solve_triangular(_adjoint(lower), _solve_triangular(lower, b, upper=False), upper=True)


translates("cholesky_inverse", torchs_rule=True)(lambda x, upper: _cholesky_solve(_identity_like(x), x, upper))


@translates("linalg_lu_factor_ex", torchs_rule=True)
def _lu_factor(x: Array, *, pivot: bool = True, check_errors: bool = False) -> tuple[Array, Array, Array]:
    if not pivot:
        raise Unsupported("JAX has no LU factorisation without pivoting")
    factors, pivots, _ = lax.linalg.lu(x)
    return factors, pivots + 1, _first_failure(_diagonal(factors) == 0)


def _permutation_matrix(pivots: Array, size: int, dtype: Any) -> Array:
    order = lax.linalg.lu_pivots_to_permutation(pivots.astype(jnp.int32) - 1, size)
    return (jnp.arange(size)[:, None] == order[..., None, :]).astype(dtype)


@translates("lu_unpack", torchs_rule=True)
def _lu_unpack(factors: Array, pivots: Array, has_data: bool = True, has_pivots: bool = True) -> tuple[Array, ...]:
    rows, rank, nothing = factors.shape[-2], min(factors.shape[-2:]), jnp.zeros(0)
    lower = jnp.tril(factors[..., :rank], -1) + jnp.eye(rows, rank, dtype=factors.dtype)
    triangles = (lower, jnp.triu(factors[..., :rank, :])) if has_data else (nothing, nothing)
    return _permutation_matrix(pivots, rows, factors.dtype) if has_pivots else nothing, *triangles


@translates("linalg_lu", torchs_rule=True)
def _lu(x: Array, *, pivot: bool) -> tuple[Array, ...]:
    return _lu_unpack(*_lu_factor(x, pivot=pivot)[:2])


@translates("linalg_lu_solve", torchs_rule=True)
def _lu_solve(factors: Array, pivots: Array, b: Array, *, left: bool = True, adjoint: bool = False) -> Array:
    if not left:
        return _adjoint(_lu_solve(factors, pivots, _adjoint(b), adjoint=not adjoint))
    order = lax.linalg.lu_pivots_to_permutation(pivots.astype(jnp.int32) - 1, factors.shape[-1])[..., None]
    factors, order, b = _broadcast_batches(factors, order, b)
    if adjoint:
        b = _solve_triangular(_adjoint(factors), b, upper=False)
        b = _solve_triangular(_adjoint(factors), b, upper=True, unitriangular=True)
        return jnp.take_along_axis(b, jnp.argsort(order, -2), -2)
    b = _solve_triangular(factors, jnp.take_along_axis(b, order, -2), upper=False, unitriangular=True)
    return _solve_triangular(factors, b, upper=True)


@translates("_linalg_solve_ex", torchs_rule=True)
def _solve(a: Array, b: Array, *, left: bool = True, check_errors: bool = False) -> tuple[Array, ...]:
    factors, pivots, info = _lu_factor(a)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    solution = _lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return solution[..., 0] if is_vector else solution, factors, pivots, info


@translates("linalg_inv_ex", torchs_rule=True)
def _inverse(x: Array, *, check_errors: bool) -> tuple[Array, Array]:
    factors, pivots, info = _lu_factor(x)
    return _lu_solve(factors, pivots, _identity_like(x)), info


def _signed_diagonal(x: Array) -> tuple[Array, ...]:
    """The sign of the LU factorisation's permutation, its diagonal, its factors and its pivots."""
    factors, pivots, _ = _lu_factor(x)
    swaps = (pivots != jnp.arange(1, x.shape[-1] + 1)).sum(-1)
    return (1 - 2 * (swaps % 2)).astype(x.dtype), _diagonal(factors), factors, pivots


@translates("_linalg_det", torchs_rule=True)
def _determinant(x: Array) -> tuple[Array, ...]:
    sign, diagonal, *factorisation = _signed_diagonal(x)
    return sign * diagonal.prod(-1), *factorisation


@translates("_linalg_slogdet", torchs_rule=True)
def _log_determinant(x: Array) -> tuple[Array, ...]:
    sign, diagonal, *factorisation = _signed_diagonal(x)
    return sign * jnp.sign(diagonal).prod(-1), jnp.log(jnp.abs(diagonal)).sum(-1), *factorisation


@translates("_linalg_eigh", torchs_rule=True)
def _eigh(x: Array, triangle: str, has_vectors: bool) -> tuple[Array, Array]:
    vectors, values = lax.linalg.eigh(x, lower=triangle.upper() == "L", symmetrize_input=False)
    return values, vectors if has_vectors else jnp.zeros(0)


translates("linalg_eig", torchs_rule=True)(lambda x: tuple(jnp.linalg.eig(x)))
translates("linalg_matrix_exp")(lambda x: scipy_linalg.expm(x, max_squarings=64) if x.size else x)


@translates("_linalg_svd", torchs_rule=True)
def _svd(x: Array, is_full: bool, has_vectors: bool, *, driver: Any) -> tuple[Array, ...]:
    if has_vectors:
        return tuple(jnp.linalg.svd(x, is_full))
    return jnp.zeros(0), jnp.linalg.svd(x, compute_uv=False), jnp.zeros(0)


@translates("linalg_qr", torchs_rule=True)
def _qr(x: Array, mode: str) -> tuple[Array, Array]:
    q, r = jnp.linalg.qr(x, "complete" if mode == "complete" else "reduced")
    return jnp.zeros(0) if mode == "r" else q, r


@translates("linalg_householder_product", torchs_rule=True)
def _householder_product(x: Array, scales: Array) -> Array:
    return lax.linalg.householder_product(x, scales) if x.size else x


@translates("ormqr", torchs_rule=True)
def _apply_reflections(x: Array, scales: Array, other: Array, left: bool, transposes: bool) -> Array:
    square = (
        jnp.zeros((*x.shape[:-1], x.shape[-2]), x.dtype).at[..., : scales.shape[-1]].set(x[..., : scales.shape[-1]])
    )
    q = _householder_product(square, scales)
    q = _adjoint(q) if transposes else q
    return q @ other if left else other @ q


@translates("linalg_pinv.atol_rtol_tensor", torchs_rule=True)
def _pseudoinverse(x: Array, *, atol: Array, rtol: Array, hermitian: bool) -> Array:
    if x.size == 0:
        return x.mT
    if hermitian:
        values, left = _eigh(x, "L", True)
        right = _adjoint(left)
    else:
        left, values, right = jnp.linalg.svd(x, full_matrices=False)
    atol = 0 if atol is None else atol
    rtol = jnp.where(atol > 0, 0, jnp.finfo(x.dtype).eps * max(x.shape[-2:])) if rtol is None else rtol
    cutoff = jnp.maximum(atol, rtol * abs(values).max(-1))[..., None]
    return _adjoint(right) * jnp.where(abs(values) > cutoff, 1 / values, 0)[..., None, :] @ _adjoint(left)
