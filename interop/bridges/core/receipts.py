"""How a derivative finds the forward pass that it belongs to.

A compiled program can hand only arrays from its forward half to its backward half. So a forward pass returns a receipt:
an array of bytes with a ticket for its graph, and with what it takes to run the same pass again without that graph.

    ticket, hashes of the weights and numbers, state's length   four int64
    1 if filled in, then a sketch of each output                float32
    the state from before the pass                              pickled

JAX may put zeros in a receipt's place, for the branch of a `cond` that is not taken.
"""

import itertools
import pickle
import struct
import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from interop.bridges.core.sketch import SKETCH_BYTES
from interop.conversions import to_numpy
from tensor.core.devices import CPU
from tensor.nests.splitting import Positions

MAX_KEPT_GRAPHS = 64  # of one call, until a backward pass has missed one
MAX_KEPT_BYTES = 512 << 20
ALWAYS_KEPT = 2  # however large they are: a step that calls a large model twice still runs each pass once
_BOOKKEEPING_BYTES = 8 << 10  # of a graph, besides its arrays

_HEADER = struct.Struct("=qqqqf")
FLAG_START, SKETCH_START = _HEADER.size - 4, _HEADER.size

State = dict[int, Any]  # saved values, by the position of their StateRef

_tickets = itertools.count(1)
_held: "weakref.WeakValueDictionary[int, ForwardPass]" = weakref.WeakValueDictionary()


def receipt_size(output_count: int, state_bytes: int) -> int:
    return SKETCH_START + SKETCH_BYTES * output_count + state_bytes


class ForwardPass:
    """One run of `function`. Its `graph` is None if it kept none."""

    # A function that can have no effects leaves these as they are.
    fingerprint = 0  # of the weights
    numbers_hash = 0
    sketch = b""
    state: Mapping[int, Any] = MappingProxyType({})
    origin: Any = None  # for the caller's use

    def __init__(self, function: Callable[..., Any], wanted: Positions, graph: Any) -> None:
        self.function = function
        self.wanted = wanted
        self.graph = graph
        self.ticket = next(_tickets)

    def to_bytes(self, size: int | None = None) -> bytes:
        """State that does not fit is left out. If it matters to a rerun, the sketch will show that."""
        state = dict(self.state)
        pickled = pickle.dumps(state) if state else b""
        while state and size is not None and SKETCH_START + len(self.sketch) + len(pickled) > size:
            state.popitem()
            pickled = pickle.dumps(state) if state else b""
        packed = _HEADER.pack(self.ticket, self.fingerprint, self.numbers_hash, len(pickled), 1) + self.sketch
        return packed.ljust((size or 0) - len(pickled), b"\0") + pickled

    def to_array(self, size: int | None = None) -> np.ndarray:
        """A receipt whose memory keeps this pass alive, so the graph lasts for as long as the caller may need it."""
        packed = self.to_bytes(size)
        block = _Owner(len(packed) + 64)
        block.forward_pass = _held[self.ticket] = self
        whole = np.frombuffer(block, np.uint8)
        start = -whole.ctypes.data % 64  # JAX would copy anything less aligned
        block[start : start + len(packed)] = packed
        return whole[start : start + len(packed)]


class _Owner(bytearray):
    forward_pass: ForwardPass


def row_receipts(forward_pass: ForwardPass, sketches: np.ndarray, size: int) -> np.ndarray:
    """A receipt for each row of a batch that kept no graph and advanced no state."""
    header = _HEADER.pack(0, forward_pass.fingerprint, forward_pass.numbers_hash, 0, 1)
    receipts = np.zeros((*sketches.shape[:-1], size), np.uint8)
    receipts[..., :SKETCH_START] = np.frombuffer(header, np.uint8)
    receipts[..., SKETCH_START : SKETCH_START + 4 * sketches.shape[-1]] = np.ascontiguousarray(sketches).view(np.uint8)
    return receipts


class Receipt:
    """Of a batch of receipts, this reads the first that is filled in."""

    __slots__ = ("_packed", "_state_bytes", "fingerprint", "is_filled", "numbers_hash", "ticket")

    def __init__(self, array: Any) -> None:
        values = to_numpy(array, device=CPU)
        if values.ndim > 1:
            rows = values.reshape(-1, values.shape[-1])
            values = rows[rows[:, FLAG_START:SKETCH_START].any(axis=1).argmax()]
        self._packed = values.tobytes()
        header = _HEADER.unpack_from(self._packed)
        self.ticket, self.fingerprint, self.numbers_hash, self._state_bytes, self.is_filled = header

    def state(self) -> State:
        return pickle.loads(self._packed[-self._state_bytes :]) if self._state_bytes else {}

    def held_pass(self) -> ForwardPass | None:
        return _held.get(self.ticket)


class KeptGraphs:
    """The forward passes of one call whose receipts are inside XLA, which does not say when it drops one."""

    def __init__(self) -> None:
        self._passes: dict[int, ForwardPass] = {}
        self._last_dropped = 0
        self._misses = 0

    def __len__(self) -> int:
        return len(self._passes)

    def keep(self, forward_pass: ForwardPass, graph_bytes: int) -> None:
        passes = self._passes
        passes[forward_pass.ticket] = forward_pass
        if len(passes) > min(ALWAYS_KEPT, MAX_KEPT_GRAPHS):
            affordable = max(ALWAYS_KEPT, MAX_KEPT_BYTES // (graph_bytes + _BOOKKEEPING_BYTES))
            # Each graph that was missed makes room for one more, so a long `scan` runs its steps once the next time.
            if len(passes) > min(affordable, MAX_KEPT_GRAPHS and MAX_KEPT_GRAPHS + self._misses):
                self._last_dropped = next(iter(passes))
                passes.pop(self._last_dropped, None)

    def take(self, ticket: int) -> ForwardPass | None:
        forward_pass = self._passes.pop(ticket, None)
        if forward_pass is None and 0 < ticket <= self._last_dropped:
            self._misses += 1
        return forward_pass
