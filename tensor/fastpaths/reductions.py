# distutils: extra_compile_args = -ftree-vectorize
# cython: infer_types=True
"""Fast paths for sums, products and extremes along axes, on NumPy's inner loops."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.fastpaths.elementwise import fill
from cython.cimports.tensor.fastpaths.layout import is_aligned, lay_out, new_tensor
from cython.cimports.tensor.host.cast_loops import Vectorised
from cython.cimports.tensor.host.copying import cast_into
from cython.cimports.tensor.host.sweep import (
    MAX_AXES,
    LoopCall,
    LoopChain,
    Sweep,
    plan_split,
    prepare_own,
    run,
    simplify,
)

from tensor.core.dtypes import DTYPES, DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.fastpaths.elementwise import Chained
from tensor.host.sweep import Chain

_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])
_MOST_IN_TURN = cython.declare(cython.Py_ssize_t, 16)  # terms that NumPy's pairwise sum adds one after another


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_dense_row(totals: cython.p_double, terms: cython.p_float, count: cython.Py_ssize_t) -> Vectorised:
    lane: cython.int
    while count >= 8:  # a fixed length lets the compiler vectorise
        for lane in range(8):
            totals[lane] += terms[lane]
        totals, terms, count = totals + 8, terms + 8, count - 8
    for lane in range(count):
        totals[lane] += terms[lane]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _add_to_doubles(
    pointers: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    """An inner loop that adds a row of float32 to totals in float64. `data` is NumPy's loop for float32."""
    place: cython.Py_ssize_t
    if not strides[0]:
        step: cython.pointer[LoopCall] = cython.cast(cython.pointer[LoopCall], data)
        row_total = cython.declare(cython.float, 0)
        handed = cython.declare(cython.p_char[3])
        handed[0] = handed[2] = cython.cast(cython.p_char, cython.address(row_total))
        handed[1] = pointers[1]
        step.loop(handed, extents, strides, step.data)
        cython.cast(cython.p_double, pointers[0])[0] += row_total
    elif strides[0] == 8 and strides[1] == 4:
        _add_dense_row(cython.cast(cython.p_double, pointers[0]), cython.cast(cython.p_float, pointers[1]), extents[0])
    else:
        for place in range(extents[0]):
            term: cython.float = cython.cast(cython.p_float, pointers[1] + place * strides[1])[0]
            cython.cast(cython.p_double, pointers[0] + place * strides[0])[0] += term


@cython.cfunc
def _rows_for_each_total(sweep: cython.pointer[Sweep]) -> cython.Py_ssize_t:
    rows: cython.Py_ssize_t = 1
    for axis in range(sweep.ndim - 1):
        rows *= 1 if sweep.strides[axis][0] else sweep.extents[axis]
    return rows


@cython.cclass
class Reduction(Chained):
    """A binary loop reduces when its result is also its first operand.

    NumPy's loop sums one row pairwise, but rows are added in turn. Where they are many, float32 adds them in float64.
    """

    identity: Any
    is_sum: cython.bint

    def __init__(self, ufunc: Any, identity: float) -> None:
        Chained.__init__(self, ufunc)
        self.identity = identity
        self.is_sum = ufunc is np.add

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        ndim: cython.int = x.dl.ndim
        count: cython.Py_ssize_t = x.count()
        if dtype is not _FLOAT32 and dtype is not _FLOAT64:
            return None
        if ndim > MAX_AXES or not count or not is_aligned(x):
            return None
        chain: Chain | None = self.chain_for(dtype)
        if chain is None:
            return None
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        kept_shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        reduced: cython.int = 0  # a bit for each axis
        for number in arguments[1]:
            chosen: cython.Py_ssize_t = number
            if not 0 <= chosen < ndim:
                return None
            reduced |= 1 << chosen
        for axis in range(ndim):
            shape[axis] = x.dl.shape[axis]
            kept_shape[axis] = 1 if reduced >> axis & 1 else shape[axis]
        result: Tensor = new_tensor(dtype, ndim, kept_shape)

        sweep = cython.declare(Sweep)
        sweep.loops = cython.address(chain.loops)
        sweep.has_core = False
        sweep.array_count = 3
        lay_out(cython.address(sweep), 0, result, ndim, shape, ndim)
        lay_out(cython.address(sweep), 1, x, ndim, shape, ndim)
        lay_out(cython.address(sweep), 2, result, ndim, shape, ndim)
        simplify(cython.address(sweep), 1)
        loops = cython.declare(LoopChain)
        if self.is_sum and dtype is _FLOAT32 and _rows_for_each_total(cython.address(sweep)) > _MOST_IN_TURN:
            result = new_tensor(_FLOAT64, ndim, kept_shape)
            prepare_own(cython.address(sweep), cython.address(loops), _add_to_doubles, chain.loops.steps, 3)
            sweep.origins[0] = sweep.origins[2] = cython.cast(cython.p_char, result.dl.data)
            for axis in range(sweep.ndim):
                sweep.strides[axis][0] = sweep.strides[axis][2] = 2 * sweep.strides[axis][0]
        plan_split(cython.address(sweep), count)
        if sweep.part_count > 1 and not sweep.strides[sweep.split_axis][0]:
            result = self.reduce_in_parts(cython.address(sweep), primitive, result, count)
        else:
            fill(result, self.identity)
            run(cython.address(sweep), count)
        if result.element_type is not dtype:
            rounded: Tensor = new_tensor(dtype, ndim, kept_shape)
            cast_into(rounded, result, False)
            result = rounded

        if not arguments[2]:
            result.dl.ndim = 0
            for axis in range(ndim):
                if not reduced >> axis & 1:
                    result.dl.shape[result.dl.ndim] = shape[axis]
                    result.dl.ndim += 1
            result.dl.strides = result.dl.shape + result.dl.ndim
            result.set_compact_strides()
        return result

    @cython.cfunc
    def reduce_in_parts(
        self, sweep: cython.pointer[Sweep], primitive: Primitive, result: Tensor, count: cython.Py_ssize_t
    ) -> Tensor:
        """Each part of a reduced axis gets a result of its own, and those are reduced in turn."""
        size: cython.Py_ssize_t = result.count()
        itemsize: cython.Py_ssize_t = result.element_type.itemsize
        sweep.part_count = max(1, min(sweep.part_count, count // size // 8))
        shape = cython.declare(cython.Py_ssize_t[2], [sweep.part_count, (size + 31) // 16 * 16])  # a cache line apart
        partials: Tensor = new_tensor(result.element_type, 2, shape)
        fill(partials, self.identity)
        sweep.origins[0] = sweep.origins[2] = cython.cast(cython.p_char, partials.dl.data)
        sweep.bytes_between_partials = shape[1] * itemsize
        run(sweep, count)
        if sweep.part_count > 1:
            partials = self.run(primitive, (partials, (0,), False), result.element_type)
        memcpy(result.dl.data, partials.dl.data, size * itemsize)
        return result
