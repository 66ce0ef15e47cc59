"""How a derivative finds the forward pass that it belongs to.

A compiled program can hand only arrays from its forward half to its backward half, and may never run the latter. So a
forward pass leaves its graph in a bounded table and returns a receipt: a few bytes with the graph's ticket, and what it
takes to run the same pass again if the graph has been dropped.
"""

import itertools
import math
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from interop import to_numpy
from interop.bridges.signature import Positions
from tensor.devices import CPU

MAX_KEPT_GRAPHS = 64
MAX_KEPT_BYTES = 512 << 20
ALWAYS_KEPT = 2  # however large they are: a step that calls a large model twice still runs each pass once

_HEADER = struct.Struct("=qqd")
HEADER_BYTES = _HEADER.size


class Receipt(NamedTuple):
    ticket: int = 0
    weights_fingerprint: int = 0
    magnitude: float = math.nan  # of the outputs, to check a rerun against; NaN if unknown
    state: bytes = b""  # from before the pass

    def to_array(self) -> np.ndarray:
        header = _HEADER.pack(self.ticket, self.weights_fingerprint, self.magnitude)
        return np.frombuffer(header + self.state, np.uint8)

    @classmethod
    def from_array(cls, array: Any, state_bytes: int) -> "Receipt":
        """Of a batch of receipts, this is the first."""
        packed = (array if type(array) is np.ndarray else to_numpy(array, device=CPU)).tobytes()
        ticket, weights_fingerprint, magnitude = _HEADER.unpack_from(packed)
        return cls(ticket, weights_fingerprint, magnitude, packed[HEADER_BYTES : HEADER_BYTES + state_bytes])


class Graph(NamedTuple):
    """A recorded forward pass. `pull_back` may be called once."""

    program: object
    wanted: Positions
    pull_back: Callable[..., list[Any]]
    bytes: int


class KeptGraphs:
    """The newest graphs that still wait for their backward pass."""

    def __init__(self) -> None:
        self._graphs: dict[int, Graph] = {}
        self._bytes = 0
        self._tickets = itertools.count(1)
        self._lock = threading.RLock()

    def keep(self, graph: Graph) -> int:
        with self._lock:
            ticket = next(self._tickets)
            self._graphs[ticket] = graph
            self._bytes += graph.bytes
            while len(self._graphs) > (ALWAYS_KEPT if self._bytes > MAX_KEPT_BYTES else MAX_KEPT_GRAPHS):
                self.take(next(iter(self._graphs)))
        return ticket

    def take(self, ticket: int) -> Graph | None:
        with self._lock:
            graph = self._graphs.pop(ticket, None)
            if graph is not None:
                self._bytes -= graph.bytes
        return graph


kept_graphs = KeptGraphs()
