"""How the functions of several chapters prepare their operands, and finish their results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor.core.dtypes import DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_tensor
from tensor.engine.promotion import FLOAT64, INT64, is_floating, widened
from tensor.ops.data_types import ASTYPE, to_device

Axis = int | tuple[int, ...] | None
Shape = int | Sequence[int]

REVERSED = slice(None, None, -1)
WHOLE = slice(None)
LONG_SUM = 4096  # terms; more are not added one after another in single precision, where a million would lose 1%
_MOST_ELEMENTS = 2**63 - 2**20  # short of the limit by more than a count in floats can be out


def require_countable(name: str, size: float) -> None:
    """NumPy lets some sizes wrap round, and then gives an empty array or writes past the end of a short one."""
    if size > _MOST_ELEMENTS:
        raise ValueError(f"{name} would give more elements than 64 bits can count")


def along(axis: int, part: Any) -> tuple:
    """The index that applies `part` to one axis, which is counted from the front."""
    return (WHOLE,) * axis + (part,)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in `dtype`: itself, if it has that dtype."""
    return x if x.dtype is dtype else ASTYPE(x, dtype)


def in_working_precision(x: Tensor) -> Tensor:
    """`x` as floats of at least 32 bits, for a computation of several steps that should round only once."""
    dtype = x.dtype
    return cast(x, widened(dtype) if is_floating(dtype) else FLOAT64)


def rounded_like(result: Tensor, x: Tensor) -> Tensor:
    """Undoes `in_working_precision(x)` on a result of the same kind as `x`."""
    dtype = x.dtype
    return not_scalar(result) if result.dtype is dtype or result.dtype.kind != dtype.kind else ASTYPE(result, dtype)


def not_scalar(result: Tensor) -> Tensor:
    """A function's new result as an array, which `+=` changes, although an operator may have made it a scalar."""
    result._is_scalar = False
    return result


def integer_array(x: Tensor, integers: Any) -> Tensor:
    """Indices into `x`, or counts for it. A list goes to the device of `x`."""
    array = as_tensor(integers)
    if array is not integers and isinstance(integers, (int, list, tuple, range)):
        array = to_device(array if array.size else ASTYPE(array, INT64), x.device)
    if not array.dtype.kind.endswith("integer"):
        raise TypeError(f"indices and counts must be integers, not {array.dtype}")
    return array


def ordered(x: Any) -> Tensor:
    """`x`, if its elements can be compared."""
    x = as_tensor(x)
    if x.dtype.kind == "complex floating":
        raise TypeError(f"{x.dtype} numbers have no order; take real(x) or abs(x) first")
    return x


def real_tensor(x: Any) -> Tensor:
    """`x`, for a function that has no meaning here for complex numbers."""
    x = as_tensor(x)
    if x.dtype.kind == "complex floating":
        raise TypeError(f"this function takes real numbers, not {x.dtype}")
    return x


def with_extent(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def is_single_precision(xp: Any, x: Any) -> bool:
    """Whether a kernel has an ndarray of float32 or complex64, whose long sums NumPy may add up term by term."""
    return xp is np and x.dtype.char in "fF"


def double_precision(x: np.ndarray) -> np.dtype:
    return np.promote_types(x.dtype, np.float64)
