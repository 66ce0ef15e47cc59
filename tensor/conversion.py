"""The road that every conversion of one array takes: read, plan, copy if the plan says so, build."""

from typing import Any

import cython
from cython.cimports.tensor.copying import private_copy
from cython.cimports.tensor.devices import is_host
from cython.cimports.tensor.packing import FLOAT4_PAIR, host_values, pack_pairs, retyped, value_dtype
from cython.cimports.tensor.plan import comes_back_unread, make_plan
from cython.cimports.tensor.view import DEFERRED

from tensor.casting import find_loss
from tensor.dlpack.dtypes import DTYPES
from tensor.frameworks.base import Framework
from tensor.plan import Plan, Request
from tensor.view import Deferred, View


@cython.cfunc
def convert_array(array: Any, source: Framework, target: Framework, request: Request) -> Any:
    if comes_back_unread(array, source, target, request):
        return array
    return convert_view(array, source.read(array, request.copy is False), source, target, request)


@cython.cfunc
def convert_view(array: Any, view: View, source: Framework, target: Framework, request: Request) -> Any:
    """The rest of the road, for an array that has been read into `view`."""
    is_own: cython.bint = source is target and target.is_own(array)
    plan: Plan = make_plan(view, target, request, is_own)
    if plan.cause is None and is_own:
        return array
    return target.build(carry_out(plan, target), request.placement)


@cython.cfunc
def carry_out(plan: Plan, target: Framework) -> View:
    """The view to build on: the array's own, or a finished private copy."""
    view: View = plan.view
    if plan.cause is None:
        return view
    if view.flags & DEFERRED:
        view = cython.cast(Deferred, view).resolve()
        if view.element_type is plan.dtype and plan.device is None and not view.readonly and not target.obstacle(view):
            return view
    if plan.device is not None or not is_host(view.dl.device):
        raise BufferError(f"cannot copy an array on {view.device}")
    if view.element_type is FLOAT4_PAIR and plan.dtype is FLOAT4_PAIR:
        return retyped(private_copy(retyped(view, DTYPES["uint8"]).ndarray(), DTYPES["uint8"]), FLOAT4_PAIR)
    values = host_values(view)
    _require_fit(values, plan)
    copy: View = private_copy(values, value_dtype(plan.dtype))
    return pack_pairs(copy.array) if plan.dtype is FLOAT4_PAIR else copy


@cython.cfunc
@cython.exceptval(-1, check=False)
def check_values(plan: Plan) -> cython.int:
    """Raises what `carry_out` would raise for the array's values."""
    view: View = plan.view
    if value_dtype(plan.dtype) is not value_dtype(view.element_type):
        _require_fit(host_values(cython.cast(Deferred, view).resolve() if view.flags & DEFERRED else view), plan)
    return 0


@cython.cfunc
def _require_fit(values: Any, plan: Plan) -> cython.int:
    given, wanted = value_dtype(plan.view.element_type), value_dtype(plan.dtype)
    loss = None if given is wanted else find_loss(values, given, wanted)
    if loss is None:
        return 0
    if plan.is_narrowing:
        raise BufferError(f"JAX has no {given} without x64, and {loss}; call jax.config.update('jax_enable_x64', True)")
    raise BufferError(f"cannot cast {given} to {wanted}: {loss}; choose a wider dtype, or change the values first")
