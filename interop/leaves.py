"""A nest as the argument of a conversion or of `explain`."""

import gc
import types
from collections.abc import Iterator, MappingView, Set
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.nests.walk import flatten

from tensor.nests.reachable import reachable

_SEARCH_DEPTH = 8  # a field, a module, its submodule and its parameters, with the dicts between them
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.FrameType)


@cython.cfunc
def open_nest(nest: Any) -> tuple:
    """The leaves and structure of an argument that is no array, or a TypeError if it is no nest either."""
    leaves: list
    leaves, structure = flatten(nest)
    if structure.is_leaf:
        hint = "; pass its state_dict()" if hasattr(nest, "state_dict") else ""
        if not hint and isinstance(nest, (Iterator, MappingView, Set)):
            hint = "; pass list(x), or dict(x) if it gives pairs"
        raise TypeError(f"expected an array or a nest of arrays, not {type(nest).__name__}{hint}")
    if leaves and _is_only_numbers(nest):
        raise TypeError(f"a {type(nest).__name__} of numbers is not an array; make one with tensor.asarray(x)")
    if type(nest) not in (dict, list, tuple) and not _has_array(leaves) and hides_array(nest):
        raise TypeError(
            f"this {type(nest).__name__} holds its arrays where a nest has no leaves; pass a dict of the arrays"
        )
    return leaves, structure


def shape_of_unreadable(array: Any) -> tuple[int, ...]:
    try:
        shape = tuple(array.shape)
    except (AttributeError, RuntimeError, ValueError):  # a used capsule has none, and a ragged tensor refuses to say
        return ()
    return shape if all([isinstance(extent, int) for extent in shape]) else ()


@cython.cfunc
def _has_array(items: list) -> cython.bint:
    for item in items:  # noqa: SIM110 (a generator would make this a closure)
        if framework_of(item) is not None:
            return True
    return False


def hides_array(container: Any) -> bool:
    """Whether an array is a few attributes or items away from a container that has none among its leaves."""
    roots = [container]
    if hasattr(type(container), "keys") and hasattr(type(container), "__getitem__"):
        roots += [container[key] for key in container.keys()]  # noqa: SIM118 (it need not be a Mapping)
    found = reachable(roots, lambda item: [] if _is_library_state(item) else gc.get_referents(item), _SEARCH_DEPTH)
    return _has_array([item for item in found if not isinstance(item, np.generic)])


@cython.cfunc
def _is_only_numbers(node: Any) -> cython.bint:
    if type(node) is not list and type(node) is not tuple:
        return type(node) is int or type(node) is float or type(node) is bool or type(node) is complex
    for item in node:  # noqa: SIM110 (a generator would make this a closure)
        if not _is_only_numbers(item):
            return False
    return True


def _is_library_state(item: Any) -> bool:
    """Whether arrays behind it would be none of the user's data, like those in a random generator or a mesh."""
    return isinstance(item, _CODE) or str(type(item).__module__).startswith(("numpy", "jax", "logging"))
