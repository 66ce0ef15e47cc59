# cython: infer_types=True
"""The shortcut for `concat` and `stack`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy, memmove
from cython.cimports.tensor.engine.array import tensor_on
from cython.cimports.tensor.fastpaths.layout import has_extents, is_aligned, new_tensor
from cython.cimports.tensor.fastpaths.loops import copier
from cython.cimports.tensor.host.sweep import MAX_AXES

from tensor.core.dtypes import DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive, Shortcut
from tensor.fastpaths.loops import Elementwise

_LONGEST_AXIS = cython.declare(cython.Py_ssize_t, sys.maxsize)
_SHARED_FROM = cython.declare(cython.Py_ssize_t, 1 << 18)  # bytes; a sweep splits a larger copy among threads


@cython.cclass
class Concatenation(Shortcut):
    """Copies each operand to its part of the result. With `stacks`, each first gets the joined axis, of size one."""

    if TYPE_CHECKING:
        stacks: bool

    def __init__(self, stacks: bool = False) -> None:
        self.stacks = stacks

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        joined: cython.Py_ssize_t = arguments[-1]
        operands: tuple = arguments[:-1]
        copy: Elementwise = copier()
        if not all([type(operand) is Tensor for operand in operands]) or copy.chain_for(dtype) is None:
            return None
        x: Tensor = operands[0]
        ndim: cython.int = x.dl.ndim
        if not 0 <= joined < ndim + self.stacks <= MAX_AXES:
            return None
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        memcpy(shape, x.dl.shape, ndim * cython.sizeof(int64_t))
        length: cython.Py_ssize_t = 0
        for x in operands:
            if x.dl.ndim != ndim or not is_aligned(x):
                return None
            if not self.stacks:
                shape[joined] = x.dl.shape[joined]
            if not self.stacks and shape[joined] > _LONGEST_AXIS - length:
                return None
            length += 1 if self.stacks else shape[joined]
            if not has_extents(x, ndim, shape):
                return None
        if self.stacks:
            memmove(shape + joined + 1, shape + joined, (ndim - joined) * cython.sizeof(int64_t))
        shape[joined] = length
        result: Tensor = new_tensor(dtype, ndim + self.stacks, shape)

        part: Tensor = tensor_on(result)  # a window that moves along the joined axis
        part.dl.ndim = ndim
        for axis in range(joined, ndim if self.stacks else 0):
            part.dl.shape[axis], part.dl.strides[axis] = shape[axis + 1], result.dl.strides[axis + 1]
        for x in operands:
            length = 1 if self.stacks else x.dl.shape[joined]
            if not self.stacks:
                part.dl.shape[joined] = length
            if x.count() * dtype.itemsize < _SHARED_FROM and x.is_c_ordered() and part.is_c_ordered():
                memcpy(part.dl.data, x.dl.data, x.count() * dtype.itemsize)
            else:
                copy.sweep((x,), dtype, part)
            part.dl.data = (
                cython.cast(cython.p_char, part.dl.data) + length * result.dl.strides[joined] * dtype.itemsize
            )
        return result
