"""The chapter of utility functions."""

import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_operand, as_tensor
from tensor.engine.promotion import BOOL
from tensor.ops.creation import full
from tensor.ops.data_types import astype, result_type
from tensor.ops.indexing import SLICE
from tensor.ops.manipulation import CONCAT
from tensor.ops.operands import Axis, along, with_extent
from tensor.ops.searching import reduce_truth, truth_reduction

__all__ = ["all", "any", "diff"]

ALL = truth_reduction("all")
ANY = truth_reduction("any")


def all(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Whether every element along `axis` is other than zero."""
    return reduce_truth(ALL, x, axis, keepdims)


def any(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Whether some element along `axis` is other than zero."""
    return reduce_truth(ANY, x, axis, keepdims)


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Tensor:
    """Each element less the one before it along `axis`, taken `n` times, after `prepend` and `append` are joined on."""
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    if operator.index(n) < 0:
        raise ValueError(f"diff cannot be taken {n} times")
    if prepend is not None or append is not None:
        x = CONCAT(*_edge(prepend, x, axis), x, *_edge(append, x, axis), axis)
    later, earlier = along(axis, slice(1, None)), along(axis, slice(None, -1))
    for _ in range(min(n, x.shape[axis])):
        x = SLICE(x, later) != SLICE(x, earlier) if x.dtype is BOOL else SLICE(x, later) - SLICE(x, earlier)
    return x if n else astype(x, x.dtype)


def _edge(values: Any, x: Tensor, axis: int) -> list[Tensor]:
    if values is None:
        return []
    values = as_operand(values)
    if isinstance(values, Tensor) and values.ndim:
        return [values]
    return [full(with_extent(x.shape, axis, 1), values, dtype=result_type(x, values), device=x.device)]
