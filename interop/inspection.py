"""`explain`: the plan of a conversion, without the conversion."""

from typing import Any

import cython
from cython.cimports.interop.leaves import open_nest
from cython.cimports.tensor.exchange.conversion import check_values
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.exchange.plan import comes_back_unread, make_plan, make_request
from cython.cimports.tensor.exchange.targets import target_of

from interop.leaves import shape_of_unreadable
from interop.report import Report, Row
from tensor.core.errors import NotNumericError, cause_of
from tensor.core.view import View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import CopyOnWriteView, Framework
from tensor.exchange.plan import Plan, Request
from tensor.exchange.ties import Ties


def explain(x: Any, /, to: Any = "jax", *, dtype: Any = None, device: Any = None, copy: Any = None) -> Report:
    """What converting `x` to a library, as `interop.to` takes it, with these keywords would share, copy and refuse.

    It converts nothing, and lists a refusal without raising it.

    >>> import torch
    >>> weight = torch.ones(4, 4)
    >>> [row.status for row in explain([weight, weight[:, :2], weight.double()], to="jax")]
    ['shared', 'copied', 'refused']
    """
    target: Framework = target_of(to)
    is_nest = framework_of(x) is None
    request: Request = make_request(dtype, device, copy, is_nest)
    leaves, paths = [x], [""]
    if is_nest:
        leaves, structure = open_nest(x)
        paths = structure.paths()
    ties = Ties()
    rows = [_row(leaf, index, paths, target, request, ties) for index, leaf in enumerate(leaves) if framework_of(leaf)]
    return Report(target.name, [row for row in rows if row is not None])


@cython.cfunc
def _row(leaf: Any, index: cython.Py_ssize_t, paths: list, target: Framework, request: Request, ties: Ties) -> Any:
    source: Framework = framework_of(leaf)
    path = paths[index]
    view: View | None = None
    is_unread = False
    try:
        is_unread = comes_back_unread(leaf, source, target, request)
        view = source.peek(leaf, request.copy is False)
        plan: Plan = make_plan(leaf, view, source, target, request)
        check_values(plan)
    except BufferError as error:
        if path and isinstance(error, NotNumericError):  # a leaf like any other without numbers
            return None
        status: Any = "shared" if is_unread else "refused"
        cause, cure = ("", "") if is_unread else cause_of(error)
        if view is not None:
            return Row(path, view.dtype.name, view.shape, view.nbytes, status, cause, cure)
        dtype = str(getattr(leaf, "dtype", "unknown")).removeprefix("torch.")
        return Row(path, dtype, shape_of_unreadable(leaf), 0, status, cause, cure)

    first = ties.first_like(index, leaf, source, plan, request)
    tied_to = None if first == index else paths[first]
    if plan.cause is None:
        return Row(path, view.dtype.name, view.shape, view.nbytes, "shared", _later_copy(plan, target), "", tied_to)
    size = view.size * view.dtype.lanes // plan.dtype.lanes * plan.dtype.itemsize
    return Row(path, view.dtype.name, view.shape, size, "copied", plan.cause.reason, plan.cause.cure, tied_to)


@cython.cfunc
def _later_copy(plan: Plan, target: Framework) -> str:
    if plan.keeps_array:
        return ""
    if isinstance(plan.view, CopyOnWriteView):
        return causes.MOVES_FIRST.reason
    return causes.COPY_ON_WRITE.reason if target.name == "torch" and plan.view.is_protected() else ""
