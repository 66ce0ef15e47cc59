"""Who runs a NumPy call that has a Tensor among its arguments.

Our ops do, through `tensor.numpy_api`, if NumPy's result would lose a derivative or a trace. Any other call is NumPy's
own, on the Tensor's values.
"""

import functools
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tensor.core.abi import MAX_RANK
from cython.cimports.tensor.core.dtypes import dtype_from_numpy
from cython.cimports.tensor.core.view import TRACED
from cython.cimports.tensor.engine.operators import operate, primitive_named, scalar_if_0d
from cython.cimports.tensor.engine.recording import current_trace, thread_state

from tensor.core.dtypes import DTYPES, DType
from tensor.core.view import View
from tensor.engine.dependents import add_dependent
from tensor.engine.operators import Arithmetic
from tensor.engine.recording import would_lose_gradient
from tensor.engine.slots import METHODS

cnp.import_array()


def _by_name(names: str) -> dict[Any, str]:
    return {getattr(np, name): name for name in names.split()}


_OPERATORS = cython.declare(
    dict,
    _by_name(
        """add subtract multiply divide floor_divide remainder pow matmul bitwise_and bitwise_or bitwise_xor
        bitwise_left_shift bitwise_right_shift equal not_equal less less_equal greater greater_equal"""
    ),
)
# On floats of one dtype these ufuncs are the primitives of the same names, with nothing to resolve.
_PRIMITIVES = cython.declare(
    dict,
    _by_name(
        """abs acos acosh add asin asinh atan atan2 atanh ceil copysign cos cosh divide equal exp expm1 floor
        greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp matmul
        maximum minimum multiply negative not_equal pow reciprocal remainder sign sin sinh sqrt square subtract tan
        tanh trunc"""
    ),
)
_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])

# NumPy hands the first of these to an array's own methods, and ours give Tensors. The last write to an ndarray only,
# and `tile` makes sure of a copy only for one.
_GET_NDARRAYS = cython.declare(
    dict,
    _by_name(
        """all any argmax argmin argsort around clip cumprod cumsum imag moveaxis nonzero prod real repeat reshape round
        squeeze std swapaxes take tile transpose var copyto fill_diagonal place put putmask"""
    ),
)
# A result of NumPy's that has no axes is a scalar. But that of the first of these is an array, and that of the second
# is what their operand was.
_GIVE_ARRAYS = cython.declare(
    dict,
    _by_name(
        """apply_along_axis block broadcast_arrays broadcast_to copy cov empty_like expand_dims full_like ones_like
        pad resize roll select tensordot tile where zeros_like"""
    ),
)
_KEEP_SCALARS = cython.declare(dict, _by_name("astype imag moveaxis real reshape squeeze transpose"))


@cython.ccall
def is_followed(value: Any) -> cython.bint:
    """Whether `value` is a Tensor whose values alone would not do: it is traced, or has a derivative to lose."""
    if not isinstance(value, Arithmetic):
        return False
    if cython.cast(View, value).flags & TRACED:
        return True
    if not cython.cast(View, value).is_tracked():
        return False
    is_alone: cython.bint = len(thread_state().recorders) == 1  # then no custom gradient stands in for the recorder
    return is_alone or would_lose_gradient(cython.cast(object, value)._key)


@cython.cfunc
def _holds_followed(values: Any, depth: cython.int) -> cython.bint:
    for value in values:
        if isinstance(value, (list, tuple)):
            if depth and _holds_followed(value, depth - 1):
                return True
        elif is_followed(value):
            return True
    return False


@cython.cfunc
def _is_ours(arguments: tuple, keywords: dict) -> cython.bint:
    return _holds_followed(arguments, MAX_RANK) or (len(keywords) > 0 and _holds_followed(keywords.values(), MAX_RANK))


@cython.cfunc
def _are_floats_of_one_dtype(operands: tuple) -> cython.bint:
    """Whether they are float32 arrays or float64 arrays, and Python's real numbers. No promotion rule differs there."""
    common: DType | None = None
    dtype: DType | None
    for operand in operands:
        if isinstance(operand, Arithmetic):
            if cython.cast(View, operand).flags & TRACED:  # it may stand for a Python number
                return False
            dtype = cython.cast(View, operand).element_type
        elif cnp.PyArray_CheckExact(operand):
            dtype = dtype_from_numpy(cython.cast(cnp.ndarray, operand).descr)
        elif type(operand) is float or type(operand) is int:
            continue
        else:
            return False
        if (dtype is not _FLOAT32 and dtype is not _FLOAT64) or (common is not None and dtype is not common):
            return False
        common = dtype
    return True


def _for_numpy(value: Any) -> Any:
    if type(value) is tuple or type(value) is list:
        return type(value)([_for_numpy(item) for item in value])
    if not isinstance(value, Arithmetic):
        return value
    return np.asarray(value)[()] if value._is_scalar else np.asarray(value)


@cython.cfunc
def _call_on_ndarrays(function: Any, arguments: tuple, keywords: dict) -> Any:
    return function(*_for_numpy(arguments), **{name: _for_numpy(value) for name, value in keywords.items()})


@cython.cfunc
def as_numpy_gives(result: Any, gives_scalars: cython.bint, arguments: tuple, keywords: dict | None) -> Any:
    """The result of a call, as a scalar or as an array. A scalar shares no memory, since it must not change."""
    if isinstance(result, tuple):
        parts = [as_numpy_gives(part, gives_scalars, arguments, keywords) for part in result]
        return result._make(parts) if hasattr(result, "_make") else tuple(parts)
    if not isinstance(result, Arithmetic):
        return result
    x: Arithmetic = result
    if x.dl.ndim or not gives_scalars:
        return _copy(x) if x._is_scalar else x
    if x._is_scalar or (keywords and _is_among(x, (keywords.get("out"),))):
        return x
    is_shared = cython.cast(object, x)._base is not None or _is_among(x, arguments)
    return scalar_if_0d(_copy(x) if is_shared else x)


@cython.cfunc
def _is_among(x: Any, values: tuple) -> cython.bint:
    for value in values:  # noqa: SIM110 (a generator would cost more than the loop)
        if value is x or (type(value) is tuple and _is_among(x, value)):
            return True
    return False


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Arithmetic) and cython.cast(Arithmetic, x)._is_scalar


@cython.cfunc
def _copy(x: Arithmetic) -> Any:
    return primitive_named("astype").apply((x, x.element_type))


def _refuse_if_followed(x: Any, name: str, _view: Any) -> None:
    if is_followed(x) or is_followed(x._base):
        raise TypeError(
            f"numpy.{name} made an ndarray view of this Tensor, which cannot carry the gradient or the trace of what "
            "is now written to it; take the view after the write, or with a method of the Tensor or an index"
        )


@cython.cfunc
def _guard_views(result: Any, function: Any, arguments: tuple) -> Any:
    """An ndarray that shows a Tensor would give what is later written there without its gradient, or not at all."""
    for part in result if isinstance(result, (tuple, list)) else (result,):
        if isinstance(part, np.ndarray) and part.base is not None:
            for x in arguments:
                if isinstance(x, Arithmetic) and _shows(part, x):
                    root = part.base if isinstance(part.base, np.ndarray) else part  # what further views hold on to
                    add_dependent(x, root, functools.partial(_refuse_if_followed, x, function.__name__))


@cython.cfunc
def _shows(array: cnp.ndarray, x: View) -> cython.bint:
    span = x.span()
    return span[0] <= cython.cast(cython.size_t, cnp.PyArray_DATA(array)) < span[1]


@cython.cfunc
def run_ufunc(ufunc: Any, method: str, inputs: tuple, keywords: dict) -> Any:
    """`__array_ufunc__`. `ndarray * tensor` and the like come this way too, and are our operators on any Tensor."""
    is_plain_call: cython.bint = not keywords and method == "__call__"
    if is_plain_call and isinstance(inputs[0], (np.ndarray, np.generic)) and ufunc in _OPERATORS:
        return operate(_OPERATORS[ufunc], inputs[0], inputs[1])
    if not _is_ours(inputs, keywords):
        return _call_on_ndarrays(getattr(ufunc, method), inputs, keywords)
    if keywords and any(map(_is_scalar, keywords.get("out", ()))):
        raise TypeError(f"numpy.{ufunc.__name__}: `out` must be an array, and x[i] is a scalar; write x[i, ...]")
    if is_plain_call and ufunc in _PRIMITIVES and _are_floats_of_one_dtype(inputs):
        return scalar_if_0d(primitive_named(_PRIMITIVES[ufunc]).apply(inputs))
    return as_numpy_gives(METHODS.numpy_ufunc(ufunc, method, inputs, keywords), True, inputs, keywords)


@cython.cfunc
def run_function(function: Any, types: Any, arguments: tuple, keywords: dict) -> Any:
    """`__array_function__`."""
    if not hasattr(function, "_implementation"):  # the Tensor came as `like=`
        return as_numpy_gives(METHODS.numpy_function(function, arguments, keywords), False, arguments, keywords)
    if _is_ours(arguments, keywords):
        return run_in_ops(function, arguments, keywords)
    return _run_in_numpy(function, types, arguments, keywords)


@cython.ccall
def run_in_ops(function: Any, arguments: tuple, keywords: dict) -> Any:
    """A function of NumPy's, with Tensors for results."""
    if function in _KEEP_SCALARS:
        gives_scalars = any(map(_is_scalar, arguments[:1] or keywords.values()))
    else:
        gives_scalars = function not in _GIVE_ARRAYS
    return as_numpy_gives(METHODS.numpy_function(function, arguments, keywords), gives_scalars, arguments, keywords)


@cython.cfunc
def _run_in_numpy(function: Any, types: Any, arguments: tuple, keywords: dict) -> Any:
    has_other_library: cython.bint = False
    for kind in types:
        has_other_library |= kind is not np.ndarray and not issubclass(kind, Arithmetic)
    if has_other_library or function in _GET_NDARRAYS:
        result = _call_on_ndarrays(function, arguments, keywords)
    else:
        result = function._implementation(*arguments, **keywords)  # what NumPy runs for an object without the protocol
    if thread_state().recorders or current_trace() is not None:  # `vmap` refuses a write to any shared memory
        _guard_views(result, function, arguments)
    return result
