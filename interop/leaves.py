"""A nest as the argument of a conversion or of `explain`."""

from collections.abc import Iterator, MappingView, Set
from typing import Any

import cython
from cython.cimports.tensor.nests import flatten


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
    return leaves, structure


@cython.cfunc
def _is_only_numbers(node: Any) -> cython.bint:
    if type(node) is not list and type(node) is not tuple:
        return type(node) is int or type(node) is float or type(node) is bool or type(node) is complex
    for item in node:  # noqa: SIM110 (a generator would make this a closure)
        if not _is_only_numbers(item):
            return False
    return True


def at_path(error: BufferError, path: str) -> BufferError:
    """The same refusal, naming the leaf."""
    return type(error)(f"at {path}: {error}")
