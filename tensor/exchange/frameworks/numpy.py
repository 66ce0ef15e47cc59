"""NumPy, through its C API. That serves ml_dtypes' types too, which NumPy's own DLPack refuses."""

import datetime
import sys
from functools import partial
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.object import PyObject
from cython.cimports.tensor.core.abi import DL_CUDA_MANAGED
from cython.cimports.tensor.core.capi import Py_REFCNT
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.dtypes import dtype_from_numpy
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.view import BORROWED, DEFERRED, defer
from cython.cimports.tensor.host.copying import empty_like
from cython.cimports.tensor.host.packing import is_packed, value_dtype

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DType
from tensor.core.errors import Cause, NotNumericError, refusal
from tensor.core.memory import Memory
from tensor.core.view import View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import Framework

cnp.import_array()
_TEXT_AND_TIMES = (str, bytes, datetime.date, datetime.time, datetime.timedelta)


@cython.cclass
class NumPy(Framework):
    """Shares any layout on the host, and keeps the read-only flag."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        return read_ndarray(array, None)

    @cython.cfunc
    def choose_dtype(self, view: View, asked: DType | None) -> DType:
        return value_dtype(view.element_type if asked is None else asked)

    @cython.cfunc
    def choose_device(self, view: View, asked: Device | None) -> Device | None:
        if asked is not None and asked != CPU:
            raise refusal(f"NumPy arrays live on the cpu, not on {asked}", "leave out device=")
        return None if is_host(view.dl.device) or view.dl.device.device_type == DL_CUDA_MANAGED else CPU

    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        return causes.REPACKED if is_packed(view) else None

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        if view.dl.device.device_type == DL_CUDA_MANAGED:
            view.memory().streams.hand_to_host()
        return view.ndarray_on(view.export())


@cython.cfunc
def read_ndarray(array: cnp.ndarray, origin: str | None) -> View:
    """A view of the array. `origin` names the library that it came from, if that is not NumPy."""
    dtype: DType = dtype_from_numpy(array.descr)
    if dtype is None:
        kind = {"O": "object", "U": "string", "S": "string", "T": "string"}.get(array.dtype.kind, "such")
        error_type = NotNumericError if _has_no_numbers(array) else BufferError
        raise refusal(
            f"DLPack has no {kind} arrays, and this one has dtype {array.dtype}", "use x.astype() first", error_type
        )
    if not cnp.PyArray_CheckExact(array):
        _refuse_added_meaning(array)
    view: View = View.__new__(View)
    view.describe_ndarray(array, dtype)
    base = cnp.PyArray_BASE(array)
    if base and type(cython.cast(object, base)) is Memory:  # an array of our own making
        view.held_memory = cython.cast(Memory, base)
    elif origin is None and cnp.PyArray_CheckExact(array):
        view.array = array
        view.flags |= BORROWED
    else:
        view.held_memory = foreign_memory(array, origin or "numpy")
    if not cnp.PyArray_ISNOTSWAPPED(array):
        return _deferred(view, array, causes.BYTE_ORDER)
    for axis in range(view.dl.ndim):
        if view.dl.strides[axis] * dtype.itemsize != cnp.PyArray_STRIDE(array, axis) and view.dl.shape[axis] > 1:
            return _deferred(view, array, causes.FRACTIONAL_STRIDES) if view.count() else view
    return view


@cython.cfunc
def read_array_like(source: Any, origin: str) -> View:
    """A view of what NumPy makes of an object with `__array__`, the array interface or a buffer."""
    try:
        values = np.asanyarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BufferError(f"this {type(source).__name__} would not give its values: {error}") from error
    is_copy = _is_held_by_nobody_else(values)
    view: View = read_ndarray(values, origin)
    if is_copy and not view.flags & DEFERRED:
        return already_copied(view, causes.SCALAR if isinstance(source, np.generic) else causes.PRODUCER_COPIED, source)
    return view


@cython.cfunc
def _is_held_by_nobody_else(values: Any) -> cython.bint:
    """Whether `__array__` made a copy. NumPy's protocol has no flag for that, so the references must tell."""
    link = cython.cast(cython.pointer[PyObject], values)  # borrowed, so that it adds no reference of its own
    while link and Py_REFCNT(link) == 1 and cnp.PyArray_Check(cython.cast(object, link)):
        if cnp.PyArray_CHKFLAGS(cython.cast(cnp.ndarray, link), cnp.NPY_ARRAY_OWNDATA):
            return True
        link = cnp.PyArray_BASE(cython.cast(cnp.ndarray, link))
    return False


@cython.cfunc
def already_copied(view: View, cause: Any, source: Any) -> View:
    return defer(view, cause, partial(_itself, view), id(source))


def _itself(view: View) -> View:
    return view


def is_without_numbers(dtype: Any) -> bool:
    """Whether a NumPy dtype is of text, of times, or JAX's float0, the gradient of an integer."""
    return isinstance(dtype, np.dtype) and (dtype.kind in "USTMm" or dtype.names == ("float0",))


def _has_no_numbers(array: Any) -> bool:
    if array.dtype.kind != "O":
        return is_without_numbers(array.dtype)
    # pandas and h5py give text as objects, with None or NaN in the gaps.
    kinds = {type(item) for item in array.flat if item is not None and not (type(item) is float and item != item)}
    period = getattr(sys.modules.get("pandas"), "Period", None)
    return bool(kinds) and all([kind is period or issubclass(kind, _TEXT_AND_TIMES) for kind in kinds])


@cython.cfunc
def _deferred(view: View, array: Any, cause: Cause) -> View:
    return defer(view, cause, partial(_resolve, view, array), (array.strides, array.dtype))


def _resolve(view: View, array: cnp.ndarray) -> View:
    copy: View = empty_like(view, view.element_type)
    cnp.PyArray_CopyInto(copy.ndarray(), array)
    return copy


def _refuse_added_meaning(array: Any) -> None:
    subclass = type(array)
    if isinstance(array, np.ma.MaskedArray):
        if np.ma.is_masked(array):
            raise refusal("a masked array would lose its mask", "pass x.filled(value), and x.mask separately")
    elif subclass.__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise refusal(
            f"{subclass.__name__} gives its numbers a meaning of its own, such as a unit, which would be lost",
            "pass np.asarray(x) to take the bare numbers",
        )


FRAMEWORK = NumPy("numpy")
