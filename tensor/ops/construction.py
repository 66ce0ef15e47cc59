# cython: annotation_typing=False
"""`asarray`: a Tensor from an array of any framework, a Python scalar, or nested lists of either."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensor.core.devices import as_device
from tensor.core.dtypes import DType, as_dtype
from tensor.core.errors import CopyRequiredError
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_operand, as_tensor, as_values, holds_tensors
from tensor.engine.importing import import_array
from tensor.engine.promotion import FLOAT64, INT64, is_complex, is_floating
from tensor.engine.recording import current_trace
from tensor.host.losses import is_lossless
from tensor.ops.casting import astype, to_device
from tensor.ops.data_types import result_type
from tensor.ops.elementwise import real
from tensor.ops.manipulation import stack
from tensor.ops.traced_casts import check_cast

_SEQUENCES = (list, tuple, range)
_SCALARS = (float, int, complex, np.number, np.bool_)
_PYTHON_VALUES = (float, int, complex, *_SEQUENCES)
_MOST_DIMENSIONS = 64


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """`obj` as a Tensor, on the same memory wherever that is sound. A gradient passes through it.

    `copy=False` raises CopyRequiredError instead of copying. A cast may round, but raises BufferError if a value would
    not fit; `astype` casts without that check.

    >>> import numpy as np, tensor as xp
    >>> source = np.zeros(2)
    >>> x = xp.asarray(source)
    >>> source[0] = 5
    >>> x.tolist()
    [5.0, 0.0]
    """
    if type(obj) is Tensor:
        if dtype is None and device is None and copy is None and not storage.is_weak(obj):
            return obj
        if obj._key is not None or storage.is_traced(obj) or storage.is_on_producer(obj) or current_trace() is not None:
            return converted_by_ops(obj, dtype, device, copy)
    elif type(obj) is np.ndarray and dtype is None and device is None and copy is None:
        return as_values(obj)
    elif isinstance(obj, _PYTHON_VALUES):
        if copy is not None and not copy:
            raise CopyRequiredError(f"a Python {type(obj).__name__} has no memory to share; allow a copy")
        made = _from_python(obj, None if dtype is None else as_dtype(dtype))
        return made if dtype is None and device is None else _converted_afresh(made, dtype, device)
    return import_array(obj, dtype, device, copy)


def _converted_afresh(made: Tensor, dtype: Any, device: Any) -> Tensor:
    """Python's numbers are constants, whose values stay known under a trace."""
    if made._key is None and storage.is_on_host(made):
        return (import_array if current_trace() is None else storage.convert_values)(made, dtype, device)
    return converted_by_ops(made, dtype, device, None)


def converted_by_ops(x: Tensor, dtype: Any, device: Any, copy: bool | None) -> Tensor:
    """What `import_array` gives, by ops that a tape, a trace or the library on a GPU can follow."""
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    may_lose = not is_lossless(x.dtype, dtype)
    if storage.is_traced(x):
        if copy is False and dtype is not x.dtype:
            raise CopyRequiredError(f"a cast from {x.dtype} to {dtype} cannot share memory; allow a copy")
    elif copy is False or may_lose:
        storage.convert_values(x, dtype, device if copy is False else None, copy)  # for its refusals
    if may_lose and current_trace() is not None:
        check_cast(current_trace(), x, dtype)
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
