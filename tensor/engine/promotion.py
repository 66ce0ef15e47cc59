"""Which dtype an op on several dtypes computes in.

Within a kind the rules are the array API's. Between kinds, which it leaves open, they are torch's and JAX's: a float
keeps its width beside any integer. A Python scalar decides the kind, but never the width.
"""

import functools
from collections.abc import Iterable

import numpy as np

from tensor.dlpack.dtypes import DTYPES, DType, as_dtype

Scalar = bool | int | float | complex

BOOL, INT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = (
    DTYPES[name] for name in ("bool", "int64", "float32", "float64", "complex64", "complex128")
)
DEFAULT_DTYPES = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
_KIND_RANKS = {"bool": 0, "signed integer": 1, "unsigned integer": 1, "real floating": 2, "complex floating": 3}


def is_floating(dtype: DType) -> bool:
    """Whether the dtype is a real or a complex float."""
    return _KIND_RANKS[dtype.kind] >= 2


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "complex floating"


def widened(dtype: DType) -> DType:
    """What a float under 32 bits computes in. Any other dtype is its own answer."""
    if dtype is FLOAT32 or (dtype.kind == "real floating" and dtype.itemsize < 4):
        return FLOAT32
    return COMPLEX64 if dtype.kind == "complex floating" and dtype.itemsize < 8 else dtype


@functools.cache
def promote_types(first: DType, second: DType) -> DType:
    if first is second:
        return first
    if _KIND_RANKS[first.kind] > _KIND_RANKS[second.kind]:
        first, second = second, first
    if first is BOOL or (is_floating(second) and not is_floating(first)):
        return second
    return as_dtype(np.promote_types(widened(first).dtype, widened(second).dtype))


def promote_with_scalar(dtype: DType, scalar: Scalar) -> DType:
    default = DEFAULT_DTYPES[type(scalar)]
    if _KIND_RANKS[default.kind] <= _KIND_RANKS[dtype.kind]:
        return dtype
    return promote_types(dtype, COMPLEX64) if dtype.kind == "real floating" else default


def common_dtype(dtypes: Iterable[DType], scalars: Iterable[Scalar] = ()) -> DType:
    """The dtype of an op on arrays of `dtypes` and on Python `scalars`."""
    return functools.reduce(promote_with_scalar, scalars, functools.reduce(promote_types, dtypes, BOOL))
