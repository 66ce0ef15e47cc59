# cython: annotation_typing=False
"""Arrays of one value."""

from typing import Any

import numpy as np

from tensor.core.dtypes import DType, as_dtype
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.axes import as_shape
from tensor.engine.backends import device_of
from tensor.engine.dispatch import Primitive, as_operand, as_values
from tensor.engine.promotion import DEFAULT_DTYPES, FLOAT64
from tensor.fastpaths.loops import Filling
from tensor.ops.casting import astype, to_device
from tensor.ops.shapes import Shape, broadcast_to


def _full_on_host(*_model: Any, shape: tuple[int, ...], value: Any, dtype: np.dtype) -> np.ndarray:
    is_zero_bits = type(value) is int and value == 0 and dtype.isbuiltin == 1
    return np.zeros(shape, dtype) if is_zero_bits else np.full(shape, value, dtype)  # huge zeros stay untouched pages


FULL = Primitive(
    "full",
    lambda xp, *, shape, value, dtype: xp.full(shape, value, dtype=dtype),
    on_host=_full_on_host,
    shortcut=Filling(),
)
# The operand gives only the backend and the device.
FULL_LIKE = Primitive(
    "full_like",
    lambda xp, x, *, shape, value, dtype: xp.full(shape, value, dtype=dtype, device=device_of(x)),
    on_host=_full_on_host,
    shortcut=Filling(),
)


def _placed(x: Tensor, device: Any) -> Tensor:
    return x if device is None else to_device(x, device)


def _spread(value: Tensor, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """Fills from an array, so that a gradient reaches it."""
    if storage.is_weak(value):  # a traced Python number, which must fit
        value = astype(value, dtype)
    return astype(broadcast_to(value, shape), dtype)


def full(shape: Shape, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array of `shape` with `fill_value` everywhere."""
    value = as_operand(fill_value)
    if isinstance(value, Tensor):
        return _placed(_spread(value, as_shape(shape), value.dtype if dtype is None else dtype), device)
    return _placed(
        FULL(as_shape(shape), value, DEFAULT_DTYPES[type(value)] if dtype is None else as_dtype(dtype)), device
    )


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array with the shape, dtype and device of `x`, and `fill_value` everywhere."""
    x, value = as_values(x), as_operand(fill_value)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    filled = _spread(value, x.shape, dtype) if isinstance(value, Tensor) else FULL_LIKE(x, x.shape, value, dtype)
    return _placed(filled, device)


def zeros(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array of zeros, float64 unless `dtype` says otherwise."""
    return _placed(FULL(as_shape(shape), 0, FLOAT64 if dtype is None else as_dtype(dtype)), device)


def ones(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array of ones, float64 unless `dtype` says otherwise."""
    return _placed(FULL(as_shape(shape), 1, FLOAT64 if dtype is None else as_dtype(dtype)), device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)
