"""A Summary as text, and in a notebook."""

import math

from interop.display.cells import SHOWN_ROWS, left_out, message, name, shape
from interop.measures.summaries import Row, Summary
from tensor.core.formatting import aligned, counted, format_bytes
from tensor.display import markup
from tensor.display.distribution import faults, histogram, number, sparkline, value_range
from tensor.display.markup import GREEN, PURPLE, badge, code, muted, note

_HEADINGS = ("path", "dtype", "shape", "size", "device", "range", "mean", "std", "", "")


def _is_faulty(row: Row) -> bool:
    return bool(row.nans or row.infinities or row.problem)


def _shown(summary: Summary) -> tuple[list[Row], str]:
    """In the nest's order. Where there are too many, those with a NaN or an infinity are kept first."""
    ranked = sorted(range(len(summary)), key=lambda at: not _is_faulty(summary[at]))
    faulty = sum(_is_faulty(summary[at]) for at in ranked[SHOWN_ROWS:])
    rest = left_out(len(summary), f"{faulty:,} not finite" if faulty else "all finite")
    return [summary[at] for at in sorted(ranked[:SHOWN_ROWS])], rest


def _totals(summary: Summary) -> list[str]:
    elements = sum(math.prod(row.shape) for row in summary if row.tied_to is None)
    return [counted(len(summary), "array"), counted(elements, "element"), format_bytes(summary.nbytes)]


def _verdict(summary: Summary) -> str:
    unreadable = sum(bool(row.problem) for row in summary)
    not_finite = sum(bool(row.nans or row.infinities) for row in summary)
    parts = [f"{count:,} {kind}" for count, kind in ((not_finite, "not finite"), (unreadable, "unreadable")) if count]
    return ", ".join(parts) or "all finite"


def _cells(row: Row) -> list[str]:
    facts = [name(row.path), message(row.dtype), shape(row.shape), format_bytes(row.nbytes), message(row.device)]
    return [*facts, value_range(row.min, row.max), number(row.mean, 3), number(row.std, 3)]


def _remark(row: Row) -> str:
    return message(row.problem) if row.tied_to is None else f"tied to {name(row.tied_to)}"


def as_text(summary: Summary) -> str:
    rows, rest = _shown(summary)
    table = [list(_HEADINGS)] if rows else []
    for row in rows:
        counts = [f"{count:,} {kind}" for count, kind in ((row.nans, "NaN"), (row.infinities, "infinite")) if count]
        table.append([*_cells(row), sparkline(row.histogram), ", ".join(filter(None, [*counts, _remark(row)]))])
    heading = f"{', '.join(_totals(summary))}: {_verdict(summary)}"
    return "\n".join([heading, *aligned(table), f"  {rest}"]).rstrip()


def as_html(summary: Summary) -> str:
    rows, rest = _shown(summary)
    table = []
    for row in rows:
        remarks = markup.flow(*faults(row.nans, row.infinities), _remark(row) and muted(_remark(row)), gap=6)
        table.append([*map(code, _cells(row)), histogram(row.histogram, row.min, row.max, 4, 18, False), remarks])
    badges = [*map(code, _totals(summary)), badge(_verdict(summary), GREEN if summary.finite else PURPLE)]
    sections = [markup.table(_HEADINGS, table, numeric=["size", "mean", "std"])] if rows else []
    return markup.card("Summary", badges, *sections, rest and note(rest))
