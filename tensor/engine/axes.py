"""The spellings of shapes, axes and indices that primitives take as parameters."""

import enum
import operator
from collections.abc import Sequence
from typing import Any

import cython
from cython.cimports.tensor.core.abi import MAX_RANK
from numpy.lib.array_utils import normalize_axis_tuple


class Placeholder(enum.Enum):
    ARRAY = enum.auto()


ARRAY = Placeholder.ARRAY  # stands in an index for an array, which is an operand
ONE_ARRAY = (ARRAY,)
_ALL_AXES = cython.declare(list, [tuple(range(ndim)) for ndim in range(MAX_RANK + 1)])


@cython.ccall
def as_shape(shape: Any) -> tuple:
    """A shape as a tuple of Python integers."""
    if type(shape) is int:
        return (shape,)
    if type(shape) is tuple:
        for extent in shape:
            if type(extent) is not int:
                break
        else:
            return shape
    if isinstance(shape, (list, Sequence)) or getattr(shape, "shape", ()) != ():
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


@cython.ccall
def as_axes(axis: Any, ndim: cython.Py_ssize_t) -> tuple:
    """The axes that `axis` names, each counted from the front. None names them all."""
    if axis is None:
        return _ALL_AXES[ndim]
    axes: list = []
    for number in axis if type(axis) is tuple else (axis,):
        if type(number) is not int or not -ndim <= number < ndim or number % ndim in axes:
            return normalize_axis_tuple(axis, ndim)  # which converts it, or says what is wrong
        axes.append(number % ndim)
    return tuple(axes)


@cython.ccall
def reduced_count(shape: tuple, axes: tuple) -> Any:
    """How many elements go into each result of a reduction."""
    count: Any = 1
    for axis in axes:
        count *= shape[axis]
    return count


@cython.ccall
def is_basic_index(index: Any) -> cython.bint:
    """Whether an index is plainly one that gives a view."""
    if type(index) is tuple:
        for part in index:  # noqa: SIM110 (a generator would cost more than the loop)
            if type(part) is tuple or not is_basic_index(part):
                return False
        return True
    if type(index) is slice:
        bounds: slice = index
        return _is_bound(bounds.start) and _is_bound(bounds.stop) and _is_bound(bounds.step)
    return _is_bound(index) or index is Ellipsis


@cython.cfunc
@cython.inline
def _is_bound(value: Any) -> cython.bint:
    return value is None or type(value) is int


@cython.ccall
def join_index(arrays: Any, index: Any) -> tuple:
    """The index with the arrays in their places."""
    if type(index) is not tuple:
        return (index,)
    remaining = iter(arrays)
    return tuple([next(remaining) if part is ARRAY else part for part in index])


def inverse_permutation(axes: tuple) -> tuple:
    inverse = [0] * len(axes)
    for position, axis in enumerate(axes):
        inverse[axis] = position
    return tuple(inverse)


@cython.ccall
def has_ellipsis(index: Any) -> cython.bint:
    """Only with one does an index give a view that has no axes. Without, it gives a copy of the element."""
    return index is Ellipsis or (isinstance(index, tuple) and any([part is Ellipsis for part in index]))
