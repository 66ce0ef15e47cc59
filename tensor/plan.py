"""Decides whether an array is shared or copied, and why. Conversions and `explain` both ask here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.tensor.devices import as_device, is_host
from cython.cimports.tensor.dlpack.abi import DL_CPU
from cython.cimports.tensor.dlpack.dtypes import as_dtype
from cython.cimports.tensor.packing import value_dtype
from cython.cimports.tensor.view import DEFERRED

from tensor import causes
from tensor.devices import Device
from tensor.dlpack.dtypes import DTYPES, DType
from tensor.errors import CopyRequiredError
from tensor.frameworks.base import Framework
from tensor.view import Deferred, View


@cython.cclass
class Request:
    """The keywords of a conversion. `dtype` casts any array; `casts` only those whose dtype it names."""

    if TYPE_CHECKING:
        dtype: DType | None
        casts: dict[DType, DType] | None
        device: Device | None
        placement: Any
        copy: bool | None

    @cython.cfunc
    def dtype_for(self, given: DType) -> DType | None:
        return self.dtype if self.casts is None else self.casts.get(given)


@cython.no_gc
@cython.freelist(8)
@cython.cclass
class Plan:
    """What becomes of one array: its dtype, the device that it moves to if any, and the cause of its copy if any."""

    if TYPE_CHECKING:
        view: View
        dtype: DType
        device: Device | None
        cause: causes.Cause | None
        is_narrowing: bool


_DEFAULT = cython.declare(Request, Request())
_SAME_KIND = {
    dtype: [other for other in DTYPES.values() if other.kind.removeprefix("un") == dtype.kind.removeprefix("un")]
    for dtype in DTYPES.values()
}


@cython.ccall
def make_request(dtype: Any, device: Any, copy: Any, in_nest: cython.bint) -> Request:
    if dtype is None and device is None and copy is None:
        return _DEFAULT
    request: Request = Request.__new__(Request)
    if copy is not None:
        if not isinstance(copy, bool) and not isinstance(copy, np.bool_):
            raise TypeError(f"copy= takes True, False or None, not {copy!r}")
        request.copy = bool(copy)
    if device is not None:
        request.device = as_device(device)
        request.placement = device
    if dtype is None:
        return request
    if not isinstance(dtype, (str, DType)) and isinstance(dtype, Mapping):
        request.casts = {as_dtype(given): as_dtype(wanted) for given, wanted in dtype.items()}
    elif in_nest:
        request.casts = dict.fromkeys(_SAME_KIND[as_dtype(dtype)], as_dtype(dtype))
    else:
        request.dtype = as_dtype(dtype)
    return request


@cython.cfunc
@cython.exceptval(-1, check=False)
def comes_back_unread(array: Any, source: Framework, target: Framework, request: Request) -> cython.bint:
    """Whether the array is what was asked for, whatever is in it."""
    if source is not target or request.copy is True:
        return False
    return request.dtype is None and request.casts is None and request.device is None and target.is_own(array)


@cython.cfunc
def make_plan(view: View, target: Framework, request: Request, is_own: cython.bint) -> Plan:
    """The plan, or the BufferError that refuses the array. `is_own` says that the view is of the target's own array."""
    plan: Plan = Plan.__new__(Plan)
    plan.view = view
    given: DType = view.element_type
    asked: DType = request.dtype_for(given)
    plan.dtype = target.choose_dtype(view, asked)
    plan.device = target.choose_device(view, request.device)
    if plan.device is not None and _is_on(view, plan.device):
        plan.device = None
    is_cast: cython.bint = plan.dtype is not given and value_dtype(plan.dtype) is not value_dtype(given)
    plan.is_narrowing = is_cast and asked is None

    if plan.device is not None:
        plan.cause = causes.MOVED
    elif is_cast:
        plan.cause = causes.NARROWED if plan.is_narrowing else causes.CAST
    elif request.copy is True:
        plan.cause = causes.REQUESTED
    elif is_own and asked is None:
        plan.cause = None
    elif view.flags & DEFERRED:
        plan.cause = cython.cast(Deferred, view).cause
    else:
        plan.cause = target.obstacle(view)
    if plan.cause is not None and request.copy is False:
        raise CopyRequiredError(f"cannot share this array: {plan.cause.reason}; {plan.cause.cure}, or allow a copy")
    return plan


@cython.cfunc
def _is_on(view: View, device: Device) -> cython.bint:
    if device.dl.device_type == DL_CPU:
        return is_host(view.dl.device)
    return device.dl.device_type == view.dl.device.device_type and device.dl.device_id == view.dl.device.device_id
