# cython: annotation_typing=False
"""New arrays with a pattern: ranges, grids and triangles. Arrays of one value are in `filling`."""

import operator
from typing import Any, Literal

from tensor.core.dtypes import DType, as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_shape
from tensor.engine.backends import device_of
from tensor.engine.dispatch import Primitive, as_operand, as_tensor, as_values
from tensor.engine.promotion import COMPLEX128, FLOAT64, INT64, is_complex, is_floating, widened
from tensor.fastpaths.fresh import Allocation, Counting
from tensor.ops.casting import ASTYPE, astype, to_device
from tensor.ops.elementwise import WHERE
from tensor.ops.operands import require_countable
from tensor.ops.shapes import BROADCAST_TO, RESHAPE, Shape

_SURELY_COUNTABLE = 1 << 32


def _linspace(xp: Any, *, start: complex, stop: complex, num: int, endpoint: bool, dtype: Any) -> Any:
    require_countable("linspace", num)
    return xp.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)


def _is_above(x: Tensor, k: int) -> Tensor:
    """Which places in a matrix of `x` are above its diagonal `k`."""
    rows, columns = x.shape[-2:]
    steps = RANGE_LIKE(x, max(rows, columns))
    return steps[:columns] > steps[:rows, None] + min(max(k, -rows), columns)


ARANGE = Primitive(
    "arange", lambda xp, *, start, stop, step, dtype: xp.arange(start, stop, step, dtype=dtype), shortcut=Counting()
)
LINSPACE = Primitive("linspace", _linspace)
EMPTY = Primitive("empty", lambda xp, *, shape, dtype: xp.empty(shape, dtype=dtype), shortcut=Allocation())
EYE = Primitive("eye", lambda xp, *, rows, columns, k, dtype: xp.eye(rows, columns, k=k, dtype=dtype))
TRIL = Primitive("tril", lambda x, *, k: WHERE(_is_above(x, k), False, x), composed=True)
TRIU = Primitive("triu", lambda x, *, k: WHERE(_is_above(x, k - 1), x, False), composed=True)

# In these the operand gives only the backend and the device.
EMPTY_LIKE = Primitive(
    "empty_like",
    lambda xp, x, *, shape, dtype: xp.empty(shape, dtype=dtype, device=device_of(x)),
    shortcut=Allocation(),
)
RANGE_LIKE = Primitive("range_like", lambda xp, x, *, count: xp.arange(count, device=device_of(x)), shortcut=Counting())
EYE_LIKE = Primitive("eye_like", lambda xp, x, *, size, dtype: xp.eye(size, dtype=dtype, device=device_of(x)))


def finished(x: Tensor, dtype: DType, device: Any) -> Tensor:
    """A new array in the dtype and on the device that were asked for."""
    if x.dtype is not dtype:
        x = astype(x, dtype)
    return x if device is None else to_device(x, device)


def _number(value: Any) -> Any:
    """A Python scalar. An array that has a gradient refuses to become one."""
    value = as_operand(value)
    if type(value) is not Tensor:
        return value
    return complex(value) if is_complex(value.dtype) else float(value) if is_floating(value.dtype) else int(value)


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Numbers `step` apart, from `start` up to but without `stop`. Given one bound, they start at zero."""
    if stop is None:
        start, stop = 0, start
    is_integral = type(start) is type(stop) is type(step) is int
    if not is_integral:
        start, stop, step = _number(start), _number(stop), _number(step)
        is_integral = isinstance(start + stop + step, int)
    if not step:
        raise ValueError("arange needs a step that is not zero")
    if not is_integral or not -_SURELY_COUNTABLE < stop - start < _SURELY_COUNTABLE:
        require_countable("arange", ((stop - start) / step).real)
    if dtype is None and device is None:
        return ARANGE(start, stop, step, INT64 if is_integral else FLOAT64)
    dtype = (INT64 if is_integral else FLOAT64) if dtype is None else as_dtype(dtype)
    return finished(ARANGE(start, stop, step, widened(dtype)), dtype, device)


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, which is the last of them if `endpoint` is true."""
    start, stop = as_operand(start), as_operand(stop)
    if type(start) is Tensor or type(stop) is Tensor:  # so that a gradient reaches them
        model = start if type(start) is Tensor else stop
        weights = linspace(0, 1, num, device=model.device, endpoint=endpoint)
        numbers = start * (1 - weights) + stop * weights
        return finished(numbers, numbers.dtype if dtype is None else as_dtype(dtype), device)
    exact = COMPLEX128 if isinstance(start + stop, complex) else FLOAT64
    numbers = LINSPACE(start, stop, operator.index(num), endpoint, exact)
    return finished(numbers, exact if dtype is None else as_dtype(dtype), device)


def empty(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array whose elements are not set, float64 unless `dtype` says otherwise."""
    made = EMPTY(as_shape(shape), FLOAT64 if dtype is None else as_dtype(dtype))
    return made if device is None else to_device(made, device)


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array with the shape, dtype and device of `x`, whose elements are not set."""
    x = as_values(x)
    made = EMPTY_LIKE(x, x.shape, x.dtype if dtype is None else as_dtype(dtype))
    return made if device is None else to_device(made, device)


def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Tensor:
    """A matrix with ones on the diagonal that is `k` above the main one, and zeros elsewhere."""
    dtype = FLOAT64 if dtype is None else as_dtype(dtype)
    rows = operator.index(n_rows)
    return finished(
        EYE(rows, rows if n_cols is None else operator.index(n_cols), operator.index(k), dtype), dtype, device
    )


def meshgrid(*arrays: Any, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """The coordinates of the grid that the vectors span. With "xy", the first two vectors swap their axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [as_tensor(array) for array in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple([vectors[axis].size for axis in axes])
    grids = []
    for vector, axis in zip(vectors, axes, strict=True):
        column = RESHAPE(vector, (vector.size,) + (1,) * (len(shape) - 1 - axis))
        grids.append(ASTYPE(BROADCAST_TO(column, shape), vector.dtype))
    return tuple(grids)


def as_matrices(x: Any) -> Tensor:
    """`x`, if it is a matrix or a stack of them."""
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"this function needs a matrix or a stack of matrices, not an array of shape {x.shape}")
    return x


def tril(x: Any, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above its diagonal `k`."""
    return TRIL(as_matrices(x), operator.index(k))


def triu(x: Any, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below its diagonal `k`."""
    return TRIU(as_matrices(x), operator.index(k))
