# distutils: extra_compile_args = -ftree-vectorize -fpeel-loops
# cython: infer_types=True, cdivision=True
"""Copies and casts that transpose. Row by row they would use one element of each cache line that they load.

So they go tile by tile, and within a tile by square blocks that are transposed in vector registers.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.stdlib import llabs
from cython.cimports.libc.string import memcpy, memmove
from cython.cimports.tensor.host.cast_loops import Vectorised
from cython.cimports.tensor.host.rows import copy_row
from cython.cimports.tensor.host.sweep import Sweep
from cython.cimports.tensor.host.tiles import (
    BLOCK_BYTES,
    CACHE_LINE,
    PAGE,
    SHORTEST_SIDE,
    STRIP_ROWS,
    TILE_ROW_BYTES,
    TILE_ROWS,
    TILE_WORDS,
    VECTOR,
    Inlined,
    Plane,
    prefetch,
)


@cython.cfunc
def sweep_by_tiles(sweep: cython.pointer[Sweep], plane: cython.pointer[Plane]) -> cython.bint:
    """Makes a simplified sweep of rows into one of planes, if it transposes. The caller has set the plane's sizes."""
    inner: cython.int = sweep.ndim - 1
    if sweep.strides[inner][1] != plane.target_size or sweep.extents[inner] < SHORTEST_SIDE:
        return False
    across: cython.int = inner
    for axis in range(inner):
        if sweep.extents[axis] >= SHORTEST_SIDE and 0 < llabs(sweep.strides[axis][0]) < llabs(sweep.strides[across][0]):
            across = axis
    if across == inner:
        return False
    step = sweep.loops.steps
    plane.loop, plane.data = step.loop, step.data
    step.loop, step.data = _sweep_plane, plane
    plane.source_row_stride, plane.target_row_stride = sweep.strides[across][0], sweep.strides[across][1]
    plane.source_column_stride = sweep.strides[inner][0]
    # The longer side stays in the sweep, as its innermost axis, so that threads can share it.
    plane.row_count, plane.column_count = sweep.extents[across], 0
    if sweep.extents[across] >= sweep.extents[inner]:
        plane.row_count, plane.column_count = 0, sweep.extents[inner]
        sweep.extents[inner] = sweep.extents[across]
        sweep.strides[inner][0], sweep.strides[inner][1] = plane.source_row_stride, plane.target_row_stride
    memmove(sweep.extents + across, sweep.extents + across + 1, (inner - across) * cython.sizeof(sweep.extents[0]))
    memmove(sweep.strides + across, sweep.strides + across + 1, (inner - across) * cython.sizeof(sweep.strides[0]))
    sweep.ndim -= 1
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _sweep_plane(
    origins: cython.pp_char,
    extents: cython.pointer[cython.Py_ssize_t],
    _strides: cython.pointer[cython.Py_ssize_t],
    data: cython.p_void,
) -> cython.void:
    _transpose(cython.cast(cython.pointer[Plane], data), origins, extents[0])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _transpose(plane: cython.pointer[Plane], origins: cython.pp_char, swept: cython.Py_ssize_t) -> Vectorised:
    if plane.source_size == 4:  # constant sizes give each its own vectorised code
        _each_tile(plane, origins, swept, 4)
    elif plane.source_size == 2:
        _each_tile(plane, origins, swept, 2)
    elif plane.source_size == 8:
        _each_tile(plane, origins, swept, 8)
    elif plane.source_size == 1:
        _each_tile(plane, origins, swept, 1)
    else:
        _each_tile(plane, origins, swept, 16)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _each_tile(
    plane: cython.pointer[Plane], origins: cython.pp_char, swept: cython.Py_ssize_t, size: cython.Py_ssize_t
) -> Inlined:
    """A copy goes straight to the target, in strips a cache line wide. Other tiles go through a buffer."""
    storage = cython.declare(uint64_t[TILE_WORDS])
    buffer = cython.cast(cython.p_char, storage)
    row_count, column_count = plane.row_count or swept, plane.column_count or swept
    # Writing one line in each of many pages is slow, and more so if they compete for a few sets of the cache.
    is_direct: cython.bint = plane.only_copies and (plane.target_row_stride < PAGE or row_count < TILE_ROWS)
    tile_height: cython.Py_ssize_t = STRIP_ROWS if is_direct else TILE_ROWS
    tile_width: cython.Py_ssize_t = (CACHE_LINE if is_direct else TILE_ROW_BYTES) // size
    top: cython.Py_ssize_t = 0
    while top < row_count:
        height = min(row_count - top, tile_height)
        left: cython.Py_ssize_t = 0
        while left < column_count:
            width = min(column_count - left, tile_width)
            source = origins[0] + top * plane.source_row_stride + left * plane.source_column_stride
            target = origins[1] + top * plane.target_row_stride + left * plane.target_size
            if is_direct:
                _copy_strip(plane, source, target, plane.target_row_stride, height, width, tile_width, size)
            else:
                strip = max(VECTOR // size, 8)  # so few lines of the source stay in the cache, whatever their stride
                for index in range((width + strip - 1) // strip):
                    part, into = source + index * strip * plane.source_column_stride, buffer + index * strip * size
                    _copy_strip(
                        plane, part, into, TILE_ROW_BYTES, height, min(width - index * strip, strip), tile_width, size
                    )
                _store_rows(plane, buffer, target, height, width)
            left += width
        top += height


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy_strip(
    plane: cython.pointer[Plane],
    source: cython.p_char,
    target: cython.p_char,
    target_stride: cython.Py_ssize_t,
    height: cython.Py_ssize_t,
    width: cython.Py_ssize_t,
    tile_width: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> Inlined:
    stride, side = plane.source_column_stride, VECTOR // size
    if plane.source_row_stride != size or side == 1 or min(height, width) < side:
        for column in range(width):
            copy_row(
                source + column * stride, plane.source_row_stride, target + column * size, target_stride, height, size
            )
        return
    for block_row in range((height + side - 1) // side):
        row = min(block_row * side, height - side)  # the last block may overlap the one before
        if block_row % (CACHE_LINE // VECTOR) == 0:  # the processor does not foresee the next tile
            for column in range(width):
                prefetch(source + (tile_width + column) * stride + row * size)
        for block_column in range((width + side - 1) // side):
            first = min(block_column * side, width - side)
            corner = target + row * target_stride + first * size
            _copy_block(source + first * stride + row * size, stride, corner, target_stride, size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy_block(
    source: cython.p_char,
    source_stride: cython.Py_ssize_t,
    target: cython.p_char,
    target_stride: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> Inlined:
    """Transposes a square whose lines are one vector each. A side of 2**n takes n shuffles."""
    lines = cython.declare(cython.char[BLOCK_BYTES])
    spare = cython.declare(cython.char[BLOCK_BYTES])
    side = VECTOR // size
    _shuffle(source, source_stride, lines, size)
    if side > 2:
        _shuffle(lines, VECTOR, spare, size)
    if side > 4:
        _shuffle(spare, VECTOR, lines, size)
    if side > 8:
        _shuffle(lines, VECTOR, spare, size)
    result: cython.p_char = lines
    if side in (4, 16):
        result = spare
    for line in range(side):
        memcpy(target + line * target_stride, result + line * VECTOR, VECTOR)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _shuffle(
    lines: cython.p_char, stride: cython.Py_ssize_t, shuffled: cython.p_char, size: cython.Py_ssize_t
) -> Inlined:
    """Interleaves each line of a block's first half with its match in the second.

    GCC makes two vector instructions of each pair with this file's options, but not with -O3, which unrolls first.
    """
    side = VECTOR // size
    for line in range(side // 2):
        upper, lower, pair = lines + line * stride, lines + (line + side // 2) * stride, shuffled + 2 * line * VECTOR
        for element in range(side):
            memcpy(pair + 2 * element * size, upper + element * size, size)
            memcpy(pair + (2 * element + 1) * size, lower + element * size, size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _store_rows(
    plane: cython.pointer[Plane],
    buffer: cython.p_char,
    target: cython.p_char,
    height: cython.Py_ssize_t,
    width: cython.Py_ssize_t,
) -> Inlined:
    pointers = cython.declare(cython.p_char[2])
    strides = cython.declare(cython.Py_ssize_t[2], [plane.source_size, plane.target_size])
    row_bytes = width * plane.target_size
    for row in range(height):
        pointers[0], pointers[1] = buffer + row * TILE_ROW_BYTES, target + row * plane.target_row_stride
        for line in range(row_bytes // CACHE_LINE + 1):
            prefetch(pointers[1] + row_bytes + line * CACHE_LINE)
        if plane.only_copies and row_bytes == TILE_ROW_BYTES:
            memcpy(pointers[1], pointers[0], TILE_ROW_BYTES)
        else:
            plane.loop(pointers, cython.address(width), strides, plane.data)
