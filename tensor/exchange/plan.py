"""Decides whether an array is shared or copied, and why. Conversions and `explain` both ask here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.tensor.core.abi import DL_CPU, DLDevice
from cython.cimports.tensor.core.devices import as_device, is_host, plain_device
from cython.cimports.tensor.core.dtypes import as_dtype
from cython.cimports.tensor.core.view import DEFERRED, SHARD
from cython.cimports.tensor.host.packing import value_dtype

from tensor.core.devices import Device
from tensor.core.dtypes import DTYPES, DType, find_dtype
from tensor.core.errors import Cause, CopyRequiredError, refusal
from tensor.core.view import Deferred, Shard, View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.libraries.known import dtype_name
from tensor.exchange.transfers import require_transfer


@cython.freelist(4)
@cython.cclass
class Request:
    """The keywords of a conversion.

    `dtype` casts any array, and `casts` only those whose dtype it names. `placement` is `device=` as it was given,
    which `spreads` if it is a JAX Sharding over several devices.
    """

    if TYPE_CHECKING:
        dtype: DType | None
        casts: dict[DType, DType] | None
        device: Device | None
        placement: Any
        spreads: bool
        copy: bool | None

    @cython.cfunc
    def dtype_for(self, given: DType) -> DType | None:
        return self.dtype if self.casts is None else self.casts.get(given)


@cython.no_gc
@cython.freelist(8)
@cython.cclass
class Plan:
    """What becomes of one array: its dtype, the device that it moves to if any, and the cause of its copy if any.

    `keeps_array` says that it comes back as it is. `layout` is that of a result that spans processes.
    """

    if TYPE_CHECKING:
        view: View
        dtype: DType
        device: Device | None
        cause: Cause | None
        layout: Any
        is_narrowing: bool
        has_asked_dtype: bool
        keeps_array: bool
        must_share: bool
        placement: Any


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
        request.spreads = not isinstance(device, (str, Device)) and getattr(device, "num_devices", 1) > 1
    if dtype is None:
        return request
    if not isinstance(dtype, (str, DType)) and hasattr(dtype, "items") and isinstance(dtype, Mapping):
        request.casts = {_any_dtype(given): _any_dtype(wanted) for given, wanted in dtype.items()}
    elif in_nest:
        request.casts = dict.fromkeys(_SAME_KIND[_any_dtype(dtype)], _any_dtype(dtype))
    else:
        request.dtype = _any_dtype(dtype)
    return request


@cython.cfunc
def _any_dtype(spec: Any) -> DType:
    """`as_dtype`, also for the dtypes of the libraries that we know by their protocol alone."""
    try:
        return as_dtype(spec)
    except TypeError:
        found = DTYPES.get(dtype_name(spec))
        if found is None:
            raise
        return found


@cython.cfunc
def comes_back_unread(array: Any, source: Framework, target: Framework, request: Request) -> cython.bint:
    """Whether the array is already what was asked for, so that it can be returned without being read."""
    if target.is_generic:
        return request is _DEFAULT and target.is_own(array)
    if source is not target or request.copy is True:
        return False
    if request.dtype is not None or not target.is_own(array):
        return False
    if request.casts is None and request.device is None:
        return True
    # In a nest, the keywords leave alone an array whose dtype DLPack lacks, such as a JAX random key or strings.
    return find_dtype(array.dtype) is None and (request.device is None or as_device(array.device) == request.device)


@cython.cfunc
def needs_no_plan(view: View, target: Framework, request: Request) -> cython.bint:
    """Whether nothing is asked for and the target has no objection, so that it would get the view as it is."""
    if request is not _DEFAULT or view.flags & (DEFERRED | SHARD):
        return False
    if target.choose_dtype(view, None) is not view.element_type or target.choose_device(view, None) is not None:
        return False
    obstacle = target.obstacle(view)
    return obstacle is None or obstacle is causes.COPIED_BY_LIBRARY


@cython.cfunc
def make_plan(array: Any, view: View, source: Framework, target: Framework, request: Request) -> Plan:
    """The plan for an array that `source` has read into `view`, or the BufferError that refuses it."""
    plan: Plan = Plan.__new__(Plan)
    is_own: cython.bint = (source is target or target.is_generic) and target.is_own(array)
    plan.must_share = request.copy is False
    if view.flags & SHARD:
        plan.layout = _layout_to_keep(cython.cast(Shard, view).layout, target, is_own)
        view = cython.cast(Shard, view).local
    plan.view = view
    given: DType = view.element_type
    asked: DType = request.dtype_for(given)
    plan.dtype = target.choose_dtype(view, asked)
    is_cast: cython.bint = plan.dtype is not given and value_dtype(plan.dtype) is not value_dtype(given)
    plan.has_asked_dtype = asked is not None
    plan.is_narrowing = is_cast and asked is None
    plan.device = target.choose_device(view, request.device)
    if plan.device is not None and _is_on(view, plan.device):
        plan.device = None
    plan.placement = request.placement
    own_placement = target.placement_of(array) if is_own else None
    if own_placement is not None and request.placement is None:
        plan.placement = own_placement
    elif own_placement is not None and not isinstance(request.placement, (str, Device)):
        is_own = own_placement == request.placement

    if request.spreads:
        _require_divisible(view, request.placement)

    if plan.device is not None or (request.spreads and not is_own):
        plan.cause = causes.MOVED
    elif is_cast:
        plan.cause = causes.NARROWED if plan.is_narrowing else causes.CAST
    elif request.copy is True:
        plan.cause = causes.REQUESTED
    elif is_own and (asked is None or not _is_stored_otherwise(view)):
        plan.keeps_array = True
    elif view.flags & DEFERRED:
        plan.cause = cython.cast(Deferred, view).cause
    else:
        plan.cause = target.obstacle(view)
    if plan.cause is not None:
        target.require_support(view, plan.dtype, plan.device)
        if plan.must_share:
            raise refusal(
                f"cannot share this array: {plan.cause.reason}",
                f"{plan.cause.cure}, or allow a copy" if plan.cause.cure else "allow a copy",
                CopyRequiredError,
            )
        if plan.device is not None or not is_host(view.dl.device):
            require_transfer(view, plan.dtype, plan.device)
    return plan


@cython.cfunc
def _layout_to_keep(layout: Any, target: Framework, is_own: cython.bint) -> Any:
    """The layout if the result is to span processes too, or None if it is this process's replica."""
    sharding = target.sharding_module()
    if sharding is not None and sharding.can_assemble(layout):
        if not is_own:
            layout.require_common_form()
        return layout
    if layout.is_replicated:
        return None
    cure = "convert it to torch or JAX" if sharding is None else f"initialise {target.name}.distributed in all of them"
    raise refusal("this array is sharded over several processes", f"{cure}, or gather it first")


def _require_divisible(view: View, sharding: Any) -> None:
    try:
        if hasattr(sharding, "check_compatible_aval"):
            sharding.check_compatible_aval(view.shape)
        sharding.shard_shape(view.shape)
    except ValueError as error:
        raise BufferError(f"shape {view.shape} does not fit the sharding: {error}") from None


@cython.cfunc
def _is_stored_otherwise(view: View) -> cython.bint:
    """Whether its bytes are swapped, so that `dtype=` asks for a copy even if it names the same dtype."""
    return view.flags & DEFERRED and cython.cast(Deferred, view).cause is causes.BYTE_ORDER


@cython.cfunc
def _is_on(view: View, device: Device) -> cython.bint:
    if device.dl.device_type == DL_CPU:
        return is_host(view.dl.device)
    own: DLDevice = view.dl.device
    return (
        device.dl.device_type in (own.device_type, plain_device(own).device_type)
        and device.dl.device_id == own.device_id
    )
