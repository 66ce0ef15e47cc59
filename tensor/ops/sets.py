"""The chapter of set functions, which are built on sorting. Each NaN is unique."""

from typing import Any, NamedTuple

from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY
from tensor.engine.backends import device_of
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import COMPARED
from tensor.engine.promotion import INT64, is_complex
from tensor.ops.creation import FULL_LIKE
from tensor.ops.elementwise import imag, real
from tensor.ops.indexing import SCATTER, TAKE
from tensor.ops.manipulation import CONCAT, RESHAPE
from tensor.ops.searching import NONZERO
from tensor.ops.sorting import ARGSORT, SORT
from tensor.ops.statistical import CUMULATIVE_SUM

__all__ = ["isin", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


def _group_starts(xp: Any, grouped: Any) -> tuple[Any, Any]:
    """Which elements of a vector differ from the one before, as a mask and as indices."""
    first = xp.ones((min(grouped.shape[0], 1),), dtype=xp.bool, device=device_of(grouped))
    is_start = xp.concat([first, grouped[1:] != grouped[:-1]])
    return is_start, NONZERO.kernel(xp, is_start)[0]


GROUP_STARTS = Primitive("group_starts", _group_starts)
ISIN = Primitive("isin", lambda xp, x1, x2, *, invert: xp.isin(x1, x2, invert=invert), COMPARED)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """For each element of `x1`, whether it is among those of `x2`; with `invert`, whether it is not."""
    return ISIN(x1, x2, invert)


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _order_of(flat: Tensor, stable: bool) -> Tensor:
    """The indices that bring equal elements together."""
    if not is_complex(flat.dtype):
        return ARGSORT(flat, 0, False, stable)
    by_imaginary_part = ARGSORT(imag(flat), 0, False, stable)
    return TAKE(by_imaginary_part, ARGSORT(TAKE(real(flat), by_imaginary_part, 0), 0, False, True), 0)


def _grouped(x: Any) -> Tensor:
    flat = RESHAPE(x, (-1,))
    return TAKE(flat, _order_of(flat, True), 0) if is_complex(flat.dtype) else SORT(flat, 0, False, False)


def _group_sizes(starts: Tensor, total: int) -> Tensor:
    edges = CONCAT(starts, FULL_LIKE(starts, (1,), total, INT64), 0)
    return edges[1:] - edges[:-1]


def _groups(x: Tensor, stable: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct values, an index of each, each element's value as an index, and where the sorted groups start."""
    flat = RESHAPE(x, (-1,))
    order = _order_of(flat, stable)
    is_start, starts = GROUP_STARTS(TAKE(flat, order, 0))
    indices = TAKE(order, starts, 0)
    inverse = SCATTER(order, CUMULATIVE_SUM(is_start, 0) - 1, order, (ARRAY,))
    return TAKE(flat, indices, 0), indices, RESHAPE(inverse, x.shape), starts


def unique_values(x: Any, /) -> Tensor:
    """The distinct values of `x`, sorted. The gradient of each goes to its first occurrence."""
    grouped = _grouped(x)
    return TAKE(grouped, GROUP_STARTS(grouped)[1], 0)


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    grouped = _grouped(x)
    starts = GROUP_STARTS(grouped)[1]
    return UniqueCountsResult(TAKE(grouped, starts, 0), _group_sizes(starts, grouped.size))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """`unique_values`, and for each element of `x` the index of its value."""
    x = as_tensor(x)
    values, _, inverse, _ = _groups(x, stable=x._key is not None)  # only a gradient can tell equal elements apart
    return UniqueInverseResult(values, inverse)


def unique_all(x: Any, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs in the flattened array, the inverse indices, and the counts."""
    x = as_tensor(x)
    values, indices, inverse, starts = _groups(x, stable=True)
    return UniqueAllResult(values, indices, inverse, _group_sizes(starts, x.size))
