# cython: infer_types=True
"""Fast paths that move rows and elements. `np.add.at` takes tens of nanoseconds for each element of a row."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.core.view import READ_ONLY
from cython.cimports.tensor.engine.storage import is_on_host
from cython.cimports.tensor.fastpaths.elementwise import copier, filled
from cython.cimports.tensor.fastpaths.indexing import Rows
from cython.cimports.tensor.fastpaths.layout import has_extents, is_aligned, new_tensor
from cython.cimports.tensor.host.sweep import MAX_AXES
from cython.cimports.tensor.host.workers import Task, share_out

from tensor.core.dtypes import DTYPES, DType
from tensor.engine.array import Tensor
from tensor.engine.axes import ONE_ARRAY
from tensor.engine.dispatch import FastPath, Primitive
from tensor.fastpaths.elementwise import Elementwise
from tensor.fastpaths.views import Slice
from tensor.host.sweep import Chain

_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])
_INT64 = cython.declare(DType, DTYPES["int64"])
_ADD = cython.declare(Elementwise, Elementwise(np.add))
_SLICE = cython.declare(FastPath, Slice())
_SHARED_FROM = cython.declare(cython.Py_ssize_t, 1 << 18)  # bytes


@cython.cfunc
def _are_within(indices: Tensor, lowest: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    """Whether `indices` is a plain list of int64, all in a range."""
    if (
        indices.element_type is not _INT64
        or not indices.count()
        or not (indices.is_c_ordered() and is_aligned(indices))
    ):
        return False
    values: cython.pointer[int64_t] = cython.cast(cython.pointer[int64_t], indices.dl.data)
    for place in range(indices.count()):  # noqa: SIM110 (a generator would cost more than the loop)
        if not lowest <= values[place] < end:
            return False
    return True


@cython.cfunc
def _picked_shape(table: Tensor, indices: Tensor, shape: cython.pointer[cython.Py_ssize_t]) -> cython.int:
    """Writes the shape of `table[indices]` and returns its rank, or returns -1 if these are no plain rows."""
    ndim: cython.int = indices.dl.ndim + table.dl.ndim - 1
    if not table.dl.ndim or ndim > MAX_AXES or not table.count() or not table.is_c_ordered():
        return -1
    if not _are_within(indices, -table.dl.shape[0], table.dl.shape[0]):
        return -1
    memcpy(shape, indices.dl.shape, indices.dl.ndim * cython.sizeof(int64_t))
    memcpy(shape + indices.dl.ndim, table.dl.shape + 1, (table.dl.ndim - 1) * cython.sizeof(int64_t))
    return ndim


@cython.cfunc
@cython.exceptval(check=False)
def _describe(rows: cython.pointer[Rows], table: Tensor, indices: Tensor, picked: Tensor) -> cython.void:
    rows.table = cython.cast(cython.p_char, table.dl.data)
    rows.picked = cython.cast(cython.p_char, picked.dl.data)
    rows.indices = cython.cast(cython.pointer[int64_t], indices.dl.data)
    rows.index_count = indices.count()
    rows.row_count = table.dl.shape[0]
    rows.row_bytes = table.count() // rows.row_count * table.element_type.itemsize
    rows.part_count = 4 if rows.row_bytes >= 64 and rows.index_count * rows.row_bytes >= _SHARED_FROM else 1


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _copy_rows(job: cython.p_void, part: cython.int) -> cython.void:
    rows = cython.declare(Rows, cython.cast(cython.pointer[Rows], job)[0])
    for place in range(rows.index_count * part // rows.part_count, rows.index_count * (part + 1) // rows.part_count):
        row: cython.Py_ssize_t = rows.indices[place]
        row += rows.row_count if row < 0 else 0
        if not 0 <= row < rows.row_count:  # it was checked, but another thread may have written to it since
            continue
        if rows.row_bytes == 4:
            memcpy(rows.picked + place * 4, rows.table + row * 4, 4)
        elif rows.row_bytes == 8:
            memcpy(rows.picked + place * 8, rows.table + row * 8, 8)
        else:
            memcpy(rows.picked + place * rows.row_bytes, rows.table + row * rows.row_bytes, rows.row_bytes)


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _add_rows(job: cython.p_void, part: cython.int) -> cython.void:
    """Each part owns a range of the table, so repeated indices add up in order and without a race."""
    rows = cython.declare(Rows, cython.cast(cython.pointer[Rows], job)[0])
    itemsize: cython.Py_ssize_t = rows.add.itemsizes[0]
    length = cython.declare(cython.Py_ssize_t, rows.row_bytes // itemsize)
    strides = cython.declare(cython.Py_ssize_t[3], [itemsize, itemsize, itemsize])
    pointers = cython.declare(cython.p_char[3])
    first: cython.Py_ssize_t = rows.row_count * part // rows.part_count
    end: cython.Py_ssize_t = rows.row_count * (part + 1) // rows.part_count
    for place in range(rows.index_count):
        row: cython.Py_ssize_t = rows.indices[place]
        row += rows.row_count if row < 0 else 0
        if first <= row < end:
            pointers[0] = pointers[2] = rows.table + row * rows.row_bytes
            pointers[1] = rows.picked + place * rows.row_bytes
            rows.add.loop(pointers, cython.address(length), strides, rows.add.data)


@cython.cfunc
def _run(task: Task, rows: cython.pointer[Rows]) -> cython.int:
    if rows.index_count * rows.row_bytes >= _SHARED_FROM:
        return share_out(task, rows, rows.part_count)
    task(rows, 0)
    return 0


@cython.cclass
class GatherRows(FastPath):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        if arguments[-1] != ONE_ARRAY:
            return None
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        ndim: cython.int = _picked_shape(arguments[0], arguments[1], shape)
        if ndim < 0:
            return None
        picked: Tensor = new_tensor(dtype, ndim, shape)
        rows = cython.declare(Rows)
        _describe(cython.address(rows), arguments[0], arguments[1], picked)
        _run(_copy_rows, cython.address(rows))
        return picked


@cython.cfunc
def _add_at(total: Tensor, values: Tensor, arrays: tuple, index: Any) -> cython.bint:
    """Adds `values` to `total[index]`, or returns False having done nothing."""
    dtype: DType = total.element_type
    if (dtype is not _FLOAT32 and dtype is not _FLOAT64) or values.element_type is not dtype or not is_aligned(values):
        return False
    if not arrays:
        parts: tuple = index if type(index) is tuple else (index,)
        region = _SLICE.run(None, (total, parts if Ellipsis in parts else (*parts, Ellipsis)), dtype)
        return region is not None and _ADD.sweep((region, values), dtype, region) is not None

    shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
    ndim: cython.int = _picked_shape(total, arrays[0], shape) if index == ONE_ARRAY else -1
    if ndim < 0 or total.dl.ndim < 2 or not has_extents(values, ndim, shape):  # NumPy is quick on single elements
        return False
    chain: Chain | None = _ADD.chain_for(dtype)
    if chain is None:
        return False
    if not values.is_c_ordered():
        ordered: Tensor = new_tensor(dtype, ndim, shape)
        copier().sweep((values,), dtype, ordered)
        values = ordered
    rows = cython.declare(Rows)
    _describe(cython.address(rows), total, arrays[0], values)
    rows.add = chain.loops.steps
    _run(_add_rows, cython.address(rows))
    return True


@cython.cclass
class ScatterAdd(FastPath):
    @cython.cfunc
    def update(self, x: Tensor, other: Any) -> cython.bint:
        """Adds to `x` in place of zeros. `other` is the values, the index arrays and the index."""
        values, arrays, index = other
        if x.flags & READ_ONLY or not is_on_host(x) or not is_on_host(values):
            return False
        if arrays and not all([is_on_host(array) for array in arrays]):
            return False
        return _add_at(x, values, arrays, index)

    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        if len(arguments) > 3 and arguments[-2] != ONE_ARRAY:
            return None
        total = filled(arguments[-1], 0.0, dtype)
        if total is None or not _add_at(total, arguments[0], arguments[1:-2], arguments[-2]):
            return None
        total._views = None  # its one view has gone
        return total


@cython.cfunc
@cython.exceptval(check=False)
def _move_labelled(scores: Tensor, labels: Tensor, values: Tensor, into_scores: cython.bint) -> cython.void:
    """Copies between each row's labelled score and its value. There is one value for all if `values` is a broadcast."""
    itemsize: cython.Py_ssize_t = scores.element_type.itemsize
    classes: cython.Py_ssize_t = scores.dl.shape[scores.dl.ndim - 1]
    step: cython.Py_ssize_t = itemsize if values.is_c_ordered() else 0
    for row in range(labels.count()):
        label: cython.Py_ssize_t = cython.cast(cython.pointer[int64_t], labels.dl.data)[row]
        score: cython.p_char = cython.cast(cython.p_char, scores.dl.data) + (row * classes + label) * itemsize
        value: cython.p_char = cython.cast(cython.p_char, values.dl.data) + row * step
        memcpy(score if into_scores else value, value if into_scores else score, itemsize)


@cython.cclass
class Pick(FastPath):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        scores: Tensor = arguments[0]
        labels: Tensor = arguments[1]
        shape: cython.pointer[cython.Py_ssize_t] = cython.cast(cython.pointer[cython.Py_ssize_t], scores.dl.shape)
        if not scores.is_c_ordered() or not has_extents(labels, scores.dl.ndim - 1, shape):
            return None
        if not _are_within(labels, 0, shape[labels.dl.ndim]):
            return None
        values: Tensor = new_tensor(dtype, labels.dl.ndim, shape)
        _move_labelled(scores, labels, values, False)
        return values


@cython.cclass
class Place(FastPath):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        values: Tensor = arguments[0]
        labels: Tensor = arguments[1]
        span = values.span()
        if not values.is_c_ordered() and span[1] - span[0] != cython.cast(cython.size_t, dtype.itemsize):
            return None
        if values.extents() != labels.extents() or not _are_within(labels, 0, arguments[2]):
            return None
        scores = filled((*labels.extents(), arguments[2]), 0.0, dtype)
        if scores is not None:
            _move_labelled(scores, labels, values, True)
        return scores
