"""The batches of `vectorize=True` and `is_grads_batched`, which come from torch's older vmap.

That one has no way to give a Function a rule, or to unwrap a batch. But it runs an op that it does not know once for
each row, and stacks the results. So one such op takes the rows out, and puts them back.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from interop.bridges.core.signature import Arrays
from interop.bridges.torch.private import is_transformed

_thread = threading.local()
_library = torch.library.Library("tensorferry", "FRAGMENT")
_library.define("each_row(Tensor batch, Tensor like) -> Tensor")
_library.impl("each_row", lambda row, like: _thread.visit(row, like), "CompositeImplicitAutograd")


def is_batch(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor or is_transformed(tensor):
        return False
    try:
        tensor.data_ptr()
    except RuntimeError:
        return tensor.layout is torch.strided
    return False


def _each_row(visit: Callable[[Any, Any], Any], batch: torch.Tensor, like: Any) -> torch.Tensor:
    _thread.visit = visit
    try:
        return torch.ops.tensorferry.each_row(batch, like)
    finally:
        del _thread.visit


def over_rows(function: Callable[..., list[Any]], batches: Arrays) -> list[Any]:
    """`function`, applied to all rows at once by `torch.vmap`."""
    # Batched in every way that any of them is.
    like: Any = sum(batch.new_zeros((), dtype=torch.int8) for batch in batches)

    def stacked(batch: torch.Tensor) -> torch.Tensor:
        rows: list[torch.Tensor] = []

        def take(row: torch.Tensor, placeholder: torch.Tensor) -> torch.Tensor:
            rows.append(row)
            return placeholder

        _each_row(take, batch, like)
        return torch.stack(rows)

    def batched(stack: torch.Tensor) -> torch.Tensor:
        rows = iter(stack.unbind())
        return _each_row(lambda *_: next(rows), like, like)

    return [batched(stack) for stack in torch.vmap(function)(*map(stacked, batches))]
