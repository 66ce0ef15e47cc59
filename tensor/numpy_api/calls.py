"""Runs a call of NumPy's by the table, or raises a TypeError that names what cannot be honoured."""

from typing import Any

import numpy as np

from tensor.numpy_api import creation, gradientless, indexing, linalg, numerics, products, reductions, shapes
from tensor.numpy_api.table import FUNCTIONS, Entry
from tensor.numpy_api.ufunc_methods import METHODS
from tensor.numpy_api.ufuncs import implementation_of

_FILL_THE_TABLE = (creation, gradientless, indexing, linalg, numerics, products, reductions, shapes)
_NOT_GIVEN = np._NoValue  # the default of keywords that NumPy's wrappers pass on
_UNSUPPORTED = (
    "it cannot take a Tensor that is being differentiated or traced; compose it of other functions, give it a "
    "derivative with autodiff.custom_gradient, or pass interop.to_numpy(x) to take just the values"
)


def run_function(function: Any, arguments: tuple, keywords: dict[str, Any]) -> Any:
    try:
        entry = FUNCTIONS.get(function)
        if entry is None:
            raise TypeError(_UNSUPPORTED)
        if keywords or len(arguments) > entry.free_count:
            keywords = _checked(entry, arguments, keywords)
        return entry.run(*arguments, **keywords)
    except TypeError as error:
        raise _named(error, f"{function.__module__}.{function.__name__}") from None


def _checked(entry: Entry, arguments: tuple, keywords: dict[str, Any]) -> dict[str, Any]:
    keywords = {name: value for name, value in keywords.items() if value is not _NOT_GIVEN}
    for position, name, default in entry.fixed:
        value = arguments[position] if position < len(arguments) else keywords.get(name, default)
        if value is not default and (type(value) is not type(default) or value != default):
            raise TypeError(f"with a Tensor, `{name}` can only be {default!r}")
    return keywords


def run_ufunc(ufunc: np.ufunc, method: str, inputs: tuple, keywords: dict[str, Any]) -> Any:
    try:
        if implementation_of(ufunc) is None or method not in METHODS:
            raise TypeError(_UNSUPPORTED)
        return METHODS[method](ufunc, *inputs, **keywords)
    except TypeError as error:
        name = f"numpy.{ufunc.__name__}" if getattr(np, ufunc.__name__, None) is ufunc else ufunc.__name__
        raise _named(error, name if method == "__call__" else f"{name}.{method}") from None


def _named(error: TypeError, name: str) -> TypeError:
    return TypeError(f"{name}: {error}").with_traceback(error.__traceback__)
