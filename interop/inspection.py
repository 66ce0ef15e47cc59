"""`explain` and `shares_memory`: questions about arrays that change nothing."""

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.interop.leaves import open_nest
from cython.cimports.tensor.conversion import check_values
from cython.cimports.tensor.devices import has_addresses, is_host
from cython.cimports.tensor.dlpack.abi import MAX_RANK
from cython.cimports.tensor.frameworks.registry import framework_named, framework_of
from cython.cimports.tensor.memory import ndarray_over
from cython.cimports.tensor.plan import comes_back_unread, make_plan, make_request
from cython.cimports.tensor.view import PACKED

from interop.leaves import Ties
from interop.report import Report, Row
from tensor.frameworks.base import Framework
from tensor.plan import Plan, Request
from tensor.view import View

cnp.import_array()


def explain(x: Any, /, to: str = "jax", *, dtype: Any = None, device: Any = None, copy: Any = None) -> Report:
    """What converting `x` to "numpy", "torch", "jax" or "tensor" with these keywords would share, copy and refuse.

    It converts nothing, and lists a refusal without raising it.

    >>> import torch
    >>> weight = torch.ones(4, 4)
    >>> [row.status for row in explain([weight, weight[:, :2], weight.double()], to="jax")]
    ['shared', 'copied', 'refused']
    """
    target: Framework = framework_named(to)
    is_nest = framework_of(x) is None
    request: Request = make_request(dtype, device, copy, is_nest)
    leaves, paths = [x], [""]
    if is_nest:
        leaves, structure = open_nest(x)
        paths = structure.paths()
    ties = Ties()
    pairs = zip(leaves, paths, strict=True)
    return Report(to, [_row(leaf, path, target, request, ties) for leaf, path in pairs if framework_of(leaf)])


@cython.cfunc
def _row(leaf: Any, path: str, target: Framework, request: Request, ties: Ties) -> Any:
    source: Framework = framework_of(leaf)
    view: View | None = None
    is_unread = False
    try:
        is_unread = comes_back_unread(leaf, source, target, request)
        view = source.peek(leaf, request.copy is False)
        plan: Plan = make_plan(leaf, view, source, target, request)
        check_values(plan)
    except BufferError as refusal:
        status: Any = "shared" if is_unread else "refused"
        cause, _, cure = ("" if is_unread else str(refusal)).partition("; ")
        if view is not None:
            return Row(path, view.dtype.name, view.shape, view.nbytes, status, cause, cure)
        return Row(
            path, str(getattr(leaf, "dtype", "unknown")).removeprefix("torch."), _shape_of(leaf), 0, status, cause, cure
        )

    slot: list = ties.slot(plan, None)
    tied_to = slot[0]
    if tied_to is None:
        slot[0] = path
    if plan.cause is None:
        return Row(path, view.dtype.name, view.shape, view.nbytes, "shared", "", "", tied_to)
    size = view.size * view.dtype.lanes // plan.dtype.lanes * plan.dtype.itemsize
    return Row(path, view.dtype.name, view.shape, size, "copied", plan.cause.reason, plan.cause.cure, tied_to)


def _shape_of(unreadable: Any) -> tuple[int, ...]:
    try:
        return tuple(unreadable.shape)
    except (AttributeError, RuntimeError):  # a used capsule has none, and a ragged tensor refuses to say
        return ()


def shares_memory(a: Any, b: Any, /) -> bool:
    """Whether two arrays, of any frameworks, have a byte in common. Interleaved slices have none.

    No element is read, so it works on any device.

    >>> import torch
    >>> x = torch.arange(4)
    >>> shares_memory(x, x.numpy()[1:]), shares_memory(x[::2], x[1::2])
    (True, False)
    """
    return any([np.shares_memory(x, y) for here, x in _footprints(a) for there, y in _footprints(b) if here == there])


def _footprints(array: Any) -> list[tuple[Any, Any]]:
    """For each block of the array, its address space and an ndarray with its geometry, which must not be read."""
    source: Framework = framework_of(array)
    if source is None:
        raise TypeError(f"shares_memory takes two arrays, not {type(array).__name__}")
    if source.name == "numpy":
        return [("host", np.asarray(array))]
    pieces = (
        [shard.data for shard in array.addressable_shards] if hasattr(type(array), "addressable_shards") else [array]
    )
    return [_footprint(source.peek(piece, False)) for piece in pieces]


@cython.cfunc
def _footprint(view: View) -> tuple:
    if not view.dl.data:  # empty, or without memory that can be shared
        return None, np.empty(0)
    space: Any = "host" if is_host(view.dl.device) else view.device
    if not has_addresses(view.dl.device):
        space = (space, cython.cast(cython.size_t, view.dl.data))
    shape = cython.declare(cnp.npy_intp[MAX_RANK])
    byte_strides = cython.declare(cnp.npy_intp[MAX_RANK])
    ndim: cython.int = view.dl.ndim
    for axis in range(ndim):
        shape[axis] = view.dl.shape[axis]
        byte_strides[axis] = view.dl.strides[axis] * view.element_type.itemsize
    if view.flags & PACKED:
        start: cython.size_t
        stop: cython.size_t
        start, stop = view.span()
        ndim, shape[0], byte_strides[0] = 1, stop - start, 1
    first: cython.p_char = cython.cast(cython.p_char, view.dl.data) + view.dl.byte_offset
    return space, ndarray_over(
        first, np.dtype((np.void, view.element_type.itemsize)), ndim, shape, byte_strides, False, view
    )
