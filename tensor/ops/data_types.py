"""The chapter of data type functions: casts, and questions about dtypes. Changes of device are here too."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tensor.core.devices import as_device
from tensor.core.dtypes import DType, as_dtype
from tensor.engine import storage
from tensor.engine.array import Tensor, convert_values
from tensor.engine.batches import all_rows
from tensor.engine.dispatch import Primitive, as_tensor, as_values
from tensor.engine.promotion import BOOL, DEFAULT_DTYPES, common_dtype, is_complex, is_floating, promote_types

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_INTEGRAL = ("signed integer", "unsigned integer")
_KINDS = {
    **{kind: (kind,) for kind in ("bool", *_INTEGRAL, "real floating", "complex floating")},
    "integral": _INTEGRAL,
    "numeric": (*_INTEGRAL, "real floating", "complex floating"),
}


def _astype(xp: Any, x: Any, *, dtype: Any) -> Any:
    if xp is np and 0 in x.strides:  # NumPy would lay a broadcast axis out last, and JAX shares only row-major arrays
        return x.astype(dtype, order="C")
    return xp.astype(x, dtype, copy=True)


ASTYPE = Primitive("astype", _astype)
TO_DEVICE = Primitive(  # `origin` is where a gradient must return to
    "to_device", lambda x, *, device, origin: convert_values(x, device=device)
)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """A copy of `x` in `dtype`. With `copy=False`, `x` itself if it has that dtype already."""
    x, dtype = as_tensor(x), as_dtype(dtype)
    if device is not None:
        x = to_device(x, device)
    if dtype is x.dtype:
        return ASTYPE(x, dtype) if copy or storage.is_weak(x) else x  # a traced Python number becomes an array
    if is_complex(x.dtype) and not is_complex(dtype):
        if dtype is BOOL:
            return x != 0
        raise TypeError(f"a cast from {x.dtype} to {dtype} would lose the imaginary part; take real(x) or abs(x) first")
    return ASTYPE(x, dtype)


def to_device(x: Tensor, device: Any) -> Tensor:
    """`x` itself if it is on `device`, and otherwise a copy there."""
    device = as_device(device)
    if device == x.device or storage.is_traced(all_rows(x)):  # XLA places a compiled function's values itself
        return x
    return TO_DEVICE(x, device, x.device)


class FloatInfo(NamedTuple):
    """The limits of a float dtype, or of each part of a complex one."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    """The dtype of an array, or the one that `value` spells."""
    if type(value) is DType:
        return value
    if type(value) is Tensor:
        return value.dtype
    is_array = not isinstance(value, type) and (hasattr(value, "__dlpack__") or hasattr(value, "__array__"))
    return as_values(value).dtype if is_array else as_dtype(value)


def _limits_library(dtype: DType) -> Any:
    if dtype.dtype.isbuiltin == 1:
        return np
    import ml_dtypes

    return ml_dtypes


@functools.cache
def _float_info(dtype: DType) -> FloatInfo:
    if not is_floating(dtype):
        raise ValueError(f"finfo describes floats, not {dtype}; use iinfo for an integer dtype")
    info = _limits_library(dtype).finfo(dtype.dtype)
    return FloatInfo(info.bits, *map(float, (info.eps, info.max, info.min, info.smallest_normal)), as_dtype(info.dtype))  # type: ignore[call-arg, arg-type]


@functools.cache
def _integer_info(dtype: DType) -> IntegerInfo:
    if dtype.kind not in _INTEGRAL:
        raise ValueError(f"iinfo describes integers, not {dtype}; use finfo for a floating dtype")
    info = _limits_library(dtype).iinfo(dtype.dtype)
    return IntegerInfo(info.bits, int(info.max), int(info.min), dtype)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of an array's."""
    return _float_info(_dtype_of(type))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    return _integer_info(_dtype_of(type))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether `from_` promotes to `to`, with every value kept."""
    return _promotes_safely(_dtype_of(from_), as_dtype(to))


@functools.cache
def _promotes_safely(source: DType, target: DType) -> bool:
    if promote_types(source, target) is not target:
        return False
    if source.kind in _INTEGRAL and is_floating(target):  # a float keeps its width beside any integer
        return _integer_info(source).max <= 2 / _float_info(target).eps
    return True


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "integral" or "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any([isdtype(dtype, one_kind) for one_kind in kind])
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"{kind!r} is not a kind of dtype; use one of {', '.join(map(repr, _KINDS))}")
    return as_dtype(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that an op on these arrays, dtypes and Python scalars computes in."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    dtypes, scalars = [], []
    for value in arrays_and_dtypes:
        if type(value) in DEFAULT_DTYPES:
            scalars.append(value)
        elif type(value) is Tensor and storage.is_weak(value):  # a Python number that `jit` traces
            scalars.append(value.dtype.dtype.type(0).item())
        else:
            dtypes.append(_dtype_of(value))
    return common_dtype(dtypes, scalars)
