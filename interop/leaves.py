"""What conversions and `explain` share about a nest: whether it is one, and which of its leaves are tied."""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.tensor.nests import flatten
from cython.cimports.tensor.view import DEFERRED, JAX_OWNED, PACKED, READ_ONLY

from tensor.plan import Plan
from tensor.view import Deferred, View


@cython.cfunc
def open_nest(nest: Any) -> tuple:
    """The leaves and structure of an argument that is no array, or a TypeError if it is no nest either."""
    leaves, structure = flatten(nest)
    if structure.is_leaf:
        hint = "; pass its state_dict()" if hasattr(nest, "state_dict") else ""
        raise TypeError(f"expected an array or a nest of arrays, not {type(nest).__name__}{hint}")
    if leaves and _is_only_numbers(nest):
        raise TypeError(f"a {type(nest).__name__} of numbers is not an array; make one with tensor.asarray(x)")
    return leaves, structure


@cython.cfunc
def _is_only_numbers(node: Any) -> cython.bint:
    if type(node) is not list and type(node) is not tuple:
        return type(node) in (int, float, bool, complex)
    for item in node:  # noqa: SIM110 (a generator would make this a closure)
        if not _is_only_numbers(item):
            return False
    return True


@cython.cclass
class Ties:
    """Finds the leaves that are the same view of the same memory."""

    if TYPE_CHECKING:
        first_seen: dict[int, list[Any]]

    def __cinit__(self) -> None:
        self.first_seen = {}

    @cython.cfunc
    def slot(self, plan: Plan, request: Any) -> list:
        """`[result, plan, request]`, the same list for all tied views under equal requests. The result starts as None.

        The slot keeps the first view alive, so that its address cannot come up again for other values.
        """
        view: View = plan.view
        fresh = [None, plan, request]
        if view.count() == 0:
            return fresh
        fingerprint: uint64_t = cython.cast(cython.size_t, view.dl.data) + view.dl.byte_offset
        if not fingerprint and view.flags & DEFERRED:
            fingerprint = hash(cython.cast(Deferred, view).identity)
        for axis in range(view.dl.ndim):
            if view.dl.shape[axis] > 1:
                fingerprint = (fingerprint * 1000003 + view.dl.shape[axis]) * 1000003 + view.dl.strides[axis]
        while True:
            slot: list = self.first_seen.setdefault(fingerprint, fresh)
            if slot is fresh or (slot[2] == request and _same_result(slot[1], plan)):
                return slot
            fingerprint += 1


@cython.cfunc
def _same_result(plan: Plan, other: Plan) -> cython.bint:
    first: View = plan.view
    second: View = other.view
    if (plan.cause is None) != (other.cause is None) or plan.layout != other.layout:
        return False
    for axis in range(min(first.dl.ndim, second.dl.ndim)):
        if first.dl.shape[axis] > 1 and first.dl.strides[axis] != second.dl.strides[axis]:
            return False
    if (first.flags ^ second.flags) & (DEFERRED | PACKED | (READ_ONLY | JAX_OWNED if plan.cause is None else 0)):
        return False
    if first.flags & DEFERRED and cython.cast(Deferred, first).identity != cython.cast(Deferred, second).identity:
        return False
    return (
        first.address == second.address
        and first.element_type is second.element_type
        and first.extents() == second.extents()
        and first.device == second.device
    )


def at_path(error: BufferError, path: str) -> BufferError:
    """The same refusal, naming the leaf."""
    return type(error)(f"at {path}: {error}")
