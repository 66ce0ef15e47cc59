# cython: infer_types=True
"""The fast path for matrix products: NumPy's inner loop, which calls BLAS, shared out among our own threads."""

from __future__ import annotations

import cython
from cython.cimports.tensor.fastpaths.elementwise import copier
from cython.cimports.tensor.fastpaths.layout import broadcast_into, is_aligned, lay_out, new_tensor
from cython.cimports.tensor.host.sweep import MAX_AXES, SPLIT_COLUMNS, SPLIT_ROWS, Sweep, plan_split, run, simplify

from tensor.core.dtypes import DTYPES, DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.fastpaths.elementwise import Chained
from tensor.host import blas
from tensor.host.sweep import Chain
from tensor.ops.operands import LONG_SUM

_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])
_LONG_SUM = cython.declare(cython.Py_ssize_t, LONG_SUM)
_SMALL_PRODUCT = cython.declare(cython.Py_ssize_t, 1 << 19)  # multiplications that BLAS does on one core


@cython.cclass
class MatrixProduct(Chained):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        chain: Chain | None = self.chain_for(dtype) if dtype is _FLOAT32 or dtype is _FLOAT64 else None
        if chain is None or type(arguments[0]) is not Tensor or type(arguments[1]) is not Tensor:
            return None
        left: Tensor = arguments[0]
        right: Tensor = arguments[1]
        left_batch: cython.int = left.dl.ndim - 2
        right_batch: cython.int = right.dl.ndim - 2
        batch: cython.int = max(left_batch, right_batch)
        if min(left_batch, right_batch) < 0 or batch + 2 > MAX_AXES or not (is_aligned(left) and is_aligned(right)):
            return None
        rows: cython.Py_ssize_t = left.dl.shape[left_batch]
        inner: cython.Py_ssize_t = left.dl.shape[left_batch + 1]
        columns: cython.Py_ssize_t = right.dl.shape[right_batch + 1]
        shape = cython.declare(cython.Py_ssize_t[MAX_AXES])
        for axis in range(batch):
            shape[axis] = 1
        shape[batch], shape[batch + 1] = rows, columns
        if inner != right.dl.shape[right_batch] or not left.count() or not right.count():
            return None
        if not (broadcast_into(shape, batch, left, left_batch) and broadcast_into(shape, batch, right, right_batch)):
            return None
        if dtype is _FLOAT32 and inner > _LONG_SUM and (min(rows, columns) == 1 or max(rows, columns) < 16):
            return None  # BLAS adds the terms in turn for a vector, and for a part of a small result
        left, right = _for_blas(left), _for_blas(right)
        result: Tensor = new_tensor(dtype, batch + 2, shape)

        sweep = cython.declare(Sweep)
        sweep.loops = cython.address(chain.loops)
        sweep.has_core = True
        sweep.array_count = 3
        _lay_out_matrices(cython.address(sweep), 0, left, shape, batch)
        _lay_out_matrices(cython.address(sweep), 1, right, shape, batch)
        _lay_out_matrices(cython.address(sweep), 2, result, shape, batch)
        simplify(cython.address(sweep), 2)
        last: cython.int = sweep.ndim - 1
        if not sweep.strides[last][1] and sweep.strides[last][0] == rows * sweep.core_strides[0]:
            rows *= sweep.extents[last]  # one tall product beats a stack of short ones
            sweep.extents[last] = 1
        sweep.core_extents[0], sweep.core_extents[1], sweep.core_extents[2] = rows, inner, columns
        work: cython.Py_ssize_t = result.count() * inner // 8
        thread_counts = blas.take_over() if rows * inner * columns > _SMALL_PRODUCT else None
        if thread_counts is None:
            if rows * inner * columns <= _SMALL_PRODUCT:
                plan_split(cython.address(sweep), work)
            run(cython.address(sweep), work)
            return result
        try:
            threads: cython.int = max(thread_counts)
            plan_split(cython.address(sweep), work)
            if sweep.part_count < 4 * threads and sweep.part_count % threads:  # too few matrices to share evenly
                sweep.split_axis = SPLIT_ROWS if rows >= columns else SPLIT_COLUMNS
                sweep.part_count = min(threads, max(rows, columns))
            run(cython.address(sweep), work)
        finally:
            blas.hand_back(thread_counts)
        return result


@cython.cfunc
def _for_blas(x: Tensor) -> Tensor:
    """BLAS needs unit steps along one axis of each matrix. Without them NumPy would use a far slower loop."""
    last: cython.int = x.dl.ndim - 1
    if x.dl.strides[last] == 1 and x.dl.strides[last - 1] >= x.dl.shape[last]:
        return x
    if x.dl.strides[last - 1] == 1 and x.dl.strides[last] >= x.dl.shape[last - 1]:
        return x
    copy = copier().sweep((x,), x.element_type, None)
    return x if copy is None else copy


@cython.cfunc
@cython.exceptval(check=False)
def _lay_out_matrices(
    sweep: cython.pointer[Sweep],
    array: cython.int,
    x: Tensor,
    shape: cython.pointer[cython.Py_ssize_t],
    batch: cython.int,
) -> cython.void:
    own_batch: cython.int = x.dl.ndim - 2
    lay_out(sweep, array, x, own_batch, shape, batch)
    sweep.core_strides[2 * array] = x.dl.strides[own_batch] * x.element_type.itemsize
    sweep.core_strides[2 * array + 1] = x.dl.strides[own_batch + 1] * x.element_type.itemsize
