"""Each display, beside what a user would do to see the same thing without it."""

import io
import statistics
import subprocess
import sys

import matplotlib.figure
import numpy as np
import torch
from rich.console import Console
from rich.table import Table

import interop
import tensor as xp
from benchmarks.timing import Results, race
from tests.displays import DISPLAYS, broadcast, normal

FIRST_CALL = """
import io, time, numpy, tensor
values = numpy.random.default_rng(0).random((100, 100))
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
FIRST_HEAT_MAPS = (
    "tensor.from_dlpack(values)._repr_html_()",
    "import matplotlib.figure as m; f = m.Figure(); f.add_subplot().imshow(values); f.savefig(io.BytesIO())",
)


def as_html(displayed):
    return displayed._repr_html_()


def imshow(tensor):
    """It is given a sample too, or it would run out of memory."""
    values = np.asarray(tensor)
    figure = matplotlib.figure.Figure(figsize=(4, 3))
    figure.add_subplot().imshow(values[:: len(values) // 160 or 1, :: values.shape[1] // 160 or 1])
    figure.savefig(io.BytesIO(), format="png")


def rich_table(report):
    table = Table(*report[0]._fields)
    for row in report.by_urgency()[:40]:
        table.add_row(*map(str, row))
    console = Console(file=io.StringIO(), record=True, width=200, markup=False)
    console.print(table)
    return console.export_html()


def first_call(statement):
    return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL.format(statement)]))


def main():
    results = Results("Display")

    def compare(work, against, displayed, ours, peer, rounds=5):
        results.add(work, against, *race([ours, peer], lambda: [displayed], rounds))

    matrices = {"10 x 10": xp.asarray(normal(10, 10)), "2000 x 3000": xp.asarray(normal(2000, 3000))}
    for name, matrix in (matrices | {"50,000 x 50,000 broadcast": broadcast(50_000, 50_000)}).items():
        compare(f"heat map, {name}", "matplotlib's imshow", matrix, as_html, imshow)
    for name, matrix in matrices.items():
        for twin in (interop.to_numpy(matrix), torch.from_dlpack(matrix)):
            library = type(twin).__module__
            compare(f"repr, {name}", f"{library}'s repr", matrix, repr, lambda _, twin=twin: repr(twin), rounds=51)
    for name in ("small report", "10,000 leaves"):
        compare(f"HTML, {name}", "40 rows in a rich table", DISPLAYS[name](), as_html, rich_table)
    turns = [[first_call(statement) for statement in FIRST_HEAT_MAPS] for _ in range(3)]
    results.add(
        "first heat map, with imports", "matplotlib's imshow", *map(statistics.median, zip(*turns, strict=True))
    )
    results.show()

    limits = Table("display", "HTML, ms", "HTML, kB", "text, ms", title="Held to 100 ms and 200 kB")
    for name, make in DISPLAYS.items():
        displayed = make()
        html_seconds, text_seconds = race([as_html, repr], lambda displayed=displayed: [displayed], rounds=5)
        size = len(as_html(displayed).encode())
        limits.add_row(name, f"{1e3 * html_seconds:.2f}", f"{size / 1e3:.1f}", f"{1e3 * text_seconds:.2f}")
    Console().print(limits)


if __name__ == "__main__":
    main()
