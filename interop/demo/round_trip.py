"""Sends a model's weights through every installed framework and back, and reports on each hop."""

import collections
import contextlib
import importlib
import importlib.util
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table

import interop
from tensor.formatting import format_bytes, printable

State = dict[str, Any]
_TITLES = {"torch": "torch", "numpy": "NumPy", "tensor": "Tensor", "jax": "JAX"}
_FROM_DLPACK_MODULES = {"torch": "torch", "numpy": "numpy", "jax": "jax.dlpack"}
_TIMING_SECONDS = 0.05  # a quicker call is repeated for this long, and its best time counts


class Hop(NamedTuple):
    title: str
    report: interop.Report
    seconds: float
    peer_seconds: float | None
    peer_refusals: int


def show(console: Console, state: State) -> bool:
    """Makes the trip and prints it. Returns whether every tensor came back unchanged."""
    stops = [name for name in _TITLES if importlib.util.find_spec(name)]
    legs = list(itertools.pairwise([*stops, stops[0]]))
    hops, current = [], state
    # With x64 on, JAX keeps 64-bit tensors as they are.
    with importlib.import_module("jax").enable_x64(True) if "jax" in stops else contextlib.nullcontext():
        for source, target in track(
            legs, "Converting", console=console, transient=True, disable=not console.is_terminal
        ):
            hop, current = _make_hop(current, source, target)
            hops.append(hop)
    changed = [name for name in state if not _is_same(state[name], current[name])]

    console.print(_table(hops, len(state)))
    for hop in hops:
        for remark in _remarks(hop):
            console.print(printable(f"{hop.title}: {remark}"), soft_wrap=True)
    for missing in _TITLES.keys() - stops:
        console.print(f"{_TITLES[missing]} is not installed, and was left out; its extra is tensorferry[{missing}].")
    if changed:
        console.print(printable(f"These tensors came back changed: {', '.join(changed)}"), style="red")
    else:
        console.print(f"All {len(state)} tensors came back with their dtype and bits.", style="green")
    return not changed


def _make_hop(state: State, source: str, target: str) -> tuple[Hop, State]:
    convert = getattr(interop, f"to_{target}")
    report = interop.explain(state, to=target)
    seconds, converted = _best_time(lambda: convert(state))
    peer_seconds, refusals = None, 0
    if target in _FROM_DLPACK_MODULES:
        from_dlpack = importlib.import_module(_FROM_DLPACK_MODULES[target]).from_dlpack
        accepted = [array for array in state.values() if _accepts(from_dlpack, array)]
        refusals = len(state) - len(accepted)
        wait = importlib.import_module("jax").block_until_ready if target == "jax" and not report.zero_copy else list
        peer_seconds, _ = _best_time(lambda: wait([from_dlpack(array) for array in accepted]))
    return Hop(f"{_TITLES[source]} → {_TITLES[target]}", report, seconds, peer_seconds, refusals), converted


def _accepts(from_dlpack: Callable[[Any], Any], array: Any) -> bool:
    try:
        from_dlpack(array)
    except (BufferError, RuntimeError):
        return False
    return True


def _best_time(work: Callable[[], Any]) -> tuple[float, Any]:
    timings: list[float] = []
    while len(timings) < 2 or sum(timings) < _TIMING_SECONDS:  # the first call pays for reading the file
        result = None  # freed outside the timing
        start = time.perf_counter()
        result = work()
        timings.append(time.perf_counter() - start)
    return min(timings), result


def _is_same(before: Any, after: Any) -> bool:
    if (type(before), before.dtype, before.shape) != (type(after), after.dtype, after.shape):
        return False
    first, second = (np.ascontiguousarray(interop.to_numpy(array)).reshape(-1) for array in (before, after))
    return np.array_equal(first.view(np.uint8), second.view(np.uint8))


def _table(hops: list[Hop], tensor_count: int) -> Table:
    numbers = [Column(name, justify="right") for name in ("shared", "copied", "time", "from_dlpack")]
    table = Table("hop", *numbers, title=f"A round trip of {tensor_count} tensors")
    for hop in hops:
        sizes = format_bytes(hop.report.bytes_shared), format_bytes(hop.report.bytes_copied)
        times = ["-" if seconds is None else f"{seconds * 1e3:,.3f} ms" for seconds in (hop.seconds, hop.peer_seconds)]
        table.add_row(hop.title, *sizes, *times)
    return table


def _remarks(hop: Hop) -> list[str]:
    copies = collections.defaultdict(list)
    for row in hop.report:
        if row.status == "copied" and row.tied_to is None:
            copies[row.cause].append(row)
    remarks = []
    for cause, rows in copies.items():
        which = rows[0].path + (f" and {len(rows) - 1} more" if len(rows) > 1 else "")
        remarks.append(f"copied {format_bytes(sum(row.nbytes for row in rows))} of {which}, because {cause}.")
    if hop.peer_refusals:
        remarks.append(f"from_dlpack refuses {hop.peer_refusals} of the tensors; its time is for the others.")
    return remarks
