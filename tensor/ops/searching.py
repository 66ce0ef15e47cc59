"""The searching chapter: finding elements, and choosing between them."""

from typing import Any, Literal

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive, as_tensor, as_values
from tensor.engine.operand_rules import COMPARED, PROMOTED, WIDENED
from tensor.engine.promotion import BOOL
from tensor.ops.data_types import astype
from tensor.ops.indexing import take
from tensor.ops.operands import Axis, ordered

__all__ = ["argmax", "argmin", "count_nonzero", "nonzero", "searchsorted", "where"]


def _position_of_extreme(name: str) -> Primitive:
    def kernel(xp: Any, x: Any, *, axis: int | None, keepdims: bool) -> Any:
        return getattr(xp, name)(xp.astype(x, xp.uint8) if x.dtype == xp.bool else x, axis=axis, keepdims=keepdims)

    return Primitive(name, kernel, WIDENED)


def truth_reduction(name: str) -> Primitive:
    def kernel(xp: Any, x: Any, *, axis: tuple[int, ...] | None, keepdims: bool) -> Any:
        return getattr(xp, name)(x, axis=axis, keepdims=keepdims)

    return Primitive(name, kernel, WIDENED)


def _nonzero(xp: Any, x: Any) -> Any:
    if library_of(xp) == "jax":
        raise TypeError(
            "under autodiff.jit no shape can depend on values, as that of nonzero or a unique function does; "
            "use tensor.where with a mask, or call it outside the jitted function"
        )
    return xp.nonzero(x)


ARGMAX = _position_of_extreme("argmax")
ARGMIN = _position_of_extreme("argmin")
COUNT_NONZERO = truth_reduction("count_nonzero")
NONZERO = Primitive("nonzero", _nonzero)
SEARCHSORTED = Primitive(
    "searchsorted",
    lambda xp, x1, x2, *, side: xp.astype(xp.searchsorted(x1, x2, side=side), xp.int64),  # JAX gives int32
    COMPARED,
)
WHERE = Primitive(
    "where", lambda xp, condition, x1, x2: xp.where(condition, x1, x2), PROMOTED._replace(first_promoted=1)
)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element along `axis`, or in the flattened array."""
    return ARGMAX(ordered(as_values(x)), axis, keepdims)


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element along `axis`, or in the flattened array."""
    return ARGMIN(ordered(as_values(x)), axis, keepdims)


def reduce_truth(primitive: Primitive, x: Any, axis: Axis, keepdims: bool) -> Tensor:
    x = as_values(x)
    return primitive(x, None if axis is None else as_axes(axis, x.ndim), keepdims)


def count_nonzero(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """How many elements along `axis` are other than zero."""
    return reduce_truth(COUNT_NONZERO, x, axis, keepdims)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are other than zero, as one array for each axis."""
    return NONZERO(as_values(x))


def searchsorted(x1: Any, x2: Any, /, *, side: Literal["left", "right"] = "left", sorter: Any = None) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`. If `x1` is not sorted, `sorter` holds its `argsort`."""
    x1 = ordered(as_values(x1))
    if x1.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not an array of shape {x1.shape}")
    return SEARCHSORTED(x1 if sorter is None else take(x1, sorter), x2, side)


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """The elements of `x1` where `condition` is true, and those of `x2` elsewhere."""
    condition = as_tensor(condition)
    return WHERE(condition if condition.dtype is BOOL else astype(condition, BOOL), x1, x2)
