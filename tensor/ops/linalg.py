"""The linear algebra extension: inverses, determinants, factorisations and norms.

At zero, where a norm has a kink, its gradient is zero.
"""

import math
import operator
from typing import Any, Literal, NamedTuple

from numpy.linalg import LinAlgError

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, reduced_count
from tensor.engine.backends import device_of, library_of
from tensor.engine.dispatch import Primitive, as_operand, as_tensor
from tensor.engine.operand_rules import ARITHMETIC, FLOATING
from tensor.engine.promotion import is_complex
from tensor.ops.creation import EYE_LIKE, FULL_LIKE, as_matrices
from tensor.ops.data_types import astype, finfo
from tensor.ops.elementwise import conj, sign
from tensor.ops.indexing import TAKE_ALONG_AXIS
from tensor.ops.linear_algebra import DIAGONAL, MATMUL, matmul, matrix_transpose, tensordot, vecdot
from tensor.ops.manipulation import BROADCAST_TO, CONCAT, RESHAPE, STACK
from tensor.ops.operands import Axis, cast, in_working_precision, rounded_like
from tensor.ops.searching import ARGMAX
from tensor.ops.statistical import MAX, MIN, NORM_POWER, SUM, squared_magnitude, sum
from tensor.ops.triangular import SOLVE_TRIANGULAR

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

# Each norm of a matrix that is not Frobenius's: the order that it takes of the singular values, or else the axis that
# it sums magnitudes along and the order that it takes of those sums.
_ORDERS_OF_SINGULAR_VALUES = {2: math.inf, -2: -math.inf, "nuc": 1}
_ORDERS_OF_SUMS = {1: (-2, math.inf), -1: (-2, -math.inf), math.inf: (-1, math.inf), -math.inf: (-1, -math.inf)}


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _cofactors(xp: Any, x: Any) -> Any:
    """Through the singular values, which needs no inverse. LAPACK would raise for a matrix that is not finite."""
    is_finite = xp.all(xp.isfinite(x), axis=(-2, -1), keepdims=True)
    left, values, right = xp.linalg.svd(xp.where(is_finite, x, 0))
    is_own = xp.eye(x.shape[-1], dtype=xp.bool, device=device_of(x))
    others = xp.prod(xp.where(is_own, 1, values[..., None, :]), axis=-1)
    phase = xp.linalg.det(left) * xp.linalg.det(right)
    return xp.where(is_finite, phase[..., None, None] * xp.conj((left * others[..., None, :]) @ right), math.nan)


def _cross(x1: Tensor, x2: Tensor, *, axis: int) -> Tensor:
    """`axis` is counted from the end."""
    trailing = (slice(None),) * (-1 - axis)
    first, second = ([x[(..., position, *trailing)] for position in range(3)] for x in (x1, x2))
    components = [first[one] * second[other] - first[other] * second[one] for one, other in ((1, 2), (2, 0), (0, 1))]
    return STACK(*components, components[0].ndim + 1 + axis)


def _pinv(xp: Any, x: Any, rtol: Any, *, is_truncated: bool) -> Any:
    """`is_truncated` tells the derivative that the singular values which are dropped may be more than rounding."""
    return xp.linalg.pinv(x, rtol=rtol)


def _of_lower_triangle(name: str) -> Primitive:
    def kernel(xp: Any, x: Any) -> Any:
        keywords = {"symmetrize_input": False} if library_of(xp) == "jax" else {}  # JAX alone would read both
        return getattr(xp.linalg, name)(x, **keywords)

    return Primitive(name, kernel, FLOATING)


DET = Primitive("det", lambda xp, x: xp.linalg.det(x), FLOATING)
SLOGDET = Primitive("slogdet", lambda xp, x: xp.linalg.slogdet(x), FLOATING)
INV = Primitive("inv", lambda xp, x: xp.linalg.inv(x), FLOATING)
# The system is the matrices and their right-hand sides, also matrices. As one operand they share a backward solve.
SOLVE = Primitive("solve", lambda xp, *system: xp.linalg.solve(*system), FLOATING)
COFACTORS = Primitive("cofactors", _cofactors, FLOATING)  # the derivative of det
CROSS = Primitive("cross", _cross, ARITHMETIC)
CHOLESKY = _of_lower_triangle("cholesky")
EIGH = _of_lower_triangle("eigh")
EIGVALSH = _of_lower_triangle("eigvalsh")
# NumPy would give real eigenvalues a real dtype.
EIG = Primitive("eig", lambda xp, x: [part + 0j for part in xp.linalg.eig(x)], FLOATING)
EIGVALS = Primitive("eigvals", lambda xp, x: xp.linalg.eigvals(x) + 0j, FLOATING)
QR = Primitive("qr", lambda xp, x, *, mode: xp.linalg.qr(x, mode=mode), FLOATING)
SVD = Primitive("svd", lambda xp, x, *, full_matrices: xp.linalg.svd(x, full_matrices=full_matrices), FLOATING)
SVDVALS = Primitive("svdvals", lambda xp, x: xp.linalg.svdvals(x), FLOATING)
PINV = Primitive("pinv", _pinv)


def as_square_matrices(x: Any) -> Tensor:
    """`x`, if it is a square matrix or a stack of them."""
    x = as_tensor(x)
    shape = x.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise LinAlgError(f"this function needs square matrices, not an array of shape {shape}")
    return x


def det(x: Any, /) -> Tensor:
    """The determinant of each matrix. It has a gradient at singular matrices too."""
    return DET(as_square_matrices(x))


def slogdet(x: Any, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*SLOGDET(as_square_matrices(x)))


def inv(x: Any, /) -> Tensor:
    """The inverse of each matrix."""
    return INV(as_square_matrices(x))


def _solved(solver: Primitive, x1: Any, x2: Any, *parameters: bool) -> Tensor:
    x1, x2 = as_square_matrices(x1), as_tensor(x2)
    if not x2.ndim or x2.shape[-2:][0] != x1.shape[-1]:
        raise ValueError(f"cannot solve matrices of shape {x1.shape} for a right-hand side of shape {x2.shape}")
    return solver(x1, x2[:, None], *parameters)[..., 0] if x2.ndim == 1 else solver(x1, x2, *parameters)


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The `x` for which `x1 @ x` equals `x2`. Only with one dimension is `x2` a vector."""
    return _solved(SOLVE, x1, x2)


def solve_triangular(x1: Any, x2: Any, /, *, upper: bool, unit_diagonal: bool = False) -> Tensor:
    """`solve`, reading only the upper or the lower triangle of `x1`. `unit_diagonal` takes its diagonal for ones."""
    return _solved(SOLVE_TRIANGULAR, x1, x2, bool(upper), bool(unit_diagonal))


def matrix_power(x: Any, n: int, /) -> Tensor:
    """Each matrix multiplied by itself `n` times. A negative `n` takes powers of the inverse."""
    x, n = as_square_matrices(x), operator.index(n)
    if n == 0:
        return astype(BROADCAST_TO(EYE_LIKE(x, x.shape[-1], x.dtype), x.shape), x.dtype)
    if n == 1:
        return astype(x, x.dtype)
    base = in_working_precision(x) if x.dtype.kind.endswith("floating") else x
    if n < 0:
        base = INV(base)
    result = base
    for bit in bin(abs(n))[3:]:
        result = MATMUL(result, result)
        if bit == "1":
            result = MATMUL(result, base)
    return rounded_like(result, x)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A read-only view of the diagonal of each matrix that is `offset` above the main one."""
    return DIAGONAL(as_matrices(x), offset)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of `diagonal`."""
    return sum(DIAGONAL(as_matrices(x), offset), axis=-1, dtype=dtype)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of each element of the vector `x1` times each of the vector `x2`."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer needs two vectors, not arrays of shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross product of the vectors of three elements that lie along `axis`."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if axis >= 0 and x1.ndim == x2.ndim > axis:
        axis -= x1.ndim
    if not -min(x1.ndim, x2.ndim) <= axis < 0 or x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"cross needs three elements along axis {axis} of both shapes, {x1.shape} and {x2.shape}")
    return CROSS(x1, x2, axis)


def _phases(vectors: Tensor) -> Tensor:
    """For each column, the phase of its largest element, as a row.

    A complex eigenvector or singular vector is defined only up to a phase, which LAPACK picks as it goes. Dividing this
    one out makes the vector a smooth function of the matrix, so that any function of it has a true derivative.
    """
    rows = vectors.ndim - 2
    return sign(TAKE_ALONG_AXIS(vectors, ARGMAX(abs(vectors), rows, True), rows))


def _with_fixed_phases(vectors: Tensor) -> Tensor:
    return vectors * conj(_phases(vectors)) if is_complex(vectors.dtype) and vectors.size else vectors


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ conj(L).mT` is the positive definite `x`, or with `upper` its adjoint."""
    x = as_square_matrices(x)
    return matrix_transpose(CHOLESKY(matrix_transpose(x))) if upper else CHOLESKY(x)


def eigh(x: Any, /) -> EigResult:
    """The ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns."""
    values, vectors = EIGH(as_square_matrices(x))
    return EigResult(values, _with_fixed_phases(vectors))


def eigvalsh(x: Any, /) -> Tensor:
    """The ascending eigenvalues of each Hermitian matrix."""
    return EIGVALSH(as_square_matrices(x))


def eig(x: Any, /) -> EigResult:
    """The complex eigenvalues of each matrix, in no set order, and its eigenvectors as columns of length one."""
    values, vectors = EIG(as_square_matrices(x))
    return EigResult(values, _with_fixed_phases(vectors))


def eigvals(x: Any, /) -> Tensor:
    """The complex eigenvalues of each matrix, in no set order."""
    return EIGVALS(as_square_matrices(x))


def qr(x: Any, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns `Q` and an upper triangular `R` whose product is `x`. With "complete", `Q` is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    return QRResult(*QR(as_matrices(x), mode))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """Orthonormal columns `U`, descending values `S` and orthonormal rows `Vh` whose product is `x`."""
    left, values, right = SVD(as_matrices(x), bool(full_matrices))
    if is_complex(left.dtype) and values.size:
        phases = _phases(left[..., : values.shape[-1]])
        left = left * conj(_padded_with_ones(phases, left.shape[-1]))
        right = right * matrix_transpose(_padded_with_ones(phases, right.shape[-2]))
    return SVDResult(left, values, right)


def _padded_with_ones(row: Tensor, length: int) -> Tensor:
    missing = length - row.shape[-1]
    return CONCAT(row, FULL_LIKE(row, (*row.shape[:-1], missing), 1, row.dtype), row.ndim - 1) if missing else row


def svdvals(x: Any, /) -> Tensor:
    """The descending singular values of each matrix."""
    return SVDVALS(as_matrices(x))


def _relative_cutoff(x: Tensor, rtol: Any) -> Tensor:
    limits = finfo(x.dtype)
    rtol = max(x.shape[-2:]) * limits.eps if rtol is None else as_operand(rtol)
    return astype(rtol, limits.dtype, copy=False) if isinstance(rtol, Tensor) else FULL_LIKE(x, (), rtol, limits.dtype)


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse of each matrix. Singular values up to `rtol` times the largest count as zero."""
    x = as_matrices(x)
    wide = in_working_precision(x)
    return rounded_like(PINV(wide, _relative_cutoff(wide, rtol), rtol is not None), x)


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values of each matrix exceed `rtol` times the largest."""
    x = in_working_precision(as_matrices(x))
    values = SVDVALS(x)
    is_kept = values > values[..., :1] * _relative_cutoff(x, rtol)[..., None]
    return SUM(is_kept, (is_kept.ndim - 1,), False)


def _norm(x: Tensor, axes: tuple[int, ...], keepdims: bool, order: float) -> Tensor:
    if order == 2:
        return NORM_POWER(SUM(squared_magnitude(x), axes, keepdims), 0.5)
    magnitudes = abs(x)
    if order == 1 or (order == math.inf and not reduced_count(x.shape, axes)):
        return SUM(magnitudes, axes, keepdims)
    if order == 0:
        return SUM(sign(magnitudes), axes, keepdims)
    if math.isinf(order):
        return (MAX if order > 0 else MIN)(magnitudes, axes, keepdims)
    return NORM_POWER(SUM(NORM_POWER(magnitudes, order), axes, keepdims), 1 / order)


def _rounded(norm: Tensor, x: Tensor) -> Tensor:
    return cast(norm, finfo(x.dtype).dtype) if x.dtype.kind.endswith("floating") and x.dtype is not norm.dtype else norm


def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The norm of order `ord` of the elements along `axis`, or of all of them."""
    x = as_tensor(x)
    return _rounded(_norm(in_working_precision(x), as_axes(axis, x.ndim), keepdims, float(ord)), x)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or inf with either sign."""
    x = as_matrices(x)
    wide, last = in_working_precision(x), x.ndim - 1
    if ord in ("fro", None):
        norm = _norm(wide, (last - 1, last), False, 2)
    elif ord in _ORDERS_OF_SINGULAR_VALUES:
        norm = _norm(SVDVALS(wide), (last - 1,), False, _ORDERS_OF_SINGULAR_VALUES[ord])
    elif ord in _ORDERS_OF_SUMS:
        axis, order = _ORDERS_OF_SUMS[ord]
        norm = _norm(_norm(wide, (x.ndim + axis,), False, 1), (last - 1,), False, order)
    else:
        raise ValueError(f"ord must be 'fro', 'nuc', or 1, 2 or inf with either sign, not {ord!r}")
    return _rounded(RESHAPE(norm, (*norm.shape, 1, 1)) if keepdims else norm, x)
