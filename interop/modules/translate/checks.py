"""The checks that torch's kernels make of values: of indices, integer divisors and factorisations.

Each check becomes a result of the trace, and `enforcing.py` acts on it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import torch

from interop.modules.translate.errors import place_of, users_line
from interop.modules.translate.graph import Value, computed
from interop.modules.translate.ops.table import Array

_ALONG_AN_AXIS = frozenset(
    {"gather", "scatter", "scatter_add", "scatter_reduce"}
    | {"index_select", "index_add", "index_copy", "index_reduce", "index_fill"}
)
_DIVISIONS = frozenset({"div", "floor_divide", "remainder", "fmod"})


class Check(NamedTuple):
    has_passed: Value
    error_type: type[Exception]
    message: str


def checks_of(op: Any, arguments: dict[str, Any], result: Any) -> Iterator[Check]:
    """For an op that writes to nothing, given values for its tensors."""
    name = op.overloadpacket.__name__
    x: Any = arguments.get("self")
    if name in _ALONG_AN_AXIS:
        extent = x.shape[arguments["dim"]] if x.shape else 1
        yield in_range(op, arguments["index"], extent, may_be_negative=name == "index_fill")
    elif name in ("index", "index_put", "_index_put_impl"):
        for index, extent in zip(arguments["indices"], x.shape, strict=False):
            if index is not None and index.dtype not in (torch.bool, torch.uint8):
                yield in_range(op, index, extent, may_be_negative=True)
    elif name in ("take", "put"):
        yield in_range(op, arguments["index"], torch.Size(x.shape).numel(), may_be_negative=True)
    elif name in ("embedding", "_embedding_bag", "_embedding_bag_forward_only"):
        yield in_range(op, arguments["indices"], arguments["weight"].shape[0])
    elif name in ("nll_loss_forward", "nll_loss2d_forward"):
        yield in_range(op, arguments["target"], x.shape[min(len(x.shape) - 1, 1)], ignored=arguments["ignore_index"])
    elif name in _DIVISIONS and isinstance(divisor := arguments["other"], Value) and not result.is_inexact:
        yield _check(ZeroDivisionError, f"{op} divides an integer by zero", jnp.all, divisor)


def in_range(op: Any, index: Value, extent: int, may_be_negative: bool = False, ignored: int | None = None) -> Check:
    message = f"an index of {op} is out of range for size {extent}"
    return _check(IndexError, message, _are_between, index, -extent if may_be_negative else 0, extent, ignored)


def factorised(name: str, info: Value) -> Check:
    """`info` is LAPACK's, which is zero on success."""
    message = f"{name} got a matrix that is singular, or not positive definite"
    return _check(torch.linalg.LinAlgError, message, _are_between, info, 0, 1, None)


def _check(error_type: type[Exception], message: str, test: Any, *args: Any) -> Check:
    return Check(computed(test, *args, shape=(), dtype=torch.bool), error_type, message + place_of(users_line()))


def _are_between(index: Array, start: int, stop: int, ignored: int | None) -> Array:
    index = index.astype(jnp.promote_types(index.dtype, jnp.int32))
    is_valid = (start <= index) & (index < stop)
    return jnp.all(is_valid if ignored is None else is_valid | (index == ignored))
