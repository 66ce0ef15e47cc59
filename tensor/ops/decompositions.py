"""The factorisations of `tensor.linalg`, and what is computed from them."""

from typing import Any, Literal, NamedTuple

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive, as_operand
from tensor.engine.promotion import is_complex
from tensor.ops.casting import astype
from tensor.ops.creation import as_matrices
from tensor.ops.data_types import finfo
from tensor.ops.elementwise import abs, conj, sign
from tensor.ops.filling import FULL_LIKE
from tensor.ops.matrices import as_square_matrices, matrix_primitive
from tensor.ops.operands import in_working_precision, rounded_like
from tensor.ops.reductions import SUM
from tensor.ops.searching import ARGMAX, TAKE_ALONG_AXIS
from tensor.ops.shapes import CONCAT, matrix_transpose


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


def _pinv(xp: Any, x: Any, rtol: Any, *, is_truncated: bool) -> Any:
    """`is_truncated` tells the derivative that the singular values which are dropped may be more than rounding."""
    return xp.linalg.pinv(x, rtol=rtol)


def _of_lower_triangle(name: str) -> Primitive:
    def kernel(xp: Any, x: Any) -> Any:
        keywords = {"symmetrize_input": False} if library_of(xp) == "jax" else {}  # JAX alone would read both
        return getattr(xp.linalg, name)(x, **keywords)

    return matrix_primitive(name, kernel, getattr(np.linalg, name))


CHOLESKY = _of_lower_triangle("cholesky")
EIGH = _of_lower_triangle("eigh")
EIGVALSH = _of_lower_triangle("eigvalsh")
# NumPy would give real eigenvalues a real dtype.
EIG = matrix_primitive("eig", lambda xp, x: [part + 0j for part in xp.linalg.eig(x)])
EIGVALS = matrix_primitive("eigvals", lambda xp, x: xp.linalg.eigvals(x) + 0j)
QR = matrix_primitive("qr", lambda xp, x, *, mode: xp.linalg.qr(x, mode=mode), np.linalg.qr)
SVD = matrix_primitive("svd", lambda xp, x, *, full_matrices: xp.linalg.svd(x, full_matrices=full_matrices))
SVDVALS = matrix_primitive("svdvals", lambda xp, x: xp.linalg.svdvals(x), np.linalg.svdvals)
PINV = Primitive("pinv", _pinv)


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
