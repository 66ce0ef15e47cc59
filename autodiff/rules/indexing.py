"""Derivatives of reading and writing by index, and of sorting, which is a read."""

import math

from autodiff.rules.support import Shape
from autodiff.rules.table import ADDERS, OVERWRITERS, define, define_linear
from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY
from tensor.engine.promotion import BOOL
from tensor.ops.creation import FULL_LIKE
from tensor.ops.indexing import (
    ADD_ALONG_AXIS,
    GATHER,
    IS_LAST_WRITE,
    SCATTER,
    SCATTER_ADD,
    SLICE,
    TAKE,
    TAKE_ALONG_AXIS,
)
from tensor.ops.manipulation import RESHAPE
from tensor.ops.operands import along
from tensor.ops.searching import WHERE
from tensor.ops.sorting import ARGSORT, SORT
from tensor.ops.statistical import SUM
from tensor.ops.writes import add_to_private, clear_private


def _slice_gradient(g: Tensor, index: tuple, x_shape: Shape) -> Tensor:
    return SCATTER_ADD(g, index, x_shape)


def _gather_gradient(g: Tensor, arrays: tuple[Tensor, ...], index: tuple, x_shape: Shape) -> Tensor:
    return SCATTER_ADD(g, *arrays, index, x_shape)


def _overwritten_gradient(g: Tensor, arrays: tuple[Tensor, ...], index: tuple) -> Tensor:
    return SCATTER(g, FULL_LIKE(g, (), 0, g.dtype), *arrays, index)


def _written_values_gradient(g: Tensor, arrays: tuple[Tensor, ...], index: tuple, values_shape: Shape) -> Tensor:
    if len(arrays) == 1 and arrays[0].dtype is BOOL and math.prod(values_shape) == 1:  # a trace cannot gather by a mask
        is_written = SCATTER(FULL_LIKE(g, g.shape, False, BOOL), FULL_LIKE(g, (), True, BOOL), *arrays, index)
        return RESHAPE(SUM(WHERE(is_written, g, 0), tuple(range(g.ndim)), False), values_shape)
    gathered = GATHER(g, *arrays, index)
    if any(array.dtype is not BOOL for array in arrays):  # of several writes to one place, only one has any effect
        gathered = WHERE(IS_LAST_WRITE(gathered, *arrays, index, g.shape), gathered, 0)
    return RESHAPE(gathered, (1,) * (len(values_shape) - gathered.ndim) + gathered.shape)


def put_back(g: Tensor, indices: Tensor, x_shape: Shape, axis: int) -> Tensor:
    return SCATTER_ADD(g, indices, along(axis, ARRAY), x_shape)


define_linear(SLICE, _slice_gradient)
ADDERS[_slice_gradient] = lambda total, g, index, _shape: add_to_private(total, g, (), index)
define_linear(GATHER, _gather_gradient, None)
ADDERS[_gather_gradient] = lambda total, g, arrays, index, _shape: add_to_private(total, g, arrays, index)
define_linear(SCATTER_ADD, lambda g, arrays, index: GATHER(g, *arrays, index), None)
define_linear(SCATTER, _overwritten_gradient, _written_values_gradient, None)
OVERWRITERS[_overwritten_gradient] = clear_private
define_linear(TAKE, put_back, None)
ADDERS[put_back] = lambda total, g, indices, _shape, axis: add_to_private(total, g, (indices,), along(axis, ARRAY))
define_linear(TAKE_ALONG_AXIS, lambda g, indices, x_shape, axis: ADD_ALONG_AXIS(g, indices, axis, x_shape), None)
define_linear(ADD_ALONG_AXIS, lambda g, indices, axis: TAKE_ALONG_AXIS(g, indices, axis), None)
define(SORT, lambda g, x, axis, descending: ADD_ALONG_AXIS(g, ARGSORT(x, axis, descending, True), axis, x.shape))
