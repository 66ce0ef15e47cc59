"""Finds what an object holds where the walk over nests does not look: in attributes, slots and closures."""

import gc
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensor.exchange.frameworks.registry import framework_of

_PLAIN_TYPES = (type(None), bool, int, str)
# Each of these leads on to the whole program.
_NOT_ENTERED = (type, types.ModuleType, types.FrameType, types.BuiltinFunctionType)


def held_by(*roots: Any) -> Iterator[Any]:
    """Each array, float and other object that can be reached from `roots`, once. Globals are not searched."""
    return _walk(roots, _parts_of)


def reached_by(*roots: Any) -> Iterator[Any]:
    """Like `held_by`, but also through the user's classes, and the globals that the user's functions name."""
    from autodiff.guards import is_library, references  # the guards are slow to import

    def parts_of(value: Any) -> list[Any]:
        if isinstance(value, type):
            return [] if is_library(value) else [*vars(value).values(), *value.__bases__]
        if type(value) is types.FunctionType:
            return [*_parts_of(value), *references(value), *vars(value).values()]
        return _parts_of(value)

    return _walk(roots, parts_of)


def _walk(roots: Sequence[Any], parts_of: Callable[[Any], list[Any]]) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if type(value) in _PLAIN_TYPES or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value
        if issubclass(type(value), _NOT_ENTERED) or framework_of(value) is None:
            pending += parts_of(value)


def _parts_of(value: Any) -> list[Any]:
    if issubclass(type(value), _NOT_ENTERED):
        return []
    if type(value) is types.FunctionType:
        if hasattr(value, "__wrapped__"):  # what the wrapper itself holds, such as compiled constants, is its own
            return [value.__wrapped__]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, value.__code__]
    if type(value) is types.CodeType:
        return list(value.co_consts)
    if callable(value) and hasattr(type(value), "__globals__"):  # a compiled function
        return []
    on_class = [item for kind in type(value).__mro__[:-1] for item in vars(kind).values() if framework_of(item)]
    return [*gc.get_referents(value), *on_class]


def is_float_array(value: Any) -> bool:
    """Whether `value` is an array, of any framework, whose dtype could have a gradient."""
    dtype = str(getattr(value, "dtype", "")) if framework_of(value) is not None else ""
    return "float" in dtype or "complex" in dtype


def hides_weights(holder: Any, known: Sequence[Any] = ()) -> bool:
    """Whether an object holds an array of floats that is not `known`. A NumPy scalar counts as a setting."""
    if type(holder) in _PLAIN_TYPES or (type(holder) is dict and not holder):
        return False
    arrays = {id(value) for value in held_by(holder) if is_float_array(value) and not isinstance(value, np.generic)}
    return bool(arrays) and not arrays.issubset(map(id, known))
