# cython: infer_types=True
"""What the fast paths share: new Tensors, broadcasting, and entering an array into a sweep."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.tensor.host.allocation import give_memory
from cython.cimports.tensor.host.sweep import MAX_AXES, Sweep

from tensor.core.dtypes import DTYPES, DType
from tensor.engine.array import Tensor

_FLOAT32 = cython.declare(DType, DTYPES["float32"])
_FLOAT64 = cython.declare(DType, DTYPES["float64"])


@cython.cfunc
def new_tensor(dtype: DType, ndim: cython.int, shape: cython.pointer[cython.Py_ssize_t]) -> Tensor:
    """An uninitialised C-ordered Tensor, with no ndarray until one is needed."""
    result: Tensor = Tensor.__new__(Tensor)
    result.set_rank(ndim)
    for axis in range(ndim):
        result.dl.shape[axis] = shape[axis]
    result.set_compact_strides()
    give_memory(result, dtype)
    return result


@cython.cfunc
def is_aligned(x: Tensor) -> cython.bint:
    return cython.cast(cython.size_t, x.dl.data) & (min(x.element_type.itemsize, 8) - 1) == 0


@cython.cfunc
def store_scalar(value: Any, dtype: DType, slot: cython.p_void) -> cython.bint:
    """Writes a Python scalar to `slot` as float32 or float64. It declines an integer that could be rounded twice."""
    if type(value) is not float and (type(value) not in (int, bool) or not -(1 << 24) <= value <= 1 << 24):
        return False
    if dtype is _FLOAT64:
        cython.cast(cython.p_double, slot)[0] = value
    elif dtype is _FLOAT32:
        cython.cast(cython.p_float, slot)[0] = cython.cast(cython.double, value)
    else:
        return False
    return True


@cython.cfunc
def broadcast_into(
    shape: cython.pointer[cython.Py_ssize_t], ndim: cython.int, x: Tensor, own_ndim: cython.int
) -> cython.bint:
    """Widens `shape` by the first `own_ndim` extents of `x`, unless they clash."""
    for axis in range(own_ndim):
        place: cython.int = ndim - own_ndim + axis
        if shape[place] == 1:
            shape[place] = x.dl.shape[axis]
        elif x.dl.shape[axis] != 1 and x.dl.shape[axis] != shape[place]:
            return False
    return True


@cython.cfunc
@cython.exceptval(check=False)
def lay_out(
    sweep: cython.pointer[Sweep],
    array: cython.int,
    x: Tensor,
    own_ndim: cython.int,
    shape: cython.pointer[cython.Py_ssize_t],
    ndim: cython.int,
) -> cython.void:
    """Enters the first `own_ndim` axes of `x`, broadcast to `shape`, as one array of a sweep."""
    sweep.origins[array] = cython.cast(cython.p_char, x.dl.data)
    sweep.ndim = 0
    for axis in range(ndim):
        if shape[axis] != 1:
            own: cython.int = axis - ndim + own_ndim
            is_moving: cython.bint = own >= 0 and x.dl.shape[own] != 1
            sweep.extents[sweep.ndim] = shape[axis]
            sweep.strides[sweep.ndim][array] = x.dl.strides[own] * x.element_type.itemsize if is_moving else 0
            sweep.ndim += 1


@cython.cfunc
@cython.exceptval(check=False)
def lay_out_scalar(sweep: cython.pointer[Sweep], array: cython.int, slot: cython.p_void) -> cython.void:
    sweep.origins[array] = cython.cast(cython.p_char, slot)
    for axis in range(MAX_AXES):
        sweep.strides[axis][array] = 0


@cython.cfunc
def has_extents(x: Tensor, ndim: cython.int, shape: cython.pointer[cython.Py_ssize_t]) -> cython.bint:
    if x.dl.ndim != ndim:
        return False
    for axis in range(ndim):  # noqa: SIM110 (a generator would cost more than the loop)
        if x.dl.shape[axis] != shape[axis]:
            return False
    return True
