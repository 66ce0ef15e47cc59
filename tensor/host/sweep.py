"""A sweep is one pass of an inner loop over strided arrays, with no ufunc machinery around it, and on several cores.

The loops are our own, or those that a ufunc publishes in its C struct. A chain of several runs
block by block, with its intermediate values in registers: small buffers that stay in the cache.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import uint32_t, uint64_t
from cython.cimports.libc.stdlib import llabs
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.tensor.host.rows import copy_row
from cython.cimports.tensor.host.sweep import (
    BLOCK,
    MAX_ARRAYS,
    MAX_AXES,
    MAX_PLACES,
    MAX_REGISTERS,
    MAX_STEPS,
    REGISTER_WORDS,
    SPLIT_COLUMNS,
    SPLIT_ROWS,
    Loop,
    LoopCall,
    LoopChain,
    Sweep,
    UfuncTypes,
)
from cython.cimports.tensor.host.workers import share_out

from tensor.core.dtypes import as_dtype

cnp.import_array()

FIRST_REGISTER = MAX_ARRAYS
FIRST_CONSTANT = MAX_ARRAYS + MAX_REGISTERS
BLOCK_LENGTH = BLOCK

_WORK_PER_PART = cython.declare(cython.Py_ssize_t, 1 << 15)  # in elements
_MOST_PARTS = cython.declare(cython.Py_ssize_t, 32)


@cython.cclass
class Chain:
    """Inner loops in a row. Each step names places: the arrays of the sweep, then registers, then constants.

    A step is `(operation, places, dtypes)`, with its result last. The operation is a ufunc, "copy" or "cast". It raises
    LookupError if NumPy has no loop for exactly those dtypes.
    """

    if TYPE_CHECKING:
        loops: Any
        result_dtype: Any
        constants: list

    def __init__(self, steps: list, constants: list, result_dtype: Any) -> None:
        if len(steps) > MAX_STEPS or FIRST_CONSTANT + len(constants) > MAX_PLACES:
            raise LookupError("the chain is too long")
        self.result_dtype = as_dtype(result_dtype)
        self.constants = constants
        constant: cnp.ndarray
        for place, constant in enumerate(constants, FIRST_CONSTANT):  # one element, or a block of the same
            self.loops.constants[place] = cnp.PyArray_BYTES(constant)
            self.loops.constant_strides[place] = constant.itemsize if constant.size > 1 else 0
        self.loops.step_count = len(steps)
        self.loops.is_one_loop = len(steps) == 1 and list(steps[0][1]) == list(range(len(steps[0][1])))
        for number, (operation, places, dtypes) in enumerate(steps):
            step: cython.pointer[LoopCall] = cython.address(self.loops.steps[number])
            step.place_count = len(places)
            for position in range(len(places)):
                step.places[position] = places[position]
                step.itemsizes[position] = dtypes[position].itemsize
            _find_loop(step, operation, dtypes)


@cython.cfunc
def _find_loop(step: cython.pointer[LoopCall], operation: Any, dtypes: Any) -> cython.int:
    if operation == "copy":
        step.loop, step.data = _copy, step
        return 0
    if operation == "cast":
        if dtypes[0].kind != "b" or dtypes[1].name not in ("uint32", "uint64"):
            raise LookupError("only masks are cast in a chain")
        step.loop, step.data = _widen_mask, step
        return 0
    ufunc: cnp.ufunc = operation
    types = cython.cast(cython.pointer[UfuncTypes], cython.cast(cython.p_void, ufunc)).types
    numbers = [dtype.num for dtype in dtypes]
    row: cython.int
    for row in range(ufunc.ntypes):
        if [types[row * ufunc.nargs + column] for column in range(ufunc.nargs)] == numbers:
            step.loop = cython.cast(Loop, cython.cast(cython.p_void, ufunc.functions[row]))
            step.data = ufunc.data[row] if ufunc.data else cython.NULL
            if not step.loop:
                continue
            if ufunc.nin == 1:
                step.wrapped_loop, step.wrapped_data = step.loop, step.data
                step.loop, step.data = _with_dense_result, step
            return 0
    raise LookupError(f"{operation.__name__} has no loop for {dtypes}")


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _with_dense_result(
    pointers: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    """Passes a strided result through a buffer, since NumPy's `isnan`, `negative` and others compute those wrongly."""
    step: cython.pointer[LoopCall] = cython.cast(cython.pointer[LoopCall], data)
    itemsize: cython.Py_ssize_t = step.itemsizes[1]
    if strides[1] == itemsize:
        step.wrapped_loop(pointers, extents, strides, step.wrapped_data)
        return
    storage = cython.declare(uint64_t[BLOCK])
    buffer: cython.p_char = cython.cast(cython.p_char, storage)
    block_pointers = cython.declare(cython.p_char[2])
    block_strides = cython.declare(cython.Py_ssize_t[2], [strides[0], itemsize])
    count = cython.declare(cython.Py_ssize_t)
    start: cython.Py_ssize_t = 0
    while start < extents[0]:
        count = min(extents[0] - start, 8 * BLOCK // itemsize)
        block_pointers[0], block_pointers[1] = pointers[0] + start * strides[0], buffer
        step.wrapped_loop(block_pointers, cython.address(count), block_strides, step.wrapped_data)
        copy_row(buffer, itemsize, pointers[1] + start * strides[1], strides[1], count, itemsize)
        start += count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _copy(
    pointers: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    itemsize: cython.Py_ssize_t = cython.cast(cython.pointer[LoopCall], data).itemsizes[0]
    copy_row(pointers[0], strides[0], pointers[1], strides[1], extents[0], itemsize)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _widen_mask(
    pointers: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    """Casts bools to integers of four or eight bytes. NumPy publishes no loops for casts."""
    itemsize: cython.Py_ssize_t = cython.cast(cython.pointer[LoopCall], data).itemsizes[1]
    group = cython.declare(cython.char[16])  # a fixed length and no aliasing let the compiler vectorise
    done: cython.Py_ssize_t = 0
    lane: cython.int
    while strides[0] == 1 and strides[1] == itemsize and done + 16 <= extents[0]:
        memcpy(group, pointers[0] + done, 16)
        if itemsize == 4:
            for lane in range(16):
                cython.cast(cython.pointer[uint32_t], pointers[1])[done + lane] = group[lane] != 0
        else:
            for lane in range(16):
                cython.cast(cython.pointer[uint64_t], pointers[1])[done + lane] = group[lane] != 0
        done += 16
    index: cython.Py_ssize_t
    for index in range(done, extents[0]):
        is_set: cython.bint = pointers[0][index * strides[0]] != 0
        if itemsize == 4:
            cython.cast(cython.pointer[uint32_t], pointers[1] + index * strides[1])[0] = is_set
        else:
            cython.cast(cython.pointer[uint64_t], pointers[1] + index * strides[1])[0] = is_set


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_chain(
    loops: cython.pointer[LoopChain],
    arrays: cython.pp_char,
    array_strides: cython.pointer[cython.Py_ssize_t],
    length: cython.Py_ssize_t,
) -> cython.void:
    storage = cython.declare(uint64_t[REGISTER_WORDS])
    registers: cython.p_char = cython.cast(cython.p_char, (cython.cast(cython.size_t, storage) + 63) & ~63)
    pointers = cython.declare(cython.p_char[3])
    strides = cython.declare(cython.Py_ssize_t[3])
    count = cython.declare(cython.Py_ssize_t)
    start: cython.Py_ssize_t = 0
    number: cython.int
    position: cython.int
    while start < length:
        count = min(length - start, BLOCK)
        for number in range(loops.step_count):
            step: cython.pointer[LoopCall] = cython.address(loops.steps[number])
            for position in range(step.place_count):
                place: cython.int = step.places[position]
                if place < MAX_ARRAYS:
                    pointers[position] = arrays[place] + start * array_strides[place]
                    strides[position] = array_strides[place]
                elif place < MAX_ARRAYS + MAX_REGISTERS:
                    pointers[position] = registers + (place - MAX_ARRAYS) * BLOCK * cython.sizeof(uint64_t)
                    strides[position] = step.itemsizes[position]
                else:
                    pointers[position] = loops.constants[place]
                    strides[position] = loops.constant_strides[place]
            step.loop(pointers, cython.address(count), strides, step.data)
        start += BLOCK


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_rows(sweep: cython.pointer[Sweep]) -> cython.void:
    inner: cython.int = sweep.ndim - 1
    step: cython.pointer[LoopCall] = sweep.loops.steps
    is_one_loop: cython.bint = sweep.loops.is_one_loop
    pointers = cython.declare(cython.p_char[MAX_ARRAYS])
    handed = cython.declare(cython.p_char[MAX_ARRAYS])  # a loop may advance the pointers that it is given
    counters = cython.declare(cython.Py_ssize_t[MAX_AXES])
    extents = cython.declare(cython.Py_ssize_t[4])
    strides = cython.declare(cython.Py_ssize_t[9])
    memcpy(pointers, sweep.origins, cython.sizeof(pointers))
    memset(counters, 0, cython.sizeof(counters))
    extents[0] = sweep.extents[inner]
    memcpy(strides, sweep.strides[inner], MAX_ARRAYS * cython.sizeof(cython.Py_ssize_t))
    if sweep.has_core:
        memcpy(extents + 1, sweep.core_extents, cython.sizeof(sweep.core_extents))
        memcpy(strides + 3, sweep.core_strides, cython.sizeof(sweep.core_strides))
    row_count: cython.Py_ssize_t = sweep.extents[inner - 1] if inner else 1
    row_strides: cython.pointer[cython.Py_ssize_t] = sweep.strides[inner - 1 if inner else 0]
    array: cython.int
    row: cython.Py_ssize_t
    while True:
        for row in range(row_count):
            for array in range(sweep.array_count):
                handed[array] = pointers[array] + row * row_strides[array]
            if is_one_loop:
                step.loop(handed, extents, strides, step.data)
            else:
                _run_chain(sweep.loops, handed, strides, extents[0])
        axis: cython.int = inner - 2
        while axis >= 0 and counters[axis] + 1 == sweep.extents[axis]:
            for array in range(sweep.array_count):
                pointers[array] -= counters[axis] * sweep.strides[axis][array]
            counters[axis] = 0
            axis -= 1
        if axis < 0:
            return
        counters[axis] += 1
        for array in range(sweep.array_count):
            pointers[array] += sweep.strides[axis][array]


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _run_part(job: cython.p_void, part: cython.int) -> cython.void:
    piece = cython.declare(Sweep, cython.cast(cython.pointer[Sweep], job)[0])
    axis: cython.int = piece.split_axis
    extent: cython.pointer[cython.Py_ssize_t] = piece.core_extents + (0 if axis == SPLIT_ROWS else 2)
    if axis >= 0:
        extent = piece.extents + axis
    unit: cython.Py_ssize_t = 64 if extent[0] >= 1024 * piece.part_count else 1  # parts then start on cache lines
    start: cython.Py_ssize_t = extent[0] * part // piece.part_count // unit * unit
    stop: cython.Py_ssize_t = extent[0] * (part + 1) // piece.part_count // unit * unit
    extent[0] = (extent[0] if part == piece.part_count - 1 else stop) - start
    array: cython.int
    if axis == SPLIT_ROWS:
        piece.origins[0] += start * piece.core_strides[0]
        piece.origins[2] += start * piece.core_strides[4]
    elif axis == SPLIT_COLUMNS:
        piece.origins[1] += start * piece.core_strides[3]
        piece.origins[2] += start * piece.core_strides[5]
    else:
        for array in range(piece.array_count):
            piece.origins[array] += start * piece.strides[axis][array]
    if piece.bytes_between_partials:
        piece.origins[0] += part * piece.bytes_between_partials
        piece.origins[2] += part * piece.bytes_between_partials
    _run_rows(cython.address(piece))


@cython.cfunc
@cython.exceptval(check=False)
def prepare_own(
    sweep: cython.pointer[Sweep],
    loops: cython.pointer[LoopChain],
    loop: Loop,
    data: cython.p_void,
    array_count: cython.int,
) -> cython.void:
    """Readies a sweep of one loop of our own."""
    loops.step_count, loops.is_one_loop = 1, True
    loops.steps[0].loop, loops.steps[0].data = loop, data
    sweep.loops, sweep.has_core, sweep.array_count = loops, False, array_count


@cython.cfunc
@cython.exceptval(check=False)
def _swap_with_outer(sweep: cython.pointer[Sweep], axis: cython.int) -> cython.void:
    sweep.extents[axis - 1], sweep.extents[axis] = sweep.extents[axis], sweep.extents[axis - 1]
    outer: cython.pointer[cython.Py_ssize_t] = sweep.strides[axis - 1]
    inner: cython.pointer[cython.Py_ssize_t] = sweep.strides[axis]
    array: cython.int
    for array in range(sweep.array_count):
        outer[array], inner[array] = inner[array], outer[array]


@cython.cfunc
@cython.exceptval(check=False)
def simplify(sweep: cython.pointer[Sweep], leader: cython.int) -> cython.void:
    """Orders the axes as array `leader` lies in memory, and merges those that every array steps through evenly."""
    row_bytes: cython.size_t = MAX_ARRAYS * cython.sizeof(cython.Py_ssize_t)
    axis: cython.int
    for axis in range(1, sweep.ndim):
        later: cython.int = axis
        while later and 0 < llabs(sweep.strides[later - 1][leader]) < llabs(sweep.strides[later][leader]):
            _swap_with_outer(sweep, later)
            later -= 1

    kept: cython.int = 0
    array: cython.int
    for axis in range(1, sweep.ndim):
        for array in range(sweep.array_count):
            if sweep.strides[kept][array] != sweep.strides[axis][array] * sweep.extents[axis]:
                kept += 1
                sweep.extents[kept] = sweep.extents[axis]
                break
        else:
            sweep.extents[kept] *= sweep.extents[axis]
        if kept != axis:
            memcpy(sweep.strides[kept], sweep.strides[axis], row_bytes)
    if not sweep.ndim:
        sweep.extents[0] = 1
        memset(sweep.strides[0], 0, row_bytes)
    sweep.ndim = kept + 1
    if kept and not sweep.has_core and sweep.extents[kept] <= 4 and sweep.extents[kept - 1] >= 32:
        _swap_with_outer(sweep, kept)  # a few long strided loops beat very many short ones
    sweep.part_count = 1
    sweep.split_axis = 0
    sweep.bytes_between_partials = 0


@cython.cfunc
@cython.cdivision(True)
@cython.exceptval(check=False)
def plan_split(sweep: cython.pointer[Sweep], work: cython.Py_ssize_t) -> cython.void:
    """Cuts a large sweep along an outer axis. The cut depends on the shape alone, so results never vary with cores."""
    if work < 2 * _WORK_PER_PART:
        return
    axis: cython.int
    for axis in range(sweep.ndim):
        if sweep.extents[sweep.split_axis] < 8 and sweep.extents[axis] > sweep.extents[sweep.split_axis]:
            sweep.split_axis = axis
    sweep.part_count = min(work // _WORK_PER_PART, _MOST_PARTS, sweep.extents[sweep.split_axis])


@cython.cfunc
def run(sweep: cython.pointer[Sweep], work: cython.Py_ssize_t) -> cython.int:
    """Runs a simplified sweep that is not empty. A short one is not worth releasing the GIL for."""
    if work < _WORK_PER_PART:
        _run_rows(sweep)
        return 0
    return share_out(_run_part, sweep, sweep.part_count)
