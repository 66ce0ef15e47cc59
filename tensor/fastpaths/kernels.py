"""Other spellings of some kernels, which NumPy runs several times as quickly as the plain ones."""

import functools
from typing import Any

import numpy as np

from tensor.host.workers import thread_count
from tensor.ops.linalg import COFACTORS
from tensor.ops.operands import double_precision
from tensor.ops.sorting import ARGSORT, SORT, descending_order

_FEWEST_FOR_SCIPY = 2048  # elements
_FEWEST_FOR_THREADS = 1 << 16
_FEWEST_TO_INSPECT = 512  # fewer are sorted before we could find out how best to sort them


def keep_where(condition: Any, x: Any) -> Any:
    """`where(condition, x, 0)` on the bits of `x`, so that no branch can be mispredicted."""
    bits = f"u{x.dtype.itemsize}"
    return (x.view(bits) * condition.astype(bits)).view(x.dtype)


def where(condition: Any, x1: Any, x2: Any) -> Any:
    bits = f"u{x1.dtype.itemsize}"
    return (keep_where(condition, x1.view(bits) ^ x2.view(bits)) ^ x2.view(bits)).view(x1.dtype)


def logaddexp(x1: Any, x2: Any) -> Any:
    """NumPy's own is not vectorised."""
    gap = keep_where(x1 != x2, x1 - x2)  # zero between equal infinities
    return np.log1p(np.exp(-np.abs(gap))) + np.maximum(x1, x2)


POWERS = {
    -1: np.reciprocal,
    0.5: lambda x: np.sqrt(where(x == -np.inf, -x, x + 0)),  # unlike a root, a power is positive at -inf and at -0
    2: np.square,
    3: lambda x: np.square(x) * x,
    4: lambda x: np.square(np.square(x)),
}


def fourier_transform(name: str, xp: Any, x: np.ndarray, *, n: int, axis: int, norm: str) -> np.ndarray:
    if x.size < _FEWEST_FOR_SCIPY:
        return getattr(np.fft, name)(x, n, axis, norm)
    import scipy.fft  # it has threads, and unlike NumPy never takes float32 through float64

    return getattr(scipy.fft, name)(x, n, axis, norm, workers=thread_count() if x.size >= _FEWEST_FOR_THREADS else 1)


def cofactors(xp: Any, x: np.ndarray) -> np.ndarray:
    """Through the inverse, unless a determinant is zero or out of range."""
    wide = x.astype(double_precision(x), copy=False)
    determinants = np.linalg.det(wide)
    if np.isfinite(determinants).all() and (abs(determinants) >= np.finfo(np.float64).tiny).all():
        return (determinants[..., None, None] * np.linalg.inv(wide).mT).astype(x.dtype, copy=False)
    return COFACTORS.kernel(xp, x)


def sort(xp: Any, x: np.ndarray, *, axis: int, descending: bool, stable: bool) -> np.ndarray:
    """NumPy's unstable sort is vectorised. It will do unless there is a -0, the only number that equals another."""
    if x.itemsize == 1:  # their stable sort is a radix sort, and the quicker one
        stable = True
    elif stable and x.size >= _FEWEST_TO_INSPECT:
        stable = x.dtype.kind == "f" and bool(np.signbit(x[x == 0]).any())
    return SORT.kernel(xp, x, axis=axis, descending=descending, stable=stable)


def argsort(xp: Any, x: np.ndarray, *, axis: int, descending: bool, stable: bool) -> np.ndarray:
    if not stable:
        return ARGSORT.kernel(xp, x, axis=axis, descending=descending, stable=stable)
    order_of = functools.partial(_stable_order, axis=axis)
    return descending_order(order_of, x, axis) if descending else order_of(x)


def _is_shuffled(lines: np.ndarray) -> bool:
    """Whether NumPy's stable sort would be slow: it is quick on short lines, narrow integers and ordered runs."""
    if lines.size < _FEWEST_TO_INSPECT or lines.shape[-1] < 32 or lines.itemsize < 4 or lines.shape[-1] >= 2**31:
        return False
    return lines.size < 8 * int(np.count_nonzero(lines[..., 1:] < lines[..., :-1])) < 7 * lines.size


def _stable_order(x: np.ndarray, axis: int) -> np.ndarray:
    """NumPy's unstable sorts are vectorised, so it pays to use them and then put the indices of ties in order."""
    lines = x.swapaxes(axis, -1)
    if not _is_shuffled(lines):
        return x.argsort(axis, stable=True)
    order, in_order = lines.argsort(), np.sort(lines)
    rises = (in_order[..., 1:] != in_order[..., :-1]) & (in_order[..., :-1] == in_order[..., :-1])  # NaNs tie
    if not rises.all():
        order[..., 1:] |= rises.cumsum(-1) << 32
        order.sort()
        order &= 2**32 - 1
    return order.swapaxes(axis, -1)
