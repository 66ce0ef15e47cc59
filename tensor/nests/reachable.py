"""Finds what an object holds where the walk over nests does not look: in attributes, slots and closures."""

import gc
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tensor.nests.walk import is_array

_PLAIN_TYPES = (type(None), bool, int, str)
# Each of these leads on to the whole program.
_NOT_ENTERED = (type, types.ModuleType, types.FrameType, types.BuiltinFunctionType)


def parts_of(value: Any) -> list[Any]:
    """What an object refers to directly. The globals of a function are left out."""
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
    on_class = [item for kind in type(value).__mro__[:-1] for item in vars(kind).values() if is_array(item)]
    return [*gc.get_referents(value), *on_class]


def reachable(
    roots: Iterable[Any], parts: Callable[[Any], list[Any]] = parts_of, max_depth: int | None = None
) -> Iterator[Any]:
    """Each array, float and other object that can be reached from `roots`, once. Arrays are not entered."""
    seen: dict[int, Any] = {}
    level = list(roots)
    for _ in itertools.count() if max_depth is None else range(max_depth):
        new = {id(value): value for value in level if type(value) not in _PLAIN_TYPES and id(value) not in seen}
        if not new:
            return
        seen |= new
        yield from new.values()
        entered = [value for value in new.values() if issubclass(type(value), _NOT_ENTERED) or not is_array(value)]
        level = [part for value in entered for part in parts(value)]


def is_float_array(value: Any) -> bool:
    """Whether `value` is an array, of any framework, whose dtype could have a gradient."""
    dtype = str(getattr(value, "dtype", "")) if is_array(value) else ""
    return "float" in dtype or "complex" in dtype


def hides_weights(holder: Any, known: Iterable[Any] = ()) -> bool:
    """Whether an object holds an array of floats that is not `known`. A NumPy scalar counts as a setting."""
    if type(holder) in _PLAIN_TYPES or (type(holder) is dict and not holder):
        return False
    arrays = {id(value) for value in reachable([holder]) if is_float_array(value) and not isinstance(value, np.generic)}
    return bool(arrays) and not arrays.issubset(map(id, known))
