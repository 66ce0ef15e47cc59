"""The steps of every conversion of one array: read, plan, copy if the plan says so, build."""

from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.view import DEFERRED, PACKED, TRACED
from cython.cimports.tensor.exchange.frameworks.registry import source_of
from cython.cimports.tensor.exchange.plan import comes_back_unread, make_plan, needs_no_plan
from cython.cimports.tensor.exchange.tables import check_columns, join_columns
from cython.cimports.tensor.host.copying import cast_into, copy_into, empty_like, empty_view, private_copy, surely_fits
from cython.cimports.tensor.host.packing import FLOAT4_PAIR, pack_pairs, retyped, unpacked, value_dtype

from tensor.core.descriptor import Descriptor
from tensor.core.devices import CPU
from tensor.core.dtypes import DTYPES, DType
from tensor.core.errors import cast_refusal
from tensor.core.view import Deferred, View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.plan import Plan, Request
from tensor.exchange.tables import Table
from tensor.exchange.transfers import copy_by_producer, library_for
from tensor.host.losses import find_loss, is_lossless


@cython.cfunc
def convert_array(array: Any, source: Framework, target: Framework, request: Request) -> Any:
    if comes_back_unread(array, source, target, request):
        return array
    view: View = read_for(array, source, target, request)
    if source is not target and needs_no_plan(view, target, request):
        return target.build(view, None)
    plan: Plan = make_plan(array, view, source, target, request)
    return array if plan.keeps_array else carry_out(plan, target)


def read_array(array: Any) -> View:
    """The view of any array, for callers that are not compiled."""
    return source_of(array).read(array, False)


def descriptor_of(x: Any) -> Descriptor:
    """`tensor.dlpack.describe`."""
    view: View = source_of(x).peek(x, False)
    byte_offset = view.dl.byte_offset
    is_packed = bool(view.flags & PACKED)
    return Descriptor(
        view.dtype,
        view.shape,
        view.strides,
        view.device,
        view.address - byte_offset,
        byte_offset,
        view.readonly,
        is_packed,
    )


@cython.cfunc
def read_for(array: Any, source: Framework, target: Framework, request: Request) -> View:
    """A peek is enough for an array of the target's own, which is either kept or copied."""
    if source is target and isinstance(array, View) and cython.cast(View, array).flags & TRACED:
        return array  # it has no memory to look at, and `convert_by_ops` needs none
    must_share: cython.bint = request.copy is False
    return source.peek(array, must_share) if source is target else source.read(array, must_share)


@cython.cfunc
def carry_out(plan: Plan, target: Framework) -> Any:
    """The target's new array."""
    if plan.cause is not None and type(plan.view) is not View and target.name == "tensor":
        # A Tensor that a tape or a trace follows is copied by an op, which keeps its gradient.
        converted = cython.cast(object, target).convert_by_ops(plan.view, plan.dtype, plan.device)
        if converted is not None:
            return converted
    if plan.must_share:
        result = target.build_shared(plan.view, plan.placement)
    elif plan.cause is None or (target.is_generic and _is_copied_by_target(plan, target)):
        result = target.build(plan.view, plan.placement)
    else:
        result = target.build(make_copy(plan, target), plan.placement)
    return result if plan.layout is None else target.sharding_module().assemble(result, plan.layout)


@cython.cfunc
def _is_copied_by_target(plan: Plan, target: Framework) -> cython.bint:
    """Whether the copy that the target makes of whatever it imports is all that the plan calls for."""
    if plan.cause is causes.REQUESTED and not plan.view.flags & DEFERRED:
        return target.obstacle(plan.view) is causes.COPIED_BY_LIBRARY
    return plan.cause is causes.COPIED_BY_LIBRARY


@cython.cfunc
def make_copy(plan: Plan, target: Framework) -> View:
    """The private copy that the plan calls for."""
    view: View = plan.view
    is_private: cython.bint = view.flags & DEFERRED
    if _is_in_columns(view):
        view = join_columns(view, value_dtype(plan.dtype), plan.has_asked_dtype, target.needs_plain_layout)
    elif is_private:
        view = cython.cast(Deferred, view).resolve()
    if plan.device == CPU:
        view = copy_by_producer(view) or library_for(view, CPU).transfer(view, view.element_type, CPU)
        is_private = True
    elif plan.device is not None and is_host(view.dl.device):
        library = library_for(view, plan.device, target.name)
        if plan.dtype is not view.element_type or not library.can_adopt(view):
            view = _copy_on_host(view, plan, True)
        return library.transfer(view, plan.dtype, plan.device)
    elif plan.device is not None:
        return _copy_on_device(view, plan, plan.device)
    if is_private and view.element_type is plan.dtype and not view.readonly:
        obstacle = target.obstacle(view)
        if obstacle is None or obstacle is causes.COPIED_BY_LIBRARY:
            return view
    if is_host(view.dl.device):
        return _copy_on_host(view, plan, target.needs_plain_layout)
    return _copy_on_device(view, plan, view.device)


@cython.cfunc
def _copy_on_host(view: View, plan: Plan, in_plain_layout: cython.bint) -> View:
    if view.element_type is FLOAT4_PAIR and plan.dtype is FLOAT4_PAIR:
        return private_copy(view)
    values: View = unpacked(view)
    dtype: DType = value_dtype(plan.dtype)
    copy: View = empty_view(values.extents(), dtype) if in_plain_layout else empty_like(values, dtype)
    if values.element_type is dtype:
        copy_into(copy, values)
        if in_plain_layout and dtype.kind == "bool":
            stored = copy.raw_bytes(copy.held_memory)
            np.not_equal(stored, 0, out=stored.view(bool))
    elif not cast_into(copy, values, True):
        _require_fit(values.ndarray(), plan)
    return pack_pairs(copy.ndarray()) if plan.dtype is FLOAT4_PAIR else copy


@cython.cfunc
def _copy_on_device(view: View, plan: Plan, device: Any) -> View:
    _check_view(view, plan)
    if view.element_type.kind == "bool" and plan.dtype is view.element_type:
        view = retyped(view, DTYPES["uint8"])  # the cast back gives 0 or 1, whatever the bytes were
    return library_for(view, device).transfer(view, plan.dtype, device)


@cython.cfunc
def check_values(plan: Plan) -> cython.int:
    """Raises what `make_copy` would raise for the array's values."""
    view: View = plan.view
    if _is_in_columns(view):
        check_columns(view, value_dtype(plan.dtype), plan.has_asked_dtype)
    elif _may_lose(plan):
        _check_view(cython.cast(Deferred, view).resolve() if view.flags & DEFERRED else view, plan)
    return 0


@cython.cfunc
def _is_in_columns(view: View) -> cython.bint:
    return type(view) is Table and cython.cast(Table, view).columns is not None


@cython.cfunc
def _may_lose(plan: Plan) -> cython.bint:
    given, wanted = value_dtype(plan.view.element_type), value_dtype(plan.dtype)
    return given is not wanted and plan.view.count() > 0 and not is_lossless(given, wanted)


@cython.cfunc
def _check_view(view: View, plan: Plan) -> cython.int:
    if not _may_lose(plan):
        return 0
    if not is_host(view.dl.device):
        return _require_fit(library_for(view).extreme_values(view), plan)
    values: View = unpacked(view)
    return 0 if surely_fits(values, value_dtype(plan.dtype)) else _require_fit(values.ndarray(), plan)


@cython.cfunc
def _require_fit(values: Any, plan: Plan) -> cython.int:
    given, wanted = value_dtype(plan.view.element_type), value_dtype(plan.dtype)
    loss = find_loss(values, given, wanted)
    if loss is None:
        return 0
    if type(plan.view) is Table:
        check_columns(plan.view, wanted, plan.has_asked_dtype)
    raise cast_refusal(given.name, wanted.name, loss, plan.is_narrowing)
