"""New arrays that take their form or their values from a Tensor. Those with `like=` are called only through that."""

from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.numpy_api.operands import array, common_dtype, constant, filled, in_dtype, operand
from tensor.numpy_api.table import Fixed, Function, implements
from tensor.numpy_api.ufunc_methods import call
from tensor.ops import creation as ops
from tensor.ops.data_types import astype as cast
from tensor.ops.elementwise import floor
from tensor.ops.manipulation import broadcast_to, concat, moveaxis, reshape


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Fixed = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Fixed = None,
) -> Tensor:
    x = array(a)
    return ops.full_like(
        x if shape is None else broadcast_to(ops.FULL_LIKE(x, (), 0, x.dtype), shape), operand(fill_value), dtype=dtype
    )


def _like(fill_value: int) -> Function:
    def like(
        a: Any, dtype: Any = None, order: Fixed = "K", subok: bool = True, shape: Any = None, *, device: Fixed = None
    ) -> Tensor:
        return full_like(a, fill_value, dtype, shape=shape)

    return like


implements(np.zeros_like, np.empty_like)(_like(0))
implements(np.ones_like)(_like(1))


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Fixed = None) -> Tensor:
    return cast(x, dtype, copy=copy)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Fixed = None,
) -> Any:
    ends = operand(start), operand(stop)
    model = next((end for end in ends if type(end) is Tensor), None)
    exact = common_dtype([*ends, 0.0])
    start, stop = (filled(array(start) if model is None else model, end, exact) for end in ends)
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    counts = ops.arange(len(np.empty(num, bool)), dtype=exact, device=start.device)
    points = reshape(counts, (num,) + (1,) * step.ndim) * step + start
    if endpoint and num > 1:
        points = concat([points[:-1], ops.full((1, *step.shape), stop)])
    if dtype is not None and np.issubdtype(dtype, np.integer):
        points = floor(points)
    points = in_dtype(moveaxis(points, 0, axis), dtype)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    if np.ndim(base):
        raise TypeError("with a Tensor, `base` can only be a scalar")
    return in_dtype(call(np.power, base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.array)
def new_array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Fixed = "K", ndmin: int = 0
) -> Tensor:
    x = array(object)
    x = ops.asarray(x, dtype=dtype, copy=False) if copy is False else cast(x, dtype or x.dtype, copy=bool(copy))
    return x if x.ndim >= ndmin else reshape(x, (1,) * (ndmin - x.ndim) + x.shape)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Fixed = None, *, copy: bool | None = None) -> Tensor:
    return new_array(a, dtype, copy=copy)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Fixed = "C", *, device: Fixed = None) -> Tensor:
    return ops.full(shape, array(fill_value), dtype=dtype)


def _made_by_numpy(function: Function) -> Function:
    def make(*arguments: Any, **keywords: Any) -> Tensor:
        settings = {name: constant(value, name) for name, value in keywords.items()}
        return ops.asarray(function(*constant(arguments, "each argument"), **settings), copy=True)

    return make


for _function in (np.zeros, np.ones, np.empty, np.eye, np.identity, np.arange, np.tri):
    implements(_function)(_made_by_numpy(_function))
