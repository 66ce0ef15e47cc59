"""`python -m benchmarks.page` writes the figures of the last run into docs/speed.md.

There, each section's figures stand between `<!-- measured: NAME -->` and `<!-- end -->`. The prose is written by hand.
"""

import importlib.metadata
import json
import os
import platform
import re
import statistics
from pathlib import Path

from benchmarks.selection import NOTES, TABLES
from benchmarks.timing import RECORDS
from docs.generate.markdown import DOCS, ratio, table

_PART = re.compile(r"(<!-- measured: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MANY = 12  # rows, from which on a range says little without its median


def records_of(benchmark):
    return [json.loads(line) for line in (RECORDS / f"{benchmark}.jsonl").read_text().splitlines()]


def figure(line):
    """None for a line whose peer is optional, and was not installed."""
    rows = [row for row in records_of(line.benchmark) if "work" in row]
    ratios = [row["peer"] / row["ours"] for row in rows if re.search(line.pattern, f"{row['work']} / {row['against']}")]
    if not ratios:
        if line.is_optional:
            return None
        raise LookupError(f"no row of {line.benchmark} matches {line.pattern!r}; update benchmarks/selection.py")
    span = " to ".join(dict.fromkeys([ratio(min(ratios)), ratio(max(ratios))]))
    return span if len(ratios) < _MANY else f"{span}; the median of {len(ratios)} is {ratio(statistics.median(ratios))}"


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    names = {"numpy": "NumPy", "torch": "torch", "jax": "JAX"}
    versions = ", ".join(f"{name} {importlib.metadata.version(package)}" for package, name in names.items())
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), {platform.system()}, "
        f"Python {platform.python_version()}, {versions}."
    )


def section(name):
    if name == "machine":
        return machine()
    rows = [(line.work, line.against, found) for line in TABLES[name] if (found := figure(line))]
    notes = [f"- {row['note']}" for benchmark in NOTES.get(name, ()) for row in records_of(benchmark) if "note" in row]
    return "\n\n".join(filter(None, [table(("Work", "Against", "Times as fast"), rows), "\n".join(notes)]))


if __name__ == "__main__":
    page = DOCS / "speed.md"
    text = _PART.sub(lambda part: f"{part[1]}\n{section(part[2])}\n\n{part[3]}", page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
