"""Side-by-side timing. Contenders take turns, so that a slow spell of the machine hits them all."""

import gc
import json
import os
import statistics
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

import tensor

RECORDS = Path(__file__).parents[1] / "build" / "benchmarks"
RECORD_VARIABLE = "BENCHMARK_RECORD"  # names the file to which this process adds its figures


def race(contenders, make_inputs, rounds=15):
    """Median seconds per call of each contender, as a list. Every turn gets fresh inputs from `make_inputs()`."""
    samples = [[] for _ in contenders]
    for _ in range(1 + rounds):
        for contender, seconds in zip(contenders, samples, strict=True):
            inputs = make_inputs()
            gc.disable()
            start = time.perf_counter()
            for item in inputs:
                contender(item)
            seconds.append((time.perf_counter() - start) / len(inputs))
            gc.enable()
            # Otherwise two regions of memory take turns, and one contender always gets the slower one.
            inputs = item = None
    return [statistics.median(seconds[1:]) for seconds in samples]  # the first round warms up


def peak_growth(work):
    """The bytes by which `work()` raises this process's resident peak, which counts every allocator. Needs Linux."""

    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024

    # The pool's idle blocks would hide what `work` takes. It frees them to make room for so large an array.
    tensor.empty(1 << 28, dtype=tensor.uint8)
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")
    before = peak()
    work()
    return peak() - before


def record(**figures):
    if path := os.environ.get(RECORD_VARIABLE):
        with open(path, "a") as file:
            print(json.dumps(figures), file=file)


def note(sentence):
    """Shows and records a figure that is no ratio of times."""
    print(sentence)
    record(note=sentence)


class Results:
    """A table of our time against a peer's, with the speed-up that each row is held to."""

    def __init__(self, title):
        self.table = Table("work", "against", "ours, µs", "peer, µs", "speed-up", "target", title=title)

    def add(self, work, against, ours, peer, at_least=None):
        record(work=work, against=against, ours=ours, peer=peer)
        verdict = "" if at_least is None else f"{at_least:.2f}x {'met' if peer / ours >= at_least else 'MISSED'}"
        self.table.add_row(work, against, f"{ours * 1e6:,.2f}", f"{peer * 1e6:,.2f}", f"{peer / ours:.2f}x", verdict)

    def show(self):
        Console(width=140, markup=False).print(self.table)
