"""Splits a nest into its arrays and the rest, and a call into its inputs and its signature.

A *static* is a leaf that is not an input, so a compiled program depends on its value.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.view import TRACED
from cython.cimports.tensor.nests.walk import array_framework, flatten

from tensor.core.view import View
from tensor.nests.walk import Structure, is_array

Positions = tuple[int, ...]

_SCALAR_TYPES = cython.declare(tuple, (float, int, complex, np.generic))


class _AnyArray:
    def __repr__(self) -> str:
        return "<array>"


@cython.cclass
class Layout:
    """A nest with its arrays taken out. `statics` has every leaf, with None at the `positions` of the arrays."""

    def __init__(self, structure: Structure, leaves: Sequence[Any], positions: Positions) -> None:
        self.structure = structure
        self.positions = positions
        self.statics = replaced(leaves, positions, [None] * len(positions))

    @cython.ccall
    def fill(self, arrays: Any) -> Any:
        """The nest, with `arrays` where its own were."""
        return self.structure.fill(replaced(self.statics, self.positions, arrays), 0)

    def other_positions(self) -> Positions:
        """Those of the leaves that are not arrays."""
        return tuple(sorted(set(range(len(self.statics))).difference(self.positions)))

    def others(self) -> list[Any]:
        """The leaves that are not arrays."""
        return selected(self.statics, self.other_positions())

    def with_statics(self, positions: Positions, values: Iterable[Any]) -> Layout:
        return Layout(self.structure, replaced(self.statics, positions, values), self.positions)

    def matches(self, other: Layout, ignored: Positions = ()) -> bool:
        """Whether the two are equal, apart from the statics at the `ignored` positions."""
        if self.structure != other.structure or self.positions != other.positions:
            return False
        statics = replaced(self.statics, ignored, selected(other.statics, ignored)) if ignored else self.statics
        return statics == other.statics

    def __repr__(self) -> str:
        return repr(self.fill([_AnyArray()] * len(self.positions)))


def split(nest: Any, is_wanted: Callable[[Any], bool] = is_array) -> tuple[list[Any], Layout]:
    """The arrays of a nest, or whichever leaves are wanted, and the rest of it.

    >>> arrays, layout = split({"weight": np.ones(2), "name": "layer"})
    >>> layout.fill([array.sum().item() for array in arrays])
    {'weight': 2.0, 'name': 'layer'}
    """
    leaves, structure = flatten(nest)
    positions = tuple([position for position, leaf in enumerate(leaves) if is_wanted(leaf)])
    return selected(leaves, positions), Layout(structure, leaves, positions)


def map_leaves(function: Callable[[Any], Any], nest: Any, is_wanted: Callable[[Any], bool] = is_array) -> Any:
    """A nest of new containers, with `function` applied to the arrays, or to whichever leaves are wanted."""
    leaves, structure = flatten(nest)
    return structure.unflatten([function(leaf) if is_wanted(leaf) else leaf for leaf in leaves])


@cython.ccall
def flatten_call(args: tuple, kwargs: dict) -> tuple:
    """`flatten((args, kwargs))`, except that the structure is None for just arrays and numbers, passed by position."""
    for argument in args:
        if array_framework(argument) is None and type(argument) is not float and type(argument) is not int:
            return flatten((args, kwargs))
    return flatten((args, kwargs)) if kwargs else (args, None)


@cython.cclass
class Splitter:
    """Tells the inputs of a call from its statics. `autodiff.jit` and the bridges override the first three methods."""

    @cython.ccall
    def as_input(self, leaf: Any) -> Any:
        """The array that the program gets for a leaf, or None if the leaf is static."""
        return None if array_framework(leaf) is None else leaf

    @cython.ccall
    def as_static(self, leaf: Any) -> Any:
        """The value that the function gets for a static leaf."""
        return leaf

    @cython.ccall
    def key_of(self, static: Any) -> Any:
        """What stands for a static in a signature."""
        return weakref.ref(static) if is_held_weakly(static) else static_key(static)

    @cython.ccall
    def signature(self, leaves: Any, structure: Structure | None) -> tuple:
        """The inputs and the statics among what `flatten_call` gave, and a key for all but the inputs' values."""
        inputs: list = []
        statics: list = []
        key: list = [structure]
        for leaf in leaves:
            array = self.as_input(leaf)
            if array is None:
                static = self.as_static(leaf)
                statics.append(static)
                key.append(self.key_of(static))
            else:
                inputs.append(array)
                _add_to_key(key, array, array is not leaf and is_scalar(leaf))
        return inputs, statics, tuple(key)

    def split(self, nest: Any) -> tuple[list[Any], Layout]:
        """The inputs of a nest, and the rest of it."""
        leaves, structure = flatten(nest)
        arrays = [self.as_input(leaf) for leaf in leaves]
        positions = present(arrays)
        leaves = [self.as_static(leaf) if array is None else None for leaf, array in zip(leaves, arrays, strict=True)]
        return selected(arrays, positions), Layout(structure, leaves, positions)


@cython.cfunc
def _add_to_key(key: list, array: Any, was_scalar: cython.bint) -> Any:
    """Adds an array's framework, shape, dtype and device. They are not put in a tuple, which would take longer."""
    key.append(array_framework(array))
    if isinstance(array, View):
        view: View = array
        key.append(view.extents())
        key.append(view.element_type)
        key.append(cython.cast(cython.int, view.dl.device.device_type))
        key.append(None if view.flags & TRACED else view.dl.device.device_id)
        key.append(was_scalar)
    else:
        key.append(getattr(array, "shape", None))
        key.append(getattr(array, "dtype", None))
        key.append(getattr(array, "device", None))


@cython.ccall
def is_scalar(leaf: Any) -> cython.bint:
    """Whether a leaf is a number of Python or NumPy, which takes the dtype of the arrays that it meets."""
    return isinstance(leaf, _SCALAR_TYPES)


@cython.ccall
def is_held_weakly(static: Any) -> cython.bint:
    """An object that is hashed by identity, as a method's `self` is, cannot come again once its user has dropped it."""
    kind = type(static)
    return kind.__hash__ is object.__hash__ and kind.__weakrefoffset__ != 0


def reference_to(static: Any) -> Callable[[], Any]:
    """A function that returns `static`, and keeps it alive only if a signature would."""
    return weakref.ref(static) if is_held_weakly(static) else lambda: static


@cython.ccall
def static_key(value: Any) -> tuple:
    """Tells apart static values that are equal but give other results: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, tuple):
        return type(value), tuple([static_key(item) for item in value])
    return type(value), value


@cython.ccall
def selected(items: Any, positions: Any) -> list:
    return [items[position] for position in positions]


@cython.ccall
def replaced(items: Any, positions: Any, values: Any) -> list:
    """A copy of `items`, with `values` at `positions`."""
    result: list = list(items)
    new: list = values if type(values) is list else list(values)
    if len(new) != len(positions):
        raise ValueError(f"there are {len(new)} values for {len(positions)} positions")
    index: cython.Py_ssize_t
    for index in range(len(new)):
        result[positions[index]] = new[index]
    return result


def present(items: Iterable[Any]) -> Positions:
    """The positions of the items that are not None."""
    return tuple([position for position, item in enumerate(items) if item is not None])
