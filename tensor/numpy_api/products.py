"""Products of vectors, matrices and tensors."""

import math
import string
from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.promotion import BOOL, is_floating
from tensor.engine.storage import is_traced
from tensor.numpy_api.indexing import diagonal, sliding_window_view
from tensor.numpy_api.operands import array, flat, in_dtype, promoted
from tensor.numpy_api.table import Fixed, implements
from tensor.ops import linalg, linear_algebra, statistical, utility
from tensor.ops.checks import CHECKED
from tensor.ops.convolution import conv
from tensor.ops.creation import ones_like
from tensor.ops.elementwise import imag, isfinite, real
from tensor.ops.linear_algebra import MATMUL
from tensor.ops.manipulation import concat, moveaxis, reshape
from tensor.ops.padding import pad
from tensor.ops.searching import WHERE

_MOST_WINDOW_ELEMENTS = 1 << 20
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


def _sliding_products(signal: Tensor, weights: Tensor, mode: str) -> Tensor:
    """The products of `weights` with each window of `signal`, which is at least as long."""
    if signal.ndim != 1 or weights.ndim != 1 or not weights.size:
        raise ValueError(f"it needs two vectors that are not empty, not the shapes {signal.shape} and {weights.shape}")
    count = weights.size
    widths = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1, count - 1)}
    if mode not in widths:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    padded = pad(signal, widths[mode])
    if mode != "valid" and is_floating(weights.dtype):  # the padding's zeros must not meet an infinity or a NaN
        is_finite = isfinite(weights)
        if is_traced(is_finite):
            weights = CHECKED(weights, is_finite, f"under jit or vmap, mode {mode!r} needs a finite shorter array")
        elif not utility.all(is_finite):
            is_inside = sliding_window_view(pad(ones_like(signal, dtype=BOOL), widths[mode]), count)
            return statistical.sum(sliding_window_view(padded, count) * WHERE(is_inside, weights, 0), axis=1)
    if signal.dtype.kind == "real floating":
        return _real_products(padded, weights)
    if is_floating(signal.dtype):
        (a, b), (c, d) = ((real(x), imag(x)) for x in (padded, weights))
        return _real_products(a, c) - _real_products(b, d) + 1j * (_real_products(a, d) + _real_products(b, c))
    return sliding_window_view(padded, count) @ weights


def _real_products(signal: Tensor, weights: Tensor) -> Tensor:
    """`conv` holds all the windows of an example at once, so a long signal becomes a batch of overlapping segments."""
    count = signal.size - weights.size + 1
    if count * weights.size <= _MOST_WINDOW_ELEMENTS:
        return conv(signal[None], weights[None, None])[0]
    step = math.isqrt(count)
    end = count - count % step
    segments = signal[np.arange(0, end, step)[:, None, None] + np.arange(step + weights.size - 1)]
    products = flat(conv(segments, weights[None, None]))
    return products if end == count else concat([products, conv(signal[None, end:], weights[None, None])[0]])


def _vectors(a: Any, v: Any) -> list[Tensor]:
    return [x if x.ndim else flat(x) for x in promoted((a, v))]


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    signal, weights = sorted(_vectors(a, v), key=len, reverse=True)
    return _sliding_products(signal, weights[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = _vectors(a, v)
    return _sliding_products(a, v.conj(), mode) if len(a) >= len(v) else _sliding_products(v.conj(), a, mode)[::-1]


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
