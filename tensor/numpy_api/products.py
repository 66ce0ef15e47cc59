"""Products of vectors, matrices and tensors."""

import string
from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.promotion import is_floating
from tensor.numpy_api.indexing import diagonal, sliding_window_view
from tensor.numpy_api.operands import array, flat, in_dtype, promoted
from tensor.numpy_api.table import Fixed, implements
from tensor.ops import linalg, linear_algebra, statistical
from tensor.ops.linear_algebra import MATMUL
from tensor.ops.manipulation import moveaxis, reshape
from tensor.ops.padding import pad
from tensor.ops.sequences import CONVOLVE

_LABELS = string.ascii_uppercase + string.ascii_lowercase  # in the order of the numbers that stand for them


@implements(np.dot)
def dot(a: Any, b: Any, out: Fixed = None) -> Tensor:
    a, b = promoted((a, b))
    if not a.ndim or not b.ndim:
        return a * b
    return MATMUL(a, b) if b.ndim <= 2 else linear_algebra.tensordot(a, b, axes=((-1,), (-2,)))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Tensor:
    return linear_algebra.vecdot(*map(flat, promoted((a, b))))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Tensor:
    a, b = promoted((a, b))
    return linear_algebra.tensordot(a, b, axes=((-1,), (-1,))) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: Any, b: Any, out: Fixed = None) -> Tensor:
    return linalg.outer(*map(flat, promoted((a, b))))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    return linear_algebra.tensordot(*promoted((a, b)), axes=tuple(axes) if isinstance(axes, np.ndarray) else axes)


@implements(np.kron)
def kron(a: Any, b: Any) -> Tensor:
    a, b = promoted((a, b))
    first, second = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    product = reshape(a, [n for size in first for n in (size, 1)]) * reshape(
        b, [n for size in second for n in (1, size)]
    )
    return reshape(product, [m * n for m, n in zip(first, second, strict=True)])


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted((a, b))
    return moveaxis(linalg.cross(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)), -1, axisc)


def _vectors(a: Any, v: Any) -> list[Tensor]:
    vectors = [x if x.ndim else flat(x) for x in promoted((a, v))]
    if any(x.ndim != 1 or not x.size for x in vectors):
        shapes = " and ".join(str(x.shape) for x in vectors)
        raise ValueError(f"it needs two vectors that are not empty, not the shapes {shapes}")
    return vectors


def _convolved(signal: Tensor, weights: Tensor, mode: str) -> Tensor:
    """`signal` is at least as long as `weights`."""
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    if mode == "same":
        start = (weights.size - 1) // 2
        return _convolved(signal, weights, "full")[start : start + signal.size]
    if is_floating(signal.dtype):
        return CONVOLVE(signal, weights, mode)
    padded = pad(signal, weights.size - 1) if mode == "full" else signal
    return sliding_window_view(padded, weights.size) @ weights[::-1]


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    signal, weights = sorted(_vectors(a, v), key=len, reverse=True)
    return _convolved(signal, weights, mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = _vectors(a, v)
    return _convolved(a, v.conj()[::-1], mode) if len(a) >= len(v) else _convolved(v.conj(), a[::-1], mode)[::-1]


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Fixed = None) -> Tensor:
    return statistical.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


def _subscripts(labels: Any) -> str:
    if any(label is not Ellipsis and not 0 <= label < len(_LABELS) for label in labels):
        raise ValueError(f"einsum's labels run from 0 to {len(_LABELS) - 1}, and these do not: {labels}")
    return "".join(["..." if label is Ellipsis else _LABELS[label] for label in labels])


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Fixed = None,
    optimize: Any = False,  # it changes only the order of the products, which ours always chooses
    dtype: Any = None,
    order: Fixed = "K",
    casting: Any = "safe",
) -> Tensor:
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:  # each array is followed by its labels, and the output's may come last
        subscripts, arrays = ",".join(map(_subscripts, operands[1::2])), operands[: len(operands) - 1 : 2]
        if len(operands) % 2:
            subscripts += "->" + _subscripts(operands[-1])
    if dtype is not None and not all(np.can_cast(array(x).dtype, dtype, casting) for x in arrays):
        raise TypeError(f"the operands cannot become {np.dtype(dtype)} with casting={casting!r}")
    return linear_algebra.einsum(subscripts, *[in_dtype(x, dtype) for x in promoted(arrays)])
