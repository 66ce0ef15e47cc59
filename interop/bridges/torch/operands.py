"""Gives a torch function memory that it may keep and write to: a copy, or a loan that turns into one when it must."""

from typing import Any

import cython

from interop.bridges.core.signature import Arrays
from interop.conversions import to_torch
from tensor.core.view import View
from tensor.exchange.frameworks.torch.copy_on_write import CopyOnWriteSource, copy_on_write_source

LENT_FROM_BYTES = 64 << 10  # under this, a copy costs less than a loan


@cython.ccall
def is_large(array: Any) -> cython.bint:
    if isinstance(array, View):  # as XLA's operands are
        view: View = array
        return view.count() * view.element_type.itemsize >= LENT_FROM_BYTES
    return array.size * array.dtype.itemsize >= LENT_FROM_BYTES


def lend_whole(array: Any) -> CopyOnWriteSource | None:
    """Only a row-major block: the elements of a broadcast could not be written to."""
    loan = copy_on_write_source(array)
    return loan if loan is not None and loan.original.is_contiguous() else None


@cython.ccall
def borrow(array: Any, loans: list) -> Any:
    """Whoever passes `loans` must recall them before the array's memory is reused."""
    loan = lend_whole(array) if is_large(array) else None
    if loan is None:
        return to_torch(array, copy=True)
    loans.append(loan)
    return loan.clone()


def recall(loans: list[CopyOnWriteSource]) -> None:
    while loans:
        loans.pop().materialize()


def run_on_borrowed(function: Any, operands: Arrays) -> Any:
    loans: list[CopyOnWriteSource] = []
    try:
        return function(*[borrow(operand, loans) for operand in operands])
    finally:
        if loans:
            recall(loans)
