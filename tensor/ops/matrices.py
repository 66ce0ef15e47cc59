"""Inverses, determinants, powers and the small products of `tensor.linalg`."""

import operator
from typing import Any, NamedTuple

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.backends import device_of
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.ops.casting import astype
from tensor.ops.contractions import DIAGONAL
from tensor.ops.creation import EYE_LIKE, as_matrices
from tensor.ops.manipulation import STACK
from tensor.ops.operands import in_working_precision, rounded_like
from tensor.ops.products import MATMUL
from tensor.ops.reductions import sum
from tensor.ops.shapes import BROADCAST_TO


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _cofactors(xp: Any, x: Any) -> Any:
    """Through the singular values, which needs no inverse."""
    left, values, right = xp.linalg.svd(x)
    is_own = xp.eye(x.shape[-1], dtype=xp.bool, device=device_of(x))
    others = xp.prod(xp.where(is_own, 1, values[..., None, :]), axis=-1)
    phase = xp.linalg.det(left) * xp.linalg.det(right)
    return phase[..., None, None] * xp.conj((left * others[..., None, :]) @ right)


def _cofactors_on_host(x: np.ndarray) -> np.ndarray:
    """Through the inverse, which is ten times as quick, unless a determinant is zero or out of range."""
    wide = x.astype(np.promote_types(x.dtype, np.float64), copy=False)
    determinants = np.linalg.det(wide)
    is_regular = np.isfinite(determinants).all() and (abs(determinants) >= np.finfo(np.float64).tiny).all()
    if is_regular or not np.isfinite(x).all():
        return (determinants[..., None, None] * np.linalg.inv(wide).mT).astype(x.dtype, copy=False)
    return _cofactors(np, x)


def _cross(x1: Tensor, x2: Tensor, *, axis: int) -> Tensor:
    """`axis` is counted from the end."""
    trailing = (slice(None),) * (-1 - axis)
    first, second = ([x[(..., position, *trailing)] for position in range(3)] for x in (x1, x2))
    components = [first[one] * second[other] - first[other] * second[one] for one, other in ((1, 2), (2, 0), (0, 1))]
    return STACK(*components, components[0].ndim + 1 + axis)


def matrix_primitive(name: str, kernel: Any, on_host: Any = None) -> Primitive:
    """An op of LAPACK's, which has only floats of 32 bits and more."""
    return Primitive(name, kernel, on_host=on_host, promote="floating", widen=True)


DET = matrix_primitive("det", lambda xp, x: xp.linalg.det(x), np.linalg.det)
SLOGDET = matrix_primitive("slogdet", lambda xp, x: xp.linalg.slogdet(x), np.linalg.slogdet)
INV = matrix_primitive("inv", lambda xp, x: xp.linalg.inv(x), np.linalg.inv)
# The system is the matrices and their right-hand sides, also matrices. As one operand they share a backward solve.
SOLVE = matrix_primitive("solve", lambda xp, *system: xp.linalg.solve(*system), np.linalg.solve)
COFACTORS = matrix_primitive("cofactors", _cofactors, _cofactors_on_host)  # the derivative of det
CROSS = Primitive("cross", _cross, promote="common", widen=True, composed=True)


def as_square_matrices(x: Any) -> Tensor:
    """`x`, if it is a square matrix or a stack of them."""
    x = as_tensor(x)
    shape = x.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise np.linalg.LinAlgError(f"this function needs square matrices, not an array of shape {shape}")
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


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The `x` for which `x1 @ x` equals `x2`. Only with one dimension is `x2` a vector."""
    x1, x2 = as_square_matrices(x1), as_tensor(x2)
    if not x2.ndim or x2.shape[-2:][0] != x1.shape[-1]:
        raise ValueError(f"cannot solve matrices of shape {x1.shape} for a right-hand side of shape {x2.shape}")
    return SOLVE(x1, x2[:, None])[..., 0] if x2.ndim == 1 else SOLVE(x1, x2)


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
