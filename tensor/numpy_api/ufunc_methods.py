"""Calling a ufunc, and its methods `reduce`, `accumulate`, `outer` and `at`. NumPy itself chooses the dtypes."""

import functools
import math
from typing import Any

import numpy as np

from tensor.core.dtypes import DType, as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.numpy_calls import is_followed
from tensor.numpy_api import reductions
from tensor.numpy_api.operands import array, beside, filled, in_dtype, operand, python_type, values
from tensor.numpy_api.table import UFUNCS, Function
from tensor.ops.indexing import SCATTER_ADD, split_index
from tensor.ops.manipulation import RESHAPE, broadcast_shapes, broadcast_to
from tensor.ops.nn import logsumexp
from tensor.ops.searching import where as choose


@functools.lru_cache(maxsize=1024)
def _loop_dtypes(ufunc: np.ufunc, given: tuple, dtype: DType | None, casting: str) -> list[DType]:
    """The dtypes of the inputs and then of the outputs. `given` has a type for a Python number."""
    signature = (None,) * ufunc.nin + (dtype and dtype.dtype,) * ufunc.nout
    resolved = ufunc.resolve_dtypes(given + (None,) * ufunc.nout, signature=signature, casting=casting)  # type: ignore[arg-type]
    return [as_dtype(each) for each in resolved]


def _given_type(value: Any) -> Any:
    kind = python_type(value)
    return np.dtype(bool) if kind is bool else kind or value.dtype.dtype


def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: tuple | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    **others: Any,
) -> Any:
    for name, value in others.items():
        if (name, value) not in (("order", "K"), ("subok", True)) and (ufunc, name) != (np.vecdot, "axis"):
            raise TypeError(f"with a Tensor, it does not take `{name}`")
    operands = [*map(array if all(map(python_type, inputs)) else operand, inputs)]
    dtypes = _loop_dtypes(ufunc, tuple(map(_given_type, operands)), None if dtype is None else as_dtype(dtype), casting)
    model = next(x for x in operands if type(x) is Tensor)
    operands = [filled(model, x, dtype) for x, dtype in zip(operands, dtypes, strict=False)]
    if where is not True:
        if out is None or any(target is None for target in out) or ufunc.signature:
            raise TypeError("`where` needs `out`, for the elements that it skips")
        operands = [choose(where, x, True) for x in operands]  # or a skipped 1 / 0 would make the gradient NaN
    results = UFUNCS[ufunc](*operands, **({"axis": others["axis"]} if "axis" in others else {}))
    if ufunc.nout == 1:
        return _stored(in_dtype(results, dtypes[-1]), out and out[0], where, casting)
    parts = zip(results, dtypes[ufunc.nin :], out or (None,) * ufunc.nout, strict=True)
    return tuple([_stored(in_dtype(result, dtype), target, where, casting) for result, dtype, target in parts])


def _stored(result: Tensor, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    if out is None:
        return result
    if not np.can_cast(result.dtype.dtype, out.dtype, casting):
        raise TypeError(f"`out` has dtype {out.dtype}, which cannot take {result.dtype} with casting={casting!r}")
    if broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"`out` has shape {out.shape}, which cannot take a result of shape {result.shape}")
    if type(out) is not Tensor and is_followed(result) and result.dtype.kind.endswith("floating"):
        raise TypeError(
            "an ndarray as `out` cannot carry this Tensor's gradient or trace; write `a = a + x` for `a += x`, or "
            "make the array with np.zeros_like(x) or tensor.zeros"
        )
    result = in_dtype(result, out.dtype)
    result = result if where is True else choose(where, result, out)
    out[...] = result if type(out) is Tensor else values(result)
    return out


def _reduce_logaddexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = array(x)
    dtype = _loop_dtypes(np.logaddexp, (x.dtype.dtype,) * 2, None, "same_kind")[-1]
    if not math.prod([x.shape[number] for number in as_axes(axis, x.ndim)]):
        return reductions.total(in_dtype(x, dtype), axis, keepdims=keepdims) - math.inf
    return logsumexp(in_dtype(x, dtype), axis=axis, keepdims=keepdims)


_REDUCTIONS: dict[np.ufunc, Function] = {
    np.add: reductions.total,
    np.multiply: reductions.prod,
    np.maximum: reductions.amax,
    np.minimum: reductions.amin,
    np.logical_and: reductions.all_true,
    np.logical_or: reductions.any_true,
    np.logaddexp: _reduce_logaddexp,
}
_ACCUMULATIONS: dict[np.ufunc, Function] = {np.add: reductions.cumsum, np.multiply: reductions.cumprod}


def _find(table: dict[np.ufunc, Function], ufunc: np.ufunc) -> Function:
    if ufunc not in table:
        raise TypeError(f"with a Tensor, only {', '.join(each.__name__ for each in table)} have this method")
    return table[ufunc]


def _along_axis(table: dict, ufunc: np.ufunc, x: Any, axis: Any = 0, out: tuple = (None,), **keywords: Any) -> Any:
    if keywords.get("dtype", 0) is None:
        del keywords["dtype"]
    if out[0] is not None:
        raise TypeError("with a Tensor, `out` can only be None")
    return _find(table, ufunc)(x, axis, **keywords)


def _outer(ufunc: np.ufunc, x1: Any, x2: Any, **keywords: Any) -> Any:
    x1, x2 = array(x1), array(x2)
    return call(ufunc, RESHAPE(x1, x1.shape + (1,) * x2.ndim), x2, **keywords)


def _at(ufunc: np.ufunc, x: Any, index: Any, changes: Any = None) -> None:
    update = _find({np.add: Tensor.__iadd__, np.subtract: Tensor.__isub__}, ufunc)
    if type(x) is not Tensor:
        raise TypeError("an ndarray cannot carry this Tensor's gradient or trace; make the array with tensor.zeros")
    arrays, parts = split_index(x, index)
    changes = broadcast_to(in_dtype(beside(x, changes), x.dtype), x[index].shape)
    update(x, SCATTER_ADD(changes, *arrays, parts, x.shape))


METHODS: dict[str, Function] = {
    "__call__": call,
    "reduce": functools.partial(_along_axis, _REDUCTIONS),
    "accumulate": functools.partial(_along_axis, _ACCUMULATIONS),
    "outer": _outer,
    "at": _at,
}
