"""Copies one row of elements, with any stride on either side."""

import cython
from cython.cimports.libc.string import memcpy

_LONGEST_FILL = cython.declare(cython.Py_ssize_t, 4096)  # elements, so that what is repeated stays in the cache


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_row(
    source: cython.p_char,
    source_stride: cython.Py_ssize_t,
    target: cython.p_char,
    target_stride: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    itemsize: cython.Py_ssize_t,
) -> cython.void:
    index: cython.Py_ssize_t
    if source_stride == itemsize and target_stride == itemsize:
        memcpy(target, source, count * itemsize)
    elif source_stride == 0 and target_stride == itemsize:  # a fill, by doubling what is there up to a block
        memcpy(target, source, itemsize)
        index = 1
        while index < count:
            length: cython.Py_ssize_t = min(index, count - index, _LONGEST_FILL)
            memcpy(target + index * itemsize, target, length * itemsize)
            index += length
    elif itemsize == 4:  # a constant size lets the compiler turn each memcpy into a move
        _copy_each(source, source_stride, target, target_stride, count, 4)
    elif itemsize == 8:
        _copy_each(source, source_stride, target, target_stride, count, 8)
    elif itemsize == 2:
        _copy_each(source, source_stride, target, target_stride, count, 2)
    elif itemsize == 1:
        _copy_each(source, source_stride, target, target_stride, count, 1)
    else:
        _copy_each(source, source_stride, target, target_stride, count, itemsize)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy_each(
    source: cython.p_char,
    source_stride: cython.Py_ssize_t,
    target: cython.p_char,
    target_stride: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    itemsize: cython.Py_ssize_t,
) -> cython.void:
    index: cython.Py_ssize_t
    for index in range(0, count - 3, 4):  # four at a time, or the counting takes as long as the moves
        memcpy(target + index * target_stride, source + index * source_stride, itemsize)
        memcpy(target + (index + 1) * target_stride, source + (index + 1) * source_stride, itemsize)
        memcpy(target + (index + 2) * target_stride, source + (index + 2) * source_stride, itemsize)
        memcpy(target + (index + 3) * target_stride, source + (index + 3) * source_stride, itemsize)
    for index in range(count & ~3, count):
        memcpy(target + index * target_stride, source + index * source_stride, itemsize)
