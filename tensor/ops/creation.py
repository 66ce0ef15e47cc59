"""The creation chapter: arrays of one value, ranges, grids and triangles, and `asarray`."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tensor.core.devices import as_device
from tensor.core.dtypes import DType, as_dtype
from tensor.core.errors import CopyRequiredError
from tensor.engine import storage
from tensor.engine.array import Tensor, convert_values
from tensor.engine.axes import as_shape
from tensor.engine.backends import device_of
from tensor.engine.batches import all_rows
from tensor.engine.dispatch import Primitive, as_operand, as_tensor, as_values, holds_tensors
from tensor.engine.importing import import_array
from tensor.engine.promotion import COMPLEX128, DEFAULT_DTYPES, FLOAT64, INT64, is_complex, is_floating, widened
from tensor.engine.recording import current_trace
from tensor.engine.traced_casts import check_cast
from tensor.host.losses import is_lossless
from tensor.ops.data_types import ASTYPE, astype, result_type, to_device
from tensor.ops.elementwise import real
from tensor.ops.manipulation import BROADCAST_TO, RESHAPE, broadcast_to, stack
from tensor.ops.operands import Shape, require_countable
from tensor.ops.searching import WHERE

__all__ = [
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

_SEQUENCES = (list, tuple, range)
_SCALARS = (float, int, complex, np.number, np.bool_)
_PYTHON_VALUES = (float, int, complex, *_SEQUENCES)
_MOST_DIMENSIONS = 64


def _full(xp: Any, shape: tuple[int, ...], value: Any, dtype: Any, device: Any = None) -> Any:
    if xp is np and type(value) is int and value == 0 and dtype.isbuiltin == 1:
        return np.zeros(shape, dtype)  # a huge one stays untouched pages
    return xp.full(shape, value, dtype=dtype, device=device)


def _linspace(xp: Any, *, start: complex, stop: complex, num: int, endpoint: bool, dtype: Any) -> Any:
    require_countable("linspace", num)
    return xp.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)


def _is_above(x: Tensor, k: int) -> Tensor:
    """Which places in a matrix of `x` are above its diagonal `k`."""
    rows, columns = x.shape[-2:]
    steps = RANGE_LIKE(x, max(rows, columns))
    return steps[:columns] > steps[:rows, None] + min(max(k, -rows), columns)


FULL = Primitive("full", lambda xp, *, shape, value, dtype: _full(xp, shape, value, dtype))
ARANGE = Primitive("arange", lambda xp, *, start, stop, step, dtype: xp.arange(start, stop, step, dtype=dtype))
LINSPACE = Primitive("linspace", _linspace)
EMPTY = Primitive("empty", lambda xp, *, shape, dtype: xp.empty(shape, dtype=dtype))
EYE = Primitive("eye", lambda xp, *, rows, columns, k, dtype: xp.eye(rows, columns, k=k, dtype=dtype))
TRIL = Primitive("tril", lambda x, *, k: WHERE(_is_above(x, k), False, x))
TRIU = Primitive("triu", lambda x, *, k: WHERE(_is_above(x, k - 1), x, False))

# In these the operand gives only the backend and the device.
FULL_LIKE = Primitive("full_like", lambda xp, x, *, shape, value, dtype: _full(xp, shape, value, dtype, device_of(x)))
EMPTY_LIKE = Primitive("empty_like", lambda xp, x, *, shape, dtype: xp.empty(shape, dtype=dtype, device=device_of(x)))
RANGE_LIKE = Primitive("range_like", lambda xp, x, *, count: xp.arange(count, device=device_of(x)))
EYE_LIKE = Primitive("eye_like", lambda xp, x, *, size, dtype: xp.eye(size, dtype=dtype, device=device_of(x)))


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """`obj` as a Tensor, on the same memory wherever that is sound. A gradient passes through it.

    `copy=False` raises CopyRequiredError instead of copying. A cast may round, but raises BufferError if a value would
    not fit; `astype` casts without that check. A scalar, such as `x[0]`, is copied into an array with no axes.

    >>> import numpy as np, tensor as xp
    >>> source = np.zeros(2)
    >>> x = xp.asarray(source)
    >>> source[0] = 5
    >>> x.tolist()
    [5.0, 0.0]
    """
    if type(obj) is Tensor:
        if copy is None and obj._is_scalar:
            copy = True
        elif dtype is None and device is None and copy is None:
            return obj
        if obj._key is not None or storage.is_traced(obj) or storage.is_on_producer(obj) or current_trace() is not None:
            return converted_by_ops(obj, dtype, device, copy)
    elif type(obj) is np.ndarray and dtype is None and device is None and copy is None:
        return as_values(obj)
    elif isinstance(obj, _PYTHON_VALUES):
        if copy is not None and not copy:
            raise CopyRequiredError(f"a Python {type(obj).__name__} has no memory to share; allow a copy")
        made = _from_python(obj, None if dtype is None else as_dtype(dtype))
        return made if dtype is None and device is None else _converted_constant(made, dtype, device)
    return import_array(obj, dtype, device, copy)


def _converted_constant(made: Tensor, dtype: Any, device: Any) -> Tensor:
    """Python's numbers are constants, whose values stay known under a trace."""
    if made._key is None and storage.is_on_host(made):
        return (import_array if current_trace() is None else convert_values)(made, dtype, device)
    return converted_by_ops(made, dtype, device, None)


def converted_by_ops(x: Tensor, dtype: Any, device: Any, copy: bool | None) -> Tensor:
    """What `import_array` gives, by ops that a tape, a trace or the library on a GPU can follow."""
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    may_lose = not is_lossless(x.dtype, dtype)
    elements = all_rows(x)  # under vmap, those of all the rows
    if storage.is_traced(elements):
        if copy is False and dtype is not x.dtype:
            raise CopyRequiredError(f"a cast from {x.dtype} to {dtype} cannot share memory; allow a copy")
    elif copy is False or may_lose:
        convert_values(elements, dtype, device if copy is False else None, copy)  # for its refusals
    if may_lose and current_trace() is not None:
        check_cast(current_trace(), elements, dtype)
    if may_lose and is_complex(x.dtype) and not is_complex(dtype):  # so every imaginary part is zero
        x = real(x)
    moved = x if device is None else to_device(x, as_device(device))
    return astype(moved, dtype, copy=bool(copy) and moved is x)


def _from_python(obj: Any, dtype: DType | None, outer_depth: int = 0) -> Tensor:
    """The values of a scalar or of nested sequences. `dtype` is what they will be cast to."""
    first, depth = obj, 0
    while isinstance(first, _SEQUENCES) and first:
        first, depth = first[0], depth + 1
        if outer_depth + depth > _MOST_DIMENSIONS:
            raise ValueError(f"an array has at most {_MOST_DIMENSIONS} dimensions, and these lists nest deeper")
    if depth and (not isinstance(first, (*_SCALARS, *_SEQUENCES)) or holds_tensors(obj, _MOST_DIMENSIONS)):
        return stacked(obj, dtype, outer_depth)
    try:
        made = as_tensor(obj)
    except (TypeError, RuntimeError):  # a huge integer, something that is no number, or a torch tensor with a gradient
        return stacked(obj, dtype, outer_depth) if depth else _from_integers(obj, dtype)

    # NumPy rounds integers to float64 beside a float, and also if only some of them need uint64.
    wants_integers = type(first) is int if dtype is None else dtype.kind.endswith("integer")
    if wants_integers and depth and made.dtype is FLOAT64 and abs(storage.backend_array(made)).max(initial=0) >= 2**53:
        if all(isinstance(value, int) for value in np.array(obj, object).flat):
            return _from_integers(obj, dtype)
        if dtype is not None:
            return stacked(obj, dtype, outer_depth)
    return made


def _from_integers(integers: Any, dtype: DType | None) -> Tensor:
    """Python integers of which some are too large for int64."""
    exact = np.float64 if dtype is not None and (is_floating(dtype) or dtype.kind == "bool") else np.uint64
    try:
        return import_array(np.array(integers, exact), None, None, True)
    except OverflowError:
        raise OverflowError(f"an integer does not fit in {dtype or INT64}; ask for a floating dtype") from None


def stacked(items: Any, dtype: DType | None, outer_depth: int, read: Callable[[Any], Tensor] = as_values) -> Tensor:
    """Items one by one, so that arrays among them keep their gradients and follow the rules of exchange."""
    parts = []
    for item in items:
        if isinstance(item, _SEQUENCES):
            parts.append(_from_python(item, dtype, outer_depth + 1) if read is as_values else read(item))
        else:
            parts.append(as_operand(item) if isinstance(item, (*_SCALARS, np.generic)) else read(item))
    common = dtype or result_type(*parts)
    return stack([asarray(part, dtype=common) for part in parts])


def _on_device(x: Tensor, device: Any) -> Tensor:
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
        return _on_device(_spread(value, as_shape(shape), value.dtype if dtype is None else dtype), device)
    return _on_device(
        FULL(as_shape(shape), value, DEFAULT_DTYPES[type(value)] if dtype is None else as_dtype(dtype)), device
    )


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array with the shape, dtype and device of `x`, and `fill_value` everywhere."""
    x, value = as_values(x), as_operand(fill_value)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    filled = _spread(value, x.shape, dtype) if isinstance(value, Tensor) else FULL_LIKE(x, x.shape, value, dtype)
    return _on_device(filled, device)


def zeros(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array of zeros, float64 unless `dtype` says otherwise."""
    return _on_device(FULL(as_shape(shape), 0, FLOAT64 if dtype is None else as_dtype(dtype)), device)


def ones(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array of ones, float64 unless `dtype` says otherwise."""
    return _on_device(FULL(as_shape(shape), 1, FLOAT64 if dtype is None else as_dtype(dtype)), device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def with_dtype_and_device(x: Tensor, dtype: DType, device: Any) -> Tensor:
    """A new array in the dtype and on the device that were asked for."""
    if x.dtype is not dtype:
        x = astype(x, dtype)
    return _on_device(x, device)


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
    start, stop, step = _number(start), _number(stop), _number(step)
    if not step:
        raise ValueError("arange needs a step that is not zero")
    require_countable("arange", ((stop - start) / step).real)
    default = INT64 if isinstance(start + stop + step, int) else FLOAT64
    dtype = default if dtype is None else as_dtype(dtype)
    return with_dtype_and_device(ARANGE(start, stop, step, widened(dtype)), dtype, device)


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, which is the last of them if `endpoint` is true."""
    start, stop = as_operand(start), as_operand(stop)
    if type(start) is Tensor or type(stop) is Tensor:  # so that a gradient reaches them
        model = start if type(start) is Tensor else stop
        weights = linspace(0, 1, num, device=model.device, endpoint=endpoint)
        numbers = start * (1 - weights) + stop * weights
        return with_dtype_and_device(numbers, numbers.dtype if dtype is None else as_dtype(dtype), device)
    exact = COMPLEX128 if isinstance(start + stop, complex) else FLOAT64
    numbers = LINSPACE(start, stop, operator.index(num), endpoint, exact)
    return with_dtype_and_device(numbers, exact if dtype is None else as_dtype(dtype), device)


def empty(shape: Shape, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array whose elements are not set, float64 unless `dtype` says otherwise."""
    made = EMPTY(as_shape(shape), FLOAT64 if dtype is None else as_dtype(dtype))
    return _on_device(made, device)


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """An array with the shape, dtype and device of `x`, whose elements are not set."""
    x = as_values(x)
    made = EMPTY_LIKE(x, x.shape, x.dtype if dtype is None else as_dtype(dtype))
    return _on_device(made, device)


def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Tensor:
    """A matrix with ones on the diagonal that is `k` above the main one, and zeros elsewhere."""
    dtype = FLOAT64 if dtype is None else as_dtype(dtype)
    rows = operator.index(n_rows)
    return with_dtype_and_device(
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
