"""The reductions that the others are built from. Their primitives take axes that `as_axes` has normalised."""

from typing import Any

import numpy as np

from tensor.core.dtypes import as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, reduced_count
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.fastpaths.folds import Reduction
from tensor.ops.casting import astype

Axis = int | tuple[int, ...] | None


def _sum_on_host(x: Any, *, axis: tuple[int, ...], keepdims: Any) -> Any:
    """For what the shortcut leaves. NumPy sums pairwise only along single rows, so single precision is not enough."""
    if x.dtype.char not in "fF":
        return np.add.reduce(x, axis, keepdims=keepdims)
    return np.add.reduce(x, axis=axis, keepdims=keepdims, dtype=np.promote_types(x.dtype, np.float64)).astype(x.dtype)


def _reduction(name: str, ufunc: np.ufunc, identity: float, on_host: Any = None) -> Primitive:
    def kernel(xp: Any, x: Any, *, axis: tuple[int, ...], keepdims: bool) -> Any:
        return getattr(xp, name)(x, axis=axis, keepdims=keepdims)

    return Primitive(name, kernel, on_host=on_host or ufunc.reduce, shortcut=Reduction(ufunc, identity), widen=True)


def _mean(x: Tensor, *, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return SUM(x, axis, keepdims) / reduced_count(x.shape, axis)


SUM = _reduction("sum", np.add, 0.0, _sum_on_host)
PROD = _reduction("prod", np.multiply, 1.0)
MAX = _reduction("max", np.maximum, -np.inf)
MIN = _reduction("min", np.minimum, np.inf)
MEAN = Primitive("mean", _mean, promote="floating", widen=True, composed=True)


def _accumulate(primitive: Primitive, x: Tensor, axis: Axis, dtype: Any, keepdims: bool) -> Tensor:
    dtype = as_dtype(dtype)
    return astype(primitive(astype(x, dtype, copy=False), as_axes(axis, x.ndim), keepdims), dtype, copy=False)


def sum(x: Any, /, *, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum along `axis`. Integers and bools add up in 64 bits, unless `dtype` says otherwise."""
    x = as_tensor(x)
    return SUM(x, as_axes(axis, x.ndim), keepdims) if dtype is None else _accumulate(SUM, x, axis, dtype, keepdims)


def prod(x: Any, /, *, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product along `axis`. Integers and bools multiply in 64 bits, unless `dtype` says otherwise."""
    x = as_tensor(x)
    return PROD(x, as_axes(axis, x.ndim), keepdims) if dtype is None else _accumulate(PROD, x, axis, dtype, keepdims)


def max(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The largest element along `axis`. Tied elements share its gradient equally."""
    x = as_tensor(x)
    return MAX(x, as_axes(axis, x.ndim), keepdims)


def min(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The smallest element along `axis`. Tied elements share its gradient equally."""
    x = as_tensor(x)
    return MIN(x, as_axes(axis, x.ndim), keepdims)


def mean(x: Any, /, *, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean along `axis`."""
    x = as_tensor(x)
    return MEAN(x, as_axes(axis, x.ndim), keepdims)
