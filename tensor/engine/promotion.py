"""Which dtype an op on several dtypes computes in.

Within a kind the rules are the array API's. Between kinds, which it leaves open, they are torch's and JAX's: a float
keeps its width beside any integer. A Python scalar decides the kind, but never the width.
"""

import functools
from collections.abc import Iterable
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.engine.array import WEAK
from cython.cimports.tensor.engine.kinds import BOOLEAN, COMPLEX, REAL, kind_of, kind_of_scalar

from tensor.core.dtypes import DTYPES, DType, as_dtype
from tensor.engine.array import Tensor

Scalar = bool | int | float | complex

BOOL, INT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = (
    DTYPES[name] for name in ("bool", "int64", "float32", "float64", "complex64", "complex128")
)
DEFAULT_DTYPES = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
_SCALARS = cython.declare(tuple, (False, 0, 0.0, 0j))  # one of each kind


def is_floating(dtype: DType) -> bool:
    """Whether the dtype is a real or a complex float."""
    return kind_of(dtype) >= REAL


def is_complex(dtype: DType) -> bool:
    return kind_of(dtype) == COMPLEX


@cython.cfunc
def is_narrow(dtype: DType | None) -> cython.bint:
    """Whether it is a float under 32 bits, or a pair of them."""
    return dtype is not None and kind_of(dtype) >= REAL and dtype.itemsize < (4 if kind_of(dtype) == REAL else 8)


@cython.ccall
def widened(dtype: DType) -> DType:
    """What a narrow float computes in. Any other dtype is its own answer."""
    if not is_narrow(dtype):
        return dtype
    return FLOAT32 if kind_of(dtype) == REAL else COMPLEX64


@functools.cache
def promote_types(first: DType, second: DType) -> DType:
    if first is second:
        return first
    if kind_of(first) > kind_of(second):
        first, second = second, first
    if first is BOOL or (is_floating(second) and not is_floating(first)):
        return second
    return as_dtype(np.promote_types(widened(first).dtype, widened(second).dtype))


def promote_with_scalar(dtype: DType, scalar: Any) -> DType:
    default: DType = DEFAULT_DTYPES[type(scalar)]
    if kind_of(default) <= kind_of(dtype):
        return dtype
    return promote_types(dtype, COMPLEX64) if kind_of(dtype) == REAL else default


def common_dtype(dtypes: Iterable[DType], scalars: Iterable[Scalar] = ()) -> DType:
    """The dtype of an op on arrays of `dtypes` and on Python `scalars`."""
    return functools.reduce(promote_with_scalar, scalars, functools.reduce(promote_types, dtypes, BOOL))


@cython.cfunc
def dtype_of_operands(operands: tuple) -> DType:
    """`common_dtype` for Tensors and Python scalars. A weak Tensor counts as a scalar, unless all of them are weak."""
    strong: DType | None = None
    weak: DType | None = None
    scalar_kind: cython.int = BOOLEAN
    for operand in operands:
        if type(operand) is not Tensor:
            scalar_kind = max(scalar_kind, kind_of_scalar(operand))
        elif cython.cast(Tensor, operand).flags & WEAK:
            weak = _joined(weak, cython.cast(Tensor, operand).element_type)
        else:
            strong = _joined(strong, cython.cast(Tensor, operand).element_type)
    if weak is not None:
        scalar_kind = max(scalar_kind, kind_of(weak))
    dtype: DType = strong if strong is not None else weak if weak is not None else BOOL
    return dtype if scalar_kind <= kind_of(dtype) else promote_with_scalar(dtype, _SCALARS[scalar_kind])


@cython.cfunc
def _joined(known: DType | None, dtype: DType) -> DType:
    return dtype if known is None or known is dtype else promote_types(known, dtype)
