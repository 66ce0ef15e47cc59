"""The spellings of shapes, axes and indices that primitives take as parameters."""

import enum
import operator
from collections.abc import Sequence
from typing import Any

import cython
from numpy.lib.array_utils import normalize_axis_tuple


class Placeholder(enum.Enum):
    ARRAY = enum.auto()


ARRAY = Placeholder.ARRAY  # stands in an index for an array, which is an operand
ONE_ARRAY = (ARRAY,)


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
        return tuple([number for number in range(ndim)])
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
