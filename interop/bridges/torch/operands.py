"""Gives a torch function memory that it may keep and write to: a copy, or a copy-on-write clone."""

from typing import Any

import cython

from interop.bridges.core.signature import Arrays
from interop.conversions import to_torch
from tensor.core.view import View
from tensor.exchange.frameworks.torch.copy_on_write import CopyOnWriteSource, copy_on_write_source

COPY_ON_WRITE_BYTES = 64 << 10  # under this, a plain copy costs less


@cython.ccall
def is_large(array: Any) -> cython.bint:
    if isinstance(array, View):  # as XLA's operands are
        view: View = array
        return view.count() * view.element_type.itemsize >= COPY_ON_WRITE_BYTES
    return array.size * array.dtype.itemsize >= COPY_ON_WRITE_BYTES


def shared_source(array: Any) -> CopyOnWriteSource | None:
    """Only a row-major block: the elements of a broadcast could not be written to."""
    source = copy_on_write_source(array)
    return source if source is not None and source.original.is_contiguous() else None


@cython.ccall
def private_tensor(array: Any, sources: list) -> Any:
    """A tensor of the function's own. Pass `sources` to `materialize` before the array's memory is reused."""
    source = shared_source(array) if is_large(array) else None
    if source is None:
        return to_torch(array, copy=True)
    sources.append(source)
    return source.clone()


def materialize(sources: list[CopyOnWriteSource]) -> None:
    while sources:
        sources.pop().materialize()


def run_on_private_tensors(function: Any, operands: Arrays) -> Any:
    sources: list[CopyOnWriteSource] = []
    try:
        return function(*[private_tensor(operand, sources) for operand in operands])
    finally:
        if sources:
            materialize(sources)
