"""Finds the leaves of a nest that are the same view of the same memory, such as tied weights."""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.tensor.core.view import DEFERRED, JAX_OWNED, PACKED, READ_ONLY
from cython.cimports.tensor.exchange.ties import LONGEST_KEY

from tensor.core.view import Deferred, View
from tensor.exchange.frameworks.base import CopyOnWriteView, Framework
from tensor.exchange.frameworks.registry import TARGETS
from tensor.exchange.plan import Plan, Request

_TARGETS = cython.declare(frozenset, frozenset(TARGETS))
_CopyOnWriteView = cython.declare(object, CopyOnWriteView)


@cython.cclass
class Ties:
    """The views seen so far. Each is kept as bytes, since thousands of live views would slow the garbage collector."""

    if TYPE_CHECKING:
        firsts: dict[bytes, int]  # the index of the first leaf with each key
        identities: dict[Any, int]  # a number for each part of a key that is no integer
        kept: list[Any]  # what holds the memory at each address in a key

    def __init__(self) -> None:
        self.firsts, self.identities, self.kept = {}, {}, []

    @cython.cfunc
    def first_like(self, index: Any, leaf: Any, source: Framework, plan: Plan, request: Request) -> Any:
        """The index of the first leaf that this one is tied to under the same request, or else its own."""
        if plan.view.count() == 0:
            return index
        # The address must not come up again for other values, and only a framework's own array surely holds its memory.
        self.kept.append(leaf if source.name in _TARGETS and not plan.view.flags & DEFERRED else plan.view)
        return self.firsts.setdefault(self.key_of(plan, request), index)

    @cython.cfunc
    def key_of(self, plan: Plan, request: Request) -> bytes:
        """All that tells one result from another."""
        view: View = plan.view
        key = cython.declare(int64_t[LONGEST_KEY])
        key[0] = cython.cast(cython.size_t, view.dl.data) + view.dl.byte_offset
        key[1] = cython.cast(int64_t, view.dl.device.device_type) << 32 | view.dl.device.device_id
        key[2] = cython.cast(cython.size_t, cython.cast(cython.p_void, view.element_type))
        key[3] = cython.cast(cython.size_t, cython.cast(cython.p_void, request))
        is_shared: cython.bint = plan.cause is None  # only then does the source's protection matter
        key[4] = (view.flags & (PACKED | (READ_ONLY | JAX_OWNED if is_shared else 0))) << 1 | is_shared
        # Tensors on the same bytes can have gradients of their own.
        key[5] = cython.cast(int64_t, cython.cast(cython.p_void, view)) if view.is_tracked() else -1
        if type(view) is _CopyOnWriteView:  # two copy-on-write storages share their bytes only until one is written to
            key[5] = cython.cast(int64_t, cython.cast(cython.p_void, view.held_memory.owner))
        # The same bytes can also stand for other values, or be placed otherwise, as one replica of a JAX array is.
        if view.flags & DEFERRED or plan.layout is not None or plan.placement is not request.placement:
            identity = cython.cast(Deferred, view).identity if view.flags & DEFERRED else None
            key[5] = self.identities.setdefault((identity, plan.layout, plan.placement), len(self.identities))
        for axis in range(view.dl.ndim):
            key[6 + 2 * axis] = view.dl.shape[axis]
            key[7 + 2 * axis] = view.dl.strides[axis] if view.dl.shape[axis] > 1 else 0
        return cython.cast(cython.p_char, key)[: (6 + 2 * view.dl.ndim) * cython.sizeof(int64_t)]
