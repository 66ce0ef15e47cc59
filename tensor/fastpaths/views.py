# cython: infer_types=True
"""Fast paths that make a view from the descriptor alone. Each returns None for what NumPy should copy or refuse."""

from __future__ import annotations

import cython
from cython.cimports.cpython.long import PyLong_AsLongAndOverflow
from cython.cimports.cpython.slice import PySlice_GetIndicesEx
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tensor.core.abi import MAX_RANK
from cython.cimports.tensor.core.view import READ_ONLY
from cython.cimports.tensor.engine.families import join_family
from cython.cimports.tensor.fastpaths.layout import new_tensor

from tensor.core.dtypes import DType
from tensor.engine.array import Tensor
from tensor.engine.dispatch import FastPath, Primitive


@cython.cfunc
def _view_of(x: Tensor, ndim: cython.int) -> Tensor:
    """A Tensor at the address of `x`, whose shape and strides the caller fills in."""
    view: Tensor = Tensor.__new__(Tensor)
    view.set_rank(ndim)
    view.dl.data = x.dl.data
    view.dl.device = x.dl.device
    view.dl.dtype = x.dl.dtype
    view.element_type = x.element_type
    view.flags = x.flags
    return view


@cython.cclass
class Reshape(FastPath):
    @cython.cfunc
    @cython.cdivision(True)
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        shape: tuple = arguments[1]
        left: cython.Py_ssize_t = x.count()
        if len(shape) > MAX_RANK or not left:
            return None
        view: Tensor = _view_of(x, len(shape))
        inferred: cython.int = -1
        for axis in range(view.dl.ndim):
            extent: cython.Py_ssize_t = shape[axis]
            view.dl.shape[axis] = extent
            if extent == -1 and inferred < 0:
                inferred = axis
            elif extent <= 0 or left % extent:
                return None
            else:
                left //= extent
        if inferred >= 0:
            view.dl.shape[inferred] = left
        elif left != 1:
            return None
        view.set_compact_strides()
        if not x.is_c_ordered() and not _keep_strides(view, x):
            return None
        join_family(view, x)
        return view


@cython.cfunc
def _keep_strides(view: Tensor, x: Tensor) -> cython.bint:
    """Gives `view` the strides of `x`, if their shapes differ only in axes of size one. They have one size."""
    source: cython.int = 0
    for axis in range(view.dl.ndim):
        if view.dl.shape[axis] != 1:
            while x.dl.shape[source] == 1:
                source += 1
            if x.dl.shape[source] != view.dl.shape[axis]:
                return False
            view.dl.strides[axis] = x.dl.strides[source]
            source += 1
    return True


@cython.cclass
class Permute(FastPath):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        axes: tuple = arguments[1]
        if len(axes) != x.dl.ndim:
            return None
        view: Tensor = _view_of(x, x.dl.ndim)
        seen: uint64_t = 0
        for axis in range(x.dl.ndim):
            source: cython.Py_ssize_t = axes[axis]
            if not 0 <= source < x.dl.ndim or seen >> source & 1:
                return None
            seen |= cython.cast(uint64_t, 1) << source
            view.dl.shape[axis] = x.dl.shape[source]
            view.dl.strides[axis] = x.dl.strides[source]
        join_family(view, x)
        return view


@cython.cclass
class Broadcast(FastPath):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        shape: tuple = arguments[1]
        if not x.dl.ndim <= len(shape) <= MAX_RANK:
            return None
        view: Tensor = _view_of(x, len(shape))
        count: cython.double = 1
        for axis in range(view.dl.ndim):
            extent: cython.Py_ssize_t = shape[axis]
            own: cython.int = axis - view.dl.ndim + x.dl.ndim
            is_kept: cython.bint = own >= 0 and x.dl.shape[own] == extent
            count *= extent
            if not 0 < count < 2.0**48 or not (is_kept or own < 0 or x.dl.shape[own] == 1):
                return None
            view.dl.shape[axis] = extent
            view.dl.strides[axis] = x.dl.strides[own] if is_kept else 0
        view.flags |= READ_ONLY
        join_family(view, x)
        return view


@cython.cclass
class Slice(FastPath):
    @cython.cfunc
    def run(self, primitive: Primitive, arguments: tuple, dtype: DType) -> Tensor | None:
        x: Tensor = arguments[0]
        index: tuple = arguments[1] if type(arguments[1]) is tuple else (arguments[1],)
        skipped: cython.int = x.dl.ndim  # the axes that an ellipsis, or else the end of the index, stands for
        ndim: cython.int = x.dl.ndim
        ellipses: cython.int = 0
        for part in index:
            skipped -= part is not None and part is not Ellipsis
            ndim += (part is None) - (type(part) is int)
            ellipses += part is Ellipsis
        if skipped < 0 or ellipses > 1 or ndim > MAX_RANK or not x.count():
            return None

        view: Tensor = _view_of(x, ndim)
        start = cython.declare(cython.Py_ssize_t)
        stop = cython.declare(cython.Py_ssize_t)
        step = cython.declare(cython.Py_ssize_t)
        length = cython.declare(cython.Py_ssize_t)
        overflow = cython.declare(cython.int)
        offset: cython.Py_ssize_t = 0
        source: cython.int = 0
        axis: cython.int = 0
        for place in range(len(index) + (not ellipses)):
            part = index[place] if place < len(index) else Ellipsis
            if part is Ellipsis:
                memcpy(view.dl.shape + axis, x.dl.shape + source, skipped * cython.sizeof(x.dl.shape[0]))
                memcpy(view.dl.strides + axis, x.dl.strides + source, skipped * cython.sizeof(x.dl.shape[0]))
                axis += skipped
                source += skipped
            elif part is None:
                view.dl.shape[axis] = view.dl.strides[axis] = 1
                axis += 1
            elif type(part) is int:
                start = PyLong_AsLongAndOverflow(part, cython.address(overflow))
                if overflow or not -x.dl.shape[source] <= start < x.dl.shape[source]:
                    return None
                offset += (start + x.dl.shape[source] if start < 0 else start) * x.dl.strides[source]
                source += 1
            elif type(part) is slice:
                PySlice_GetIndicesEx(
                    part,
                    x.dl.shape[source],
                    cython.address(start),
                    cython.address(stop),
                    cython.address(step),
                    cython.address(length),
                )
                offset += start * x.dl.strides[source] if length else 0
                view.dl.shape[axis] = length
                view.dl.strides[axis] = x.dl.strides[source] * (step if length > 1 else 1)
                axis += 1
                source += 1
            else:
                return None
        view.dl.data = cython.cast(cython.p_char, x.dl.data) + offset * dtype.itemsize

        if not ndim and not ellipses:  # an element is a copy, as in NumPy
            element: Tensor = new_tensor(dtype, 0, cython.NULL)
            memcpy(element.dl.data, view.dl.data, dtype.itemsize)
            return element
        join_family(view, x)
        return view
