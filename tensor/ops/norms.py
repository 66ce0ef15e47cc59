"""The norms of `tensor.linalg`. At zero, where they have a kink, their gradient is zero."""

import math
from typing import Any

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.dispatch import as_tensor
from tensor.ops.creation import as_matrices
from tensor.ops.data_types import finfo
from tensor.ops.decompositions import SVDVALS
from tensor.ops.elementwise import abs, sign
from tensor.ops.operands import cast, in_working_precision
from tensor.ops.reductions import MAX, MIN, SUM, Axis, reduced_count
from tensor.ops.shapes import RESHAPE
from tensor.ops.statistics import NORM_POWER, squared_magnitude

# Each norm of a matrix that is not Frobenius's: the order that it takes of the singular values, or else the axis that
# it sums magnitudes along and the order that it takes of those sums.
_ORDERS_OF_SINGULAR_VALUES = {2: math.inf, -2: -math.inf, "nuc": 1}
_ORDERS_OF_SUMS = {1: (-2, math.inf), -1: (-2, -math.inf), math.inf: (-1, math.inf), -math.inf: (-1, -math.inf)}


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
