"""`numpy.linalg` and `numpy.fft`."""

import functools
import math
import operator
from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.promotion import is_complex
from tensor.numpy_api.operands import array, beside, flat, in_dtype, numpys_float, promoted, values
from tensor.numpy_api.products import dot
from tensor.numpy_api.table import Fixed, Function, implements
from tensor.numpy_api.ufunc_methods import call
from tensor.ops import fft
from tensor.ops import linalg as ops
from tensor.ops.creation import as_matrices, tril, triu
from tensor.ops.data_types import finfo
from tensor.ops.elementwise import conj, real, sign
from tensor.ops.indexing import take_along_axis
from tensor.ops.manipulation import expand_dims, moveaxis
from tensor.ops.operands import in_working_precision
from tensor.ops.padding import pad
from tensor.ops.searching import WHERE, argmax

_GIVES_REAL_EIGENVALUES = np.linalg.eigvals(np.ones((1, 1))).dtype.kind == "f"  # newer versions are always complex

implements(np.linalg.diagonal)(ops.diagonal)
implements(np.linalg.trace)(ops.trace)
implements(np.matrix_transpose, np.linalg.matrix_transpose)(ops.matrix_transpose)
implements(np.linalg.matmul)(lambda x1, x2, /: call(np.matmul, x1, x2))
implements(np.linalg.vecdot)(lambda x1, x2, /, *, axis=-1: call(np.vecdot, x1, x2, axis=axis))


def _on_floats(function: Function) -> Function:
    return lambda x, /, **keywords: function(numpys_float(x), **keywords)


def _on_promoted(function: Function) -> Function:
    return lambda x1, x2, /, **keywords: function(*promoted((x1, x2)), **keywords)


for _name in ("det", "slogdet", "inv", "svdvals", "matrix_norm", "vector_norm"):
    implements(getattr(np.linalg, _name))(_on_floats(getattr(ops, _name)))
for _name in ("outer", "cross", "tensordot"):
    implements(getattr(np.linalg, _name))(_on_promoted(getattr(ops, _name)))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    return ops.solve(*promoted((numpys_float(a), numpys_float(b))))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Tensor:
    x = ops.as_square_matrices(a)
    if n < 0:
        return ops.matrix_power(numpys_float(x), n)
    if n > 1:
        x = in_dtype(x, np.matmul.resolve_dtypes((x.dtype.dtype, x.dtype.dtype, None))[-1])
    return x if operator.index(n) == 1 else ops.matrix_power(x, n)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Fixed = None) -> Tensor:
    return functools.reduce(dot, arrays)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: Fixed = False, **keywords: Any) -> Tensor:
    if rcond is not None and keywords:
        raise ValueError("give `rcond` or `rtol`, and not both")
    return ops.pinv(numpys_float(a), **(keywords or {"rtol": 1e-15 if rcond is None else rcond}))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Fixed = False, *, rtol: Any = None) -> Tensor:
    x = numpys_float(A)
    if x.ndim < 2:
        return (x != 0).any().astype("int64")
    if tol is None:
        return ops.matrix_rank(x, rtol=rtol)
    if rtol is not None:
        raise ValueError("give `tol` or `rtol`, and not both")
    return (ops.svdvals(x) > array(tol)[..., None]).sum(-1)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Tensor, ...]:
    a, b = promoted((numpys_float(a), numpys_float(b)))
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise ops.LinAlgError(f"lstsq needs a matrix, and a vector or a matrix, not the shapes {a.shape} and {b.shape}")
    rtol = finfo(a).eps if rcond is not None and rcond < 0 else rcond
    solution, rank = ops.pinv(a, rtol=rtol) @ b, ops.matrix_rank(a, rtol=rtol).astype("int32")
    errors = flat((abs(b - a @ solution) ** 2).sum(0))
    has_residuals = a.shape[0] > a.shape[1] and values(rank) == a.shape[1]
    return solution, errors if has_residuals else errors[:0], rank, ops.svdvals(a)


@implements(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    return ops.qr(numpys_float(a)).R if mode == "r" else ops.qr(numpys_float(a), mode=mode)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = numpys_float(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return ops.vector_norm(x, axis=axes, keepdims=bool(keepdims), ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"a norm is of one axis or of two, not of {len(axes)}")
    result = ops.matrix_norm(moveaxis(x, axes, (-2, -1)), ord="fro" if ord == "f" else ord)
    return expand_dims(result, axes) if keepdims else result


def _keeping_real(pivots: Tensor) -> Tensor:
    """Factors of one, whose derivatives turn a complex vector's phase so that its pivot stays real.

    A vector is defined only up to a phase, and LAPACK picks the one that makes a certain element real. With these
    factors the values are still NumPy's, and the derivative is that of LAPACK's choice.
    """
    pivots = WHERE(abs(pivots) > math.sqrt(finfo(pivots).eps), pivots, 1)
    return conj(sign(pivots)) * WHERE(real(pivots) < 0, -1, 1)


def _hermitian(a: Any, triangle: str) -> Tensor:
    """The Hermitian matrices that `triangle` stands for. NumPy reads no other element, so no other gets a gradient."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    x = ops.as_square_matrices(numpys_float(a))
    strict = tril(x, k=-1) if triangle.upper() == "L" else triu(x, k=1)
    return strict + conj(strict.mT) + real(triu(tril(x)))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Tensor:
    return ops.cholesky(_hermitian(a, "U" if upper else "L"), upper=upper)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    return ops.eigvalsh(_hermitian(a, UPLO))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> ops.EigResult:
    eigenvalues, vectors = ops.EIGH(_hermitian(a, UPLO))
    is_upper = UPLO.upper() == "U"
    if is_upper:  # from that triangle LAPACK finds vectors of other signs, which only NumPy can tell
        turn = values(vectors).conj().mT @ np.linalg.eigh(values(a), "U").eigenvectors
        vectors = vectors @ beside(vectors, turn)
    if is_complex(vectors.dtype):
        vectors = vectors * _keeping_real(vectors[..., -1:, :] if is_upper else vectors[..., :1, :])
    return ops.EigResult(eigenvalues, vectors)


def _real_if_possible(a: Any, eigenvalues: Tensor, *others: Tensor) -> list[Tensor]:
    parts = [eigenvalues, *others]
    is_real = _GIVES_REAL_EIGENVALUES and not is_complex(array(a).dtype) and not values(eigenvalues).imag.any()
    return [real(part) for part in parts] if is_real else parts


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Tensor:
    return _real_if_possible(a, ops.eigvals(numpys_float(a)))[0]


@implements(np.linalg.eig)
def eig(a: Any) -> ops.EigResult:
    eigenvalues, vectors = ops.EIG(ops.as_square_matrices(numpys_float(a)))
    if vectors.size:
        rows = argmax(abs(vectors) * (vectors.imag == 0), axis=-2, keepdims=True)
        vectors = vectors * _keeping_real(take_along_axis(vectors, rows, axis=-2))
    return ops.EigResult(*_real_if_possible(a, eigenvalues, vectors))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: Fixed = False) -> Any:
    x = as_matrices(numpys_float(a))
    if not compute_uv:
        return ops.svdvals(x)
    left, singular_values, right = ops.SVD(x, bool(full_matrices))
    if is_complex(x.dtype) and x.size:
        (rows, columns), count = x.shape[-2:], singular_values.shape[-1]
        factors = _keeping_real(conj(right[..., :1].mT) if rows >= columns else left[..., :1, :count])
        left = left * pad(factors, {-1: (0, left.shape[-1] - count)}, constant_values=1)
        right = right * pad(conj(factors), {-1: (0, right.shape[-2] - count)}, constant_values=1).mT
    return ops.SVDResult(left, singular_values, right)


def _along_one_axis(transform: Function) -> Function:
    def along_axis(a: Any, n: int | None = None, axis: int = -1, norm: Any = None, out: Fixed = None) -> Tensor:
        return transform(a, n=n, axis=axis, norm=norm or "backward")

    return along_axis


def _along_axes(transform: Function, default_axes: tuple[int, int] | None) -> Function:
    def along_axes(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Fixed = None) -> Tensor:
        return transform(in_working_precision(array(a)), s=s, axes=axes, norm=norm or "backward")

    return along_axes


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(np.fft, _name))(_along_one_axis(getattr(fft, _name)))
for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, f"{_name}n"))(_along_axes(getattr(fft, f"{_name}n"), None))
    implements(getattr(np.fft, f"{_name}2"))(_along_axes(getattr(fft, f"{_name}n"), (-2, -1)))
implements(np.fft.fftshift)(lambda x, axes=None: fft.fftshift(x, axes=axes))
implements(np.fft.ifftshift)(lambda x, axes=None: fft.ifftshift(x, axes=axes))
