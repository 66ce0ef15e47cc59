"""Functions whose results have no gradient: questions about an array's form, tests, counts and positions."""

from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.numpy_api.numerics import imag
from tensor.numpy_api.operands import flat, inexact, promoted, python_type, values
from tensor.numpy_api.table import Fixed, Function, implements
from tensor.numpy_api.ufunc_methods import call
from tensor.ops import elementwise, searching, sets
from tensor.ops.manipulation import stack


def _form(value: Any) -> Any:
    """An ndarray with the shape and dtype of a Tensor, and no memory."""
    if isinstance(value, (list, tuple)):
        return [_form(item) for item in value]
    if type(value) is not Tensor:
        return value
    kind = python_type(value)
    return kind() if kind else np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _in_numpy(function: Function, convert: Function) -> Function:
    def run(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(convert, arguments), **{name: convert(value) for name, value in keywords.items()})

    return run


_function: Function
for _function in (
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast, np.common_type),
    *(np.tril_indices_from, np.triu_indices_from, np.diag_indices_from),
):
    implements(_function)(_in_numpy(_function, _form))

# These need the values, so they cannot be traced.
for _function in (
    *(np.argpartition, np.lexsort, np.nanargmax, np.nanargmin, np.digitize),
    *(np.allclose, np.array_equal, np.array_equiv),
    *(np.unravel_index, np.ravel_multi_index, np.array2string, np.array_repr, np.array_str),
    *(np.save, np.savez, np.savez_compressed, np.savetxt),
):
    implements(_function)(_in_numpy(_function, values))


def _position(find: Function) -> Function:
    def position(a: Any, axis: int | None = None, out: Fixed = None, *, keepdims: bool = False) -> Tensor:
        return find(a, axis=axis, keepdims=bool(keepdims))

    return position


implements(np.argmax)(_position(searching.argmax))
implements(np.argmin)(_position(searching.argmin))
implements(np.nonzero)(lambda a: searching.nonzero(a))
implements(np.flatnonzero)(lambda a: searching.nonzero(flat(a))[0])
implements(np.argwhere)(lambda a: stack(searching.nonzero(a), axis=1))
implements(np.iscomplex)(lambda x: imag(x) != 0)
implements(np.isreal)(lambda x: imag(x) == 0)
implements(np.isposinf)(lambda x: elementwise.isinf(x) & ~elementwise.signbit(x))
implements(np.isneginf)(lambda x: elementwise.isinf(x) & elementwise.signbit(x))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return searching.count_nonzero(a, axis=axis, keepdims=bool(keepdims))


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Tensor:
    return searching.searchsorted(*promoted((a, v)), side=side, sorter=sorter)


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Tensor:
    """`assume_unique` and `kind` only choose among NumPy's algorithms."""
    return sets.isin(*promoted((element, test_elements)), invert=bool(invert))


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    b = b * 1.0 if python_type(b) else inexact(b)
    is_near = call(np.less_equal, abs(call(np.subtract, a, b)), atol + rtol * abs(b))
    is_close = is_near & elementwise.isfinite(b) | call(np.equal, a, b)
    return is_close | elementwise.isnan(a) & elementwise.isnan(b) if equal_nan else is_close
