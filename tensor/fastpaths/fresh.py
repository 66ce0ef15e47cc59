"""Shortcuts for new arrays that cost less to make than a call to NumPy does."""

from __future__ import annotations

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.tensor.core.abi import MAX_RANK
from cython.cimports.tensor.fastpaths.layout import new_tensor

from tensor.core.dtypes import DTYPES, DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive, Shortcut

_INT64 = cython.declare(DType, DTYPES["int64"])
_LONGEST_COUNT = cython.declare(object, 4096)


@cython.cclass
class Allocation(Shortcut):
    """For the primitives whose last parameters are a shape and a dtype. It leaves the elements unset."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType | None) -> Tensor | None:
        extents: tuple = arguments[-2]
        wanted: DType = arguments[-1]
        if len(extents) > MAX_RANK or wanted.is_subbyte or wanted.dl.lanes != 1:
            return None
        shape = cython.declare(cython.Py_ssize_t[MAX_RANK])
        for axis in range(len(extents)):
            shape[axis] = extents[axis]
            if shape[axis] <= 0:
                return None
        return new_tensor(wanted, len(extents), shape)


@cython.cclass
class Counting(Shortcut):
    """For a short `arange` of int64 that counts up from zero, and for a range like an operand."""

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType | None) -> Tensor | None:
        start, stop, step, wanted = arguments if dtype is None else (0, arguments[1], 1, _INT64)
        if wanted is not _INT64 or type(stop) is not int or start != 0 or step != 1 or not 0 < stop <= _LONGEST_COUNT:
            return None
        count: cython.Py_ssize_t = stop
        result: Tensor = new_tensor(_INT64, 1, cython.address(count))
        position: cython.Py_ssize_t
        for position in range(count):
            cython.cast(cython.pointer[int64_t], result.dl.data)[position] = position
        return result
