# cython: infer_types=True, cdivision=True
"""The one copy that a conversion makes on the host, with or without a cast, and on several cores if it is large.

Every view here is on the host, and not packed.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.stdlib import llabs
from cython.cimports.libc.string import memset
from cython.cimports.tensor.core.abi import MAX_RANK
from cython.cimports.tensor.core.capi import atomic_load, atomic_store
from cython.cimports.tensor.host.allocation import give_memory
from cython.cimports.tensor.host.cast_loops import cast_by_numpy, find_cast, may_not_fit
from cython.cimports.tensor.host.copying import BLOCK_WORDS, CastJob
from cython.cimports.tensor.host.rows import copy_row
from cython.cimports.tensor.host.sweep import MAX_AXES, Loop, LoopChain, Sweep, plan_split, prepare_own, run, simplify
from cython.cimports.tensor.host.tiles import STRIP_ROWS, Plane, sweep_by_tiles

from tensor.core.dtypes import DType
from tensor.core.view import View
from tensor.host.cast_loops import Cast


@cython.cfunc
def empty_view(shape: tuple, dtype: DType) -> View:
    """New memory in C order."""
    view: View = View.__new__(View)
    view.set_shape(shape)
    give_memory(view, dtype)
    return view


@cython.cfunc
def empty_like(model: View, dtype: DType) -> View:
    """New memory, compact and aligned, which every framework can share.

    The axes keep the order that they have in memory, so a transposed array is copied as fast as a plain one.
    """
    view: View = View.__new__(View)
    view.set_rank(model.dl.ndim)
    order = cython.declare(cython.int[MAX_RANK])  # from the shortest stride to the longest
    keeps_order: cython.bint = not model.is_c_ordered()
    for axis in range(model.dl.ndim):
        view.dl.shape[axis] = model.dl.shape[axis]
        keeps_order &= model.dl.strides[axis] != 0 or model.dl.shape[axis] == 1  # a broadcast has no order
    for count in range(model.dl.ndim):
        axis, place = model.dl.ndim - 1 - count, count
        while keeps_order and place and llabs(model.dl.strides[order[place - 1]]) > llabs(model.dl.strides[axis]):
            order[place] = order[place - 1]
            place -= 1
        order[place] = axis
    step: int64_t = 1
    for place in range(model.dl.ndim):
        view.dl.strides[order[place]] = step
        step *= max(view.dl.shape[order[place]], 1)
    give_memory(view, dtype)
    return view


@cython.cfunc
def private_copy(source: View) -> View:
    copy: View = empty_like(source, source.element_type)
    copy_into(copy, source)
    return copy


@cython.cfunc
def copy_into(target: View, source: View) -> cython.int:
    """Copies between views of one shape and dtype, in any layouts."""
    itemsize: cython.int = source.element_type.itemsize
    # Copying a run of bytes is so quick that it is worth a second thread only from about a megabyte on.
    is_one_run: cython.bint = source.is_compact() and source.is_c_ordered() == target.is_c_ordered()
    return _walk(source, target, _copy, cython.address(itemsize), 16 if is_one_run else 2 * itemsize)


@cython.cfunc
def cast_into(target: View, source: View, checks_range: cython.bint) -> cython.bint:
    """Casts, and refuses no value. With `checks_range`, it returns whether every value surely fitted."""
    cast: Cast = find_cast(source.element_type, target.element_type)
    if cast.loop:
        return _run_cast(cast, source, target, checks_range)
    cast_by_numpy(target.ndarray(), target.element_type, source.ndarray(), source.element_type)
    return checks_range and surely_fits(source, target.element_type)


@cython.cfunc
def surely_fits(source: View, dtype: DType) -> cython.bint:
    """Whether a quick look shows that a cast would only round. If not, `find_loss` must decide."""
    cast: Cast = find_cast(source.element_type, dtype)
    return _run_cast(cast, source, None, True) if cast.has_masks else cast.is_lossless


@cython.cfunc
def _run_cast(cast: Cast, source: View, target: View | None, checks_range: cython.bint) -> cython.bint:
    job = cython.declare(CastJob)
    memset(cython.address(job), 0, cython.sizeof(CastJob))
    job.lookup = cython.address(cast.lookup)
    if target is not None:
        job.loop = cast.loop
    if checks_range and cast.has_masks:
        job.masks = cython.address(cast.masks)
    _walk(source, source if target is None else target, _cast, cython.address(job), 2 * source.element_type.itemsize)
    return not atomic_load(cython.address(job.has_doubt)) if job.masks else cast.is_lossless


@cython.cfunc
def _walk(source: View, target: View, loop: Loop, data: cython.p_void, bytes_per_work: cython.int) -> cython.int:
    """Runs a loop over the rows of two views of one shape. A sweep takes a few axes, and we loop over any others."""
    loops = cython.declare(LoopChain)
    whole = cython.declare(Sweep)
    prepare_own(cython.address(whole), cython.address(loops), loop, data, 2)
    whole.ndim = 0
    outer_axes = cython.declare(cython.int[MAX_RANK])
    outer_count: cython.int = 0
    size: int64_t = 1
    for axis in range(source.dl.ndim - 1, -1, -1):
        extent = source.dl.shape[axis]
        if not extent:
            return 0
        if extent == 1:
            continue
        source_step = source.dl.strides[axis] * source.element_type.itemsize
        target_step = target.dl.strides[axis] * target.element_type.itemsize
        if whole.ndim == MAX_AXES:
            outer_axes[outer_count] = axis
            outer_count += 1
            continue
        whole.extents[whole.ndim] = extent
        whole.strides[whole.ndim][0], whole.strides[whole.ndim][1] = source_step, target_step
        whole.ndim += 1
        size *= extent
    simplify(cython.address(whole), 1)
    plane = cython.declare(Plane)
    plane.source_size, plane.target_size = source.element_type.itemsize, target.element_type.itemsize
    plane.only_copies = loop == _copy
    is_tiled = sweep_by_tiles(cython.address(whole), cython.address(plane))
    work = size * source.element_type.itemsize // bytes_per_work
    plan_split(cython.address(whole), work)
    if is_tiled and whole.split_axis == whole.ndim - 1:  # a thinner part would use little of each cache line
        whole.part_count = max(min(whole.part_count, whole.extents[whole.split_axis] // STRIP_ROWS), 1)
    for outer_index in range(source.count() // size):
        whole.origins[0] = cython.cast(cython.p_char, source.dl.data)
        whole.origins[1] = cython.cast(cython.p_char, target.dl.data)
        rest = outer_index
        for axis in outer_axes[:outer_count]:
            position, rest = rest % source.dl.shape[axis], rest // source.dl.shape[axis]
            whole.origins[0] += position * source.dl.strides[axis] * source.element_type.itemsize
            whole.origins[1] += position * target.dl.strides[axis] * target.element_type.itemsize
        run(cython.address(whole), work)
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _copy(
    rows: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    itemsize: cython.p_void,
) -> cython.void:
    copy_row(rows[0], strides[0], rows[1], strides[1], extents[0], cython.cast(cython.p_int, itemsize)[0])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _cast(
    rows: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    """Checks and casts a row in blocks. What is strided or unaligned passes through a buffer."""
    job = cython.cast(cython.pointer[CastJob], data)
    source_size, target_size = job.lookup.source_size, job.lookup.target_size
    source_buffer = cython.declare(uint64_t[BLOCK_WORDS])
    target_buffer = cython.declare(uint64_t[BLOCK_WORDS])
    gathered, results = cython.cast(cython.p_char, source_buffer), cython.cast(cython.p_char, target_buffer)
    gathers: cython.bint = (
        strides[0] != source_size or cython.cast(cython.size_t, rows[0]) & (min(source_size, 8) - 1) != 0
    )
    scatters: cython.bint = strides[1] != target_size
    start: cython.Py_ssize_t = 0
    while start < extents[0]:
        count = min(extents[0] - start, 8 * BLOCK_WORDS // max(source_size, target_size))
        source, target = rows[0] + start * strides[0], rows[1] + start * strides[1]
        if gathers:
            copy_row(source, strides[0], gathered, source_size, count, source_size)
            source = gathered
        if job.loop:
            job.loop(source, results if scatters else target, count, job.lookup)
            if scatters:
                copy_row(results, target_size, target, strides[1], count, target_size)
        if job.masks and may_not_fit(job.masks, source, count * source_size):
            atomic_store(cython.address(job.has_doubt), 1)
        start += count
