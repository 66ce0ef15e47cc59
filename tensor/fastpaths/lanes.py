# cython: infer_types=True
"""Shortcuts that work along one axis: `take_along_axis`, its transpose, and running sums and products."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.engine.array import tensor_on
from cython.cimports.tensor.fastpaths.gathers import float_zeros
from cython.cimports.tensor.fastpaths.lanes import Lane, Run
from cython.cimports.tensor.fastpaths.layout import broadcast_into, has_extents, is_aligned, lay_out, new_tensor
from cython.cimports.tensor.host.sweep import MAX_AXES, LoopChain, Sweep, plan_split, prepare_own, run, simplify

from tensor.core.dtypes import DTYPES, DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive, Shortcut

_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])
_INT64 = cython.declare(DType, DTYPES["int64"])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _move(
    pointers: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    """An inner loop over the starts of the table's lanes, the indices into them, and the picked elements."""
    lane = cython.declare(Lane, cython.cast(cython.pointer[Lane], data)[0])
    for step in range(extents[0]):
        index: int64_t = cython.cast(cython.pointer[int64_t], pointers[1] + step * strides[1])[0]
        index += lane.length if index < 0 else 0
        if not 0 <= index < lane.length:
            cython.cast(cython.pointer[Lane], data).has_bad_index = True
            return
        element: cython.p_char = pointers[0] + step * strides[0] + index * lane.stride
        picked: cython.p_char = pointers[2] + step * strides[2]
        if lane.is_adding and lane.itemsize == 4:
            cython.cast(cython.p_float, element)[0] += cython.cast(cython.p_float, picked)[0]
        elif lane.is_adding:
            cython.cast(cython.p_double, element)[0] += cython.cast(cython.p_double, picked)[0]
        elif lane.itemsize == 4:
            memcpy(picked, element, 4)
        else:
            memcpy(picked, element, 8)


@cython.cfunc
def _moved(table: Tensor, indices: Tensor, axis: cython.int, values: Tensor | None) -> Tensor | None:
    """The elements of `table` at `indices`; or, given `values`, `table` with those added there."""
    ndim: cython.int = table.dl.ndim
    itemsize: cython.Py_ssize_t = table.element_type.itemsize
    if indices.element_type is not _INT64 or indices.dl.ndim != ndim or not 0 <= axis < ndim <= MAX_AXES:
        return None
    if itemsize not in (4, 8) or not table.count() or not indices.count() or not is_aligned(indices):
        return None
    starts: Tensor = tensor_on(table)
    starts.dl.shape[axis] = 1
    shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
    memcpy(shape, indices.dl.shape, ndim * cython.sizeof(int64_t))
    if not broadcast_into(shape, ndim, starts, ndim):
        return None
    picked: Tensor = new_tensor(table.element_type, ndim, shape) if values is None else values
    if not has_extents(picked, ndim, shape) or not is_aligned(picked):
        return None

    lane = cython.declare(Lane)
    lane.length, lane.stride, lane.itemsize = table.dl.shape[axis], table.dl.strides[axis] * itemsize, itemsize
    lane.is_adding, lane.has_bad_index = values is not None, False
    program = cython.declare(LoopChain)
    sweep = cython.declare(Sweep)
    prepare_own(cython.address(sweep), cython.address(program), _move, cython.address(lane), 3)
    lay_out(cython.address(sweep), 0, starts, ndim, shape, ndim)
    lay_out(cython.address(sweep), 1, indices, ndim, shape, ndim)
    lay_out(cython.address(sweep), 2, picked, ndim, shape, ndim)
    simplify(cython.address(sweep), 2)
    plan_split(cython.address(sweep), picked.count())
    if lane.is_adding and not sweep.strides[sweep.split_axis][0]:  # the parts would add to the same elements
        sweep.part_count = 1
    run(cython.address(sweep), picked.count())
    return None if lane.has_bad_index else picked if values is None else table


@cython.cclass
class TakeAlongAxis(Shortcut):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        return _moved(arguments[0], arguments[1], arguments[2], None)


@cython.cclass
class AddAlongAxis(Shortcut):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        total = float_zeros(dtype, arguments[3])
        return None if total is None else _moved(total, arguments[1], arguments[2], arguments[0])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_lanes(
    source: cython.pointer[cython.floating],
    target: cython.pointer[cython.floating],
    count: cython.Py_ssize_t,
    strides: cython.pointer[cython.Py_ssize_t],
    line: Run,
) -> cython.void:
    """NumPy's `accumulate` stores and reloads each partial result, and always walks a lane to its end."""
    total: cython.floating
    term: cython.floating
    size: cython.Py_ssize_t = cython.sizeof(source[0])
    between_sources: cython.Py_ssize_t = strides[0] // size
    between_targets: cython.Py_ssize_t = strides[1] // size
    source_step: cython.Py_ssize_t = line.source_stride // size
    target_step: cython.Py_ssize_t = line.target_stride // size
    if max(source_step, -source_step) <= max(between_sources, -between_sources) or count < 4:
        for lane in range(count):
            total = source[lane * between_sources]
            target[lane * between_targets] = total
            for place in range(1, line.length):
                term = source[lane * between_sources + place * source_step]
                total = total * term if line.multiplies else total + term
                target[lane * between_targets + place * target_step] = total
        return
    for lane in range(count):
        target[lane * between_targets] = source[lane * between_sources]
    for place in range(1, line.length):
        for lane in range(count):
            total = target[lane * between_targets + (place - 1) * target_step]
            term = source[lane * between_sources + place * source_step]
            target[lane * between_targets + place * target_step] = total * term if line.multiplies else total + term


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_floats(
    pointers: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    line = cython.declare(Run, cython.cast(cython.pointer[Run], data)[0])
    if line.itemsize == 4:
        _run_lanes(
            cython.cast(cython.p_float, pointers[0]),
            cython.cast(cython.p_float, pointers[1]),
            extents[0],
            strides,
            line,
        )
    else:
        _run_lanes(
            cython.cast(cython.p_double, pointers[0]),
            cython.cast(cython.p_double, pointers[1]),
            extents[0],
            strides,
            line,
        )


@cython.cclass
class Running(Shortcut):
    if TYPE_CHECKING:
        multiplies: bool

    def __init__(self, multiplies: bool) -> None:
        self.multiplies = multiplies

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        axis: cython.int = arguments[1]
        ndim: cython.int = x.dl.ndim
        if (dtype is not _FLOAT32 and dtype is not _FLOAT64) or ndim > MAX_AXES or not x.count() or not is_aligned(x):
            return None
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        memcpy(shape, x.dl.shape, ndim * cython.sizeof(int64_t))
        result: Tensor = new_tensor(dtype, ndim, shape)
        line = cython.declare(Run)
        line.length, line.itemsize, line.multiplies = shape[axis], dtype.itemsize, self.multiplies
        line.source_stride = x.dl.strides[axis] * dtype.itemsize
        line.target_stride = result.dl.strides[axis] * dtype.itemsize
        shape[axis] = 1  # the sweep is over the starts of the lanes

        program = cython.declare(LoopChain)
        sweep = cython.declare(Sweep)
        prepare_own(cython.address(sweep), cython.address(program), _run_floats, cython.address(line), 2)
        lay_out(cython.address(sweep), 0, x, ndim, shape, ndim)
        lay_out(cython.address(sweep), 1, result, ndim, shape, ndim)
        simplify(cython.address(sweep), 1)
        plan_split(cython.address(sweep), x.count())
        if axis < ndim - 1:  # neighbouring lanes share cache lines
            sweep.part_count = max(1, min(sweep.part_count, x.count() // line.length // 256))
        run(cython.address(sweep), x.count())
        return result
