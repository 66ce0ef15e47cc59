"""The one copy that a conversion makes on the host."""

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.copying import ByteCopy
from cython.cimports.tensor.engine.workers import share_out
from cython.cimports.tensor.memory import aligned_empty

from tensor.dlpack.dtypes import DType
from tensor.view import View

cnp.import_array()
_PART_BYTES = cython.declare(cython.size_t, 1 << 21)  # a huge page: faulting those in is most of a large copy


@cython.ccall
def private_copy(values: cnp.ndarray, dtype: DType) -> View:
    """A compact, aligned, writable copy, which every framework can share. A cast is not checked here.

    The axes keep the order that they have in memory, so a transposed array is copied as fast as a plain one.
    """
    copy: cnp.ndarray
    if cnp.PyArray_IS_C_CONTIGUOUS(values):
        copy = aligned_empty(cython.cast(object, values).shape, dtype.descriptor())
        if values.descr is dtype.descriptor():
            _copy_bytes(ByteCopy(cnp.PyArray_BYTES(copy), cnp.PyArray_BYTES(values), cnp.PyArray_NBYTES(values)))
        else:
            _fill(copy, values)
    else:
        order = _memory_order(values)
        source = values.transpose(order)
        copy = aligned_empty(source.shape, dtype.descriptor())
        _fill(copy, source)
        copy = copy.transpose([order.index(axis) for axis in range(len(order))])
    view: View = View.__new__(View)
    view.describe_ndarray(copy, dtype)
    view.array = copy
    return view


@cython.cfunc
def _copy_bytes(job: ByteCopy) -> cython.int:
    whole = cython.address(job)
    if whole.size <= _PART_BYTES:
        _copy_part(whole, 0)
        return 0
    return share_out(_copy_part, whole, (whole.size + _PART_BYTES - 1) // _PART_BYTES)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _copy_part(job: cython.p_void, part: cython.int) -> cython.void:
    whole = cython.cast(cython.pointer[ByteCopy], job)
    start: cython.size_t = part * _PART_BYTES
    memcpy(whole.target + start, whole.source + start, min(whole.size - start, _PART_BYTES))


@cython.cfunc
def _memory_order(values: cnp.ndarray) -> list:
    """The axes from the longest stride to the shortest; C order if one is broadcast."""
    steps = [(-abs(cnp.PyArray_STRIDE(values, axis)), axis) for axis in range(cnp.PyArray_NDIM(values))]
    if all([step for step, _ in steps]):
        steps.sort()
    return [axis for _, axis in steps]


@cython.cfunc
def _fill(target: Any, source: Any) -> cython.int:
    if source.dtype == target.dtype:
        if source.dtype.isbuiltin == 2:  # NumPy copies an ml_dtypes element by a call, and an integer by an instruction
            target, source = target.view(f"u{source.itemsize}"), source.view(f"u{source.itemsize}")
        cnp.PyArray_CopyInto(target, source)
        return 0
    if "complex" in source.dtype.name and "complex" not in target.dtype.name and target.dtype != np.bool_:
        source = source.astype(np.complex64).real if source.dtype.isbuiltin == 2 else source.real
    if source.dtype.isbuiltin == 2 and not np.can_cast(source.dtype, target.dtype, "unsafe"):
        source = source.astype(np.complex64 if "complex" in source.dtype.name else np.float32)
    with np.errstate(all="ignore"):
        cnp.PyArray_CopyInto(target, source)
    return 0
