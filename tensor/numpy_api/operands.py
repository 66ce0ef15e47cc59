"""Operands as NumPy reads and promotes them. Its rules differ from ours where floats meet integers or NumPy scalars."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensor.core.dtypes import DType, as_dtype
from tensor.engine import storage
from tensor.engine.array import Tensor, values_of
from tensor.engine.dispatch import as_tensor, holds_tensors
from tensor.engine.numpy_calls import is_followed
from tensor.engine.promotion import DEFAULT_DTYPES
from tensor.engine.recording import note_values_taken
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import astype, to_device
from tensor.ops.manipulation import RESHAPE, stack

_MOST_DIMENSIONS = 64
_PYTHON_TYPES = {dtype: kind for kind, dtype in DEFAULT_DTYPES.items()}


def array(value: Any) -> Tensor:
    """What `np.asarray` would make of `value`, with the gradients of any Tensors in it."""
    if type(value) is Tensor:
        return astype(value, value.dtype) if storage.is_weak(value) else value
    if isinstance(value, (list, tuple)) and holds_tensors(value, _MOST_DIMENSIONS):
        return stack(promoted(value))
    if isinstance(value, np.matrix):
        raise TypeError("an np.matrix has products and shapes of its own; pass np.asarray(matrix)")
    return as_tensor(value)


def flat(value: Any) -> Tensor:
    x = array(value)
    return x if x.ndim == 1 else RESHAPE(x, (x.size,))


def beside(x: Tensor, value: Any) -> Tensor:
    """`array(value)`, on the device of `x`."""
    return to_device(array(value), x.device)


def in_dtype(x: Tensor, dtype: Any) -> Tensor:
    """`x` in `dtype`, or as it is if that is None."""
    return x if dtype is None else astype(x, dtype, copy=False)


def promoted(values: Iterable[Any]) -> list[Tensor]:
    """Arrays in their common dtype. As in most of NumPy's functions, a Python number counts as an array of 64 bits."""
    arrays = [array(value) for value in values]
    for x in arrays:
        if x.dtype is not arrays[0].dtype:
            dtype = _result_type(*{x.dtype for x in arrays})
            return [in_dtype(x, dtype) for x in arrays]
    return arrays


def python_type(value: Any) -> type | None:
    """The type of a Python number, also of a traced one, and None for anything else."""
    if type(value) is Tensor:
        return _PYTHON_TYPES.get(value.dtype) if storage.is_weak(value) else None
    return type(value) if type(value) in DEFAULT_DTYPES else None


def operand(value: Any) -> Any:
    """`array(value)`, except that a Python number stays one."""
    return value if python_type(value) else array(value)


def common_dtype(operands: Iterable[Any]) -> DType:
    """The dtype of `operands`, among which a Python number decides the kind and never the width."""
    return _result_type(*[python_type(value) or value.dtype for value in operands])


@functools.lru_cache(maxsize=1024)
def _result_type(*kinds: Any) -> DType:
    return as_dtype(np.result_type(*[kind.dtype if type(kind) is DType else kind() for kind in kinds]))


def filled(model: Tensor, value: Any, dtype: Any) -> Tensor:
    """An `operand` as a Tensor of `dtype`. A number goes to the device of `model`."""
    return in_dtype(value, dtype) if type(value) is Tensor else FULL_LIKE(model, (), value, as_dtype(dtype))


def inexact(value: Any) -> Tensor:
    """`array(value)`, with integers and bools as float64."""
    x = array(value)
    return x if x.dtype.kind.endswith("floating") else astype(x, "float64")


def numpys_float(value: Any) -> Tensor:
    """`inexact(value)`, with bfloat16 and its kin as float64 too, since NumPy does not know them for floats."""
    x = array(value)
    return x if issubclass(x.dtype.dtype.type, np.inexact) else astype(x, "float64")


def values(value: Any) -> Any:
    """`value` with each Tensor in it as an ndarray, for a result that has no gradient."""
    if type(value) is list or type(value) is tuple:
        return type(value)(map(values, value))
    if type(value) is not Tensor:
        return value
    if value._key is not None:
        note_values_taken(value)
    return values_of(value).copy()


def constant(value: Any, name: str) -> Any:
    """The `values` of the argument `name`, by which we cannot differentiate."""
    for item in value if isinstance(value, (list, tuple)) else ():
        constant(item, name)
    if is_followed(value) and value.dtype.kind.endswith("floating"):
        raise TypeError(f"`{name}` must be a constant, and cannot be differentiated or traced")
    return values(value)
