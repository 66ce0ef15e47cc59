"""Sends weights through every installed framework and back, and reports on each hop."""

import collections
import contextlib
import dataclasses
import importlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table

import interop
from tensor.core import extras
from tensor.core.formatting import counted, format_bytes, printable

State = dict[str, Any]
_TITLES = {"torch": "torch", "numpy": "NumPy", "tensor": "Tensor", "jax": "JAX"}
_FROM_DLPACK_MODULES = {"torch": "torch", "numpy": "numpy", "jax": "jax.dlpack"}
_TIMING_SECONDS = 0.05  # a quicker call is repeated for this long, and its best time counts


@dataclasses.dataclass
class Hop:
    """One leg of the trip, with its totals over all that has been sent."""

    source: str
    target: str
    reports: list[interop.Report] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    peer_seconds: float = 0.0
    peer_refusals: int = 0

    @property
    def title(self) -> str:
        return f"{_TITLES[self.source]} → {_TITLES[self.target]}"

    def send(self, state: State) -> State:
        self.reports.append(interop.explain(state, to=self.target))
        if self.target in _FROM_DLPACK_MODULES:  # before ours, so that only one of the two copies exists at a time
            self._time_peer(state)
        convert = getattr(interop, f"to_{self.target}")
        seconds, converted = _best_time(lambda: convert(state))
        self.seconds += seconds
        return converted

    def _time_peer(self, state: State) -> None:
        from_dlpack = importlib.import_module(_FROM_DLPACK_MODULES[self.target]).from_dlpack
        accepted = [array for array in state.values() if _accepts(from_dlpack, array)]
        self.peer_refusals += len(state) - len(accepted)
        copies_later = self.target == "jax" and not self.reports[-1].zero_copy
        wait = importlib.import_module("jax").block_until_ready if copies_later else list
        if accepted:
            self.peer_seconds += _best_time(lambda: wait([from_dlpack(array) for array in accepted]))[0]

    def cells(self) -> list[str]:
        return [
            self.title,
            format_bytes(sum(report.bytes_shared for report in self.reports)),
            format_bytes(sum(report.bytes_copied for report in self.reports)),
            *(f"{seconds * 1e3:,.3f} ms" if seconds else "-" for seconds in (self.seconds, self.peer_seconds)),
        ]

    def remarks(self) -> Iterator[str]:
        copies = collections.defaultdict(list)
        for row in itertools.chain(*self.reports):
            if row.status == "copied" and row.tied_to is None:
                copies[row.cause].append(row)
        for cause, rows in copies.items():
            which = _first_of([row.path for row in rows])
            yield f"copied {format_bytes(sum(row.nbytes for row in rows))} of {which}, because {cause}."
        if self.peer_refusals:
            others = "; its time is for the others" if self.peer_seconds else ""
            yield f"from_dlpack refuses {counted(self.peer_refusals, 'tensor')}{others}."


class RoundTrip:
    """A trip that starts and ends in torch, or in NumPy where torch is not installed."""

    def __init__(self) -> None:
        self.missing = [name for name in ("torch", "jax") if not extras.is_installed(name)]
        stops = [name for name in _TITLES if name not in self.missing]
        self.hops = [Hop(source, target) for source, target in itertools.pairwise([*stops, stops[0]])]
        self.tensor_count = 0
        self.changed: list[str] = []

    def send(self, state: State) -> None:
        current = state
        # With x64 on, JAX keeps 64-bit tensors as they are.
        with contextlib.nullcontext() if "jax" in self.missing else importlib.import_module("jax").enable_x64(True):
            for hop in self.hops:
                current = hop.send(current)
        self.tensor_count += len(state)
        self.changed += [name for name in state if not _is_same(state[name], current[name])]

    def show(self, console: Console) -> bool:
        """Prints the totals. Returns whether every tensor came back unchanged."""
        numbers = [Column(name, justify="right") for name in ("shared", "copied", "time", "from_dlpack")]
        table = Table("hop", *numbers, title=f"A round trip of {counted(self.tensor_count, 'tensor')}")
        for hop in self.hops:
            table.add_row(*hop.cells())
        console.print(table)
        for hop in self.hops:
            for remark in hop.remarks():
                console.print(printable(f"{hop.title}: {remark}"))
        for name in self.missing:
            console.print(f"{_TITLES[name]} is not installed, and was left out; {extras.cure(name)}")
        if self.changed:
            console.print(printable(f"These tensors came back changed: {', '.join(self.changed)}"), style="red")
        else:
            console.print("Every tensor came back with its dtype and bits.", style="green")
        return not self.changed


def _first_of(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more"


def _accepts(from_dlpack: Callable[[Any], Any], array: Any) -> bool:
    try:
        from_dlpack(array)
    except (BufferError, RuntimeError):
        return False
    return True


def _best_time(work: Callable[[], Any]) -> tuple[float, Any]:
    best, runs, deadline = float("inf"), 0, time.perf_counter() + _TIMING_SECONDS
    while runs < 2 or time.perf_counter() < deadline:  # the first run pays for reading the file
        result = None  # freed outside the timing
        start = time.perf_counter()
        result = work()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return best, result


def _is_same(before: Any, after: Any) -> bool:
    if (type(before), before.dtype, before.shape) != (type(after), after.dtype, after.shape):
        return False
    first, second = (np.ascontiguousarray(interop.to_numpy(array)).reshape(-1) for array in (before, after))
    return np.array_equal(first.view(np.uint8), second.view(np.uint8))
