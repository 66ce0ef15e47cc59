"""Finds the leaves of a nest that are the same view of the same memory, such as tied weights."""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcmp
from cython.cimports.tensor.core.view import DEFERRED, JAX_OWNED, PACKED, READ_ONLY
from cython.cimports.tensor.exchange.ties import Sighting

from tensor.core.view import Deferred, View
from tensor.exchange.frameworks.base import CopyOnWriteView, Framework
from tensor.exchange.frameworks.registry import TARGETS
from tensor.exchange.plan import Plan, Request

_GOLDEN_RATIO = cython.declare(uint64_t, 0x9E3779B97F4A7C15)
_TARGETS = cython.declare(frozenset, frozenset(TARGETS))
_CopyOnWriteView = cython.declare(object, CopyOnWriteView)


@cython.cclass
class Ties:
    """A hash table of the views seen so far, each as a key of integers.

    A dict would add half to the time of a leaf, and thousands of kept views would set off a full garbage collection.
    """

    if TYPE_CHECKING:
        table: Any
        place_bits: int
        keys: Any
        keys_length: int
        keys_room: int
        oddities: dict[Any, int]  # numbers for what is no integer, in the rare leaves that have it
        kept: list[Any]

    def __init__(self, leaf_count: cython.size_t) -> None:
        self.place_bits = 1
        while leaf_count >> (self.place_bits - 1):
            self.place_bits += 1
        places: cython.size_t = cython.cast(cython.size_t, 1) << self.place_bits
        self.table = cython.cast(cython.pointer[Sighting], PyMem_Calloc(places, cython.sizeof(Sighting)))
        if not self.table:
            raise MemoryError
        self.oddities, self.kept = {}, []

    def __dealloc__(self) -> None:
        PyMem_Free(self.table)
        PyMem_Free(self.keys)

    @cython.cfunc
    def first_like(
        self, index: cython.Py_ssize_t, leaf: Any, source: Framework, plan: Plan, request: Request
    ) -> cython.Py_ssize_t:
        """The index of the first leaf that this one is tied to under the same request, or else its own."""
        if plan.view.count() == 0:
            return index
        length: cython.size_t = self.write_key(plan, request)
        key: cython.pointer[int64_t] = self.keys + self.keys_length
        mixed: uint64_t = 0
        for position in range(length):
            mixed = ((mixed ^ mixed >> 32) + key[position]) * _GOLDEN_RATIO
        place: uint64_t = mixed >> (64 - self.place_bits)
        while self.table[place].key_length:
            seen: Sighting = self.table[place]
            size: cython.size_t = length * cython.sizeof(int64_t)
            if seen.key_length == length and not memcmp(self.keys + seen.key_start, key, size):
                return seen.leaf_index
            place = (place + 1) & (cython.cast(uint64_t, -1) >> (64 - self.place_bits))
        # The address must not come up again for other values, and only a framework's own array surely holds its memory.
        self.kept.append(leaf if source.name in _TARGETS and not plan.view.flags & DEFERRED else plan.view)
        self.table[place] = Sighting(self.keys_length, length, index)
        self.keys_length += length
        return index

    @cython.cfunc
    @cython.exceptval(0, check=False)
    def write_key(self, plan: Plan, request: Request) -> cython.size_t:
        """Puts all that tells one result from another after the keys so far, and returns its length."""
        view: View = plan.view
        length: cython.size_t = 6 + 2 * view.dl.ndim
        if self.keys_length + length > self.keys_room:
            room: cython.size_t = 4 * (self.keys_length + length)
            grown = PyMem_Realloc(self.keys, room * cython.sizeof(int64_t))
            if not grown:
                raise MemoryError
            self.keys, self.keys_room = cython.cast(cython.pointer[int64_t], grown), room
        key: cython.pointer[int64_t] = self.keys + self.keys_length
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
        # A JAX array shares its buffer with one replica of its replicated twin.
        if view.flags & DEFERRED or plan.layout is not None or plan.placement is not request.placement:
            identity = cython.cast(Deferred, view).identity if view.flags & DEFERRED else None
            key[5] = self.oddities.setdefault((identity, plan.layout, plan.placement), len(self.oddities))
        for axis in range(view.dl.ndim):
            key[6 + 2 * axis] = view.dl.shape[axis]
            key[7 + 2 * axis] = view.dl.strides[axis] if view.dl.shape[axis] > 1 else 0
        return length
