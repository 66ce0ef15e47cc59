"""A Report as text, and in a notebook."""

from collections import Counter

from interop.display.cells import SHOWN_ROWS, left_out, message, name, shape
from interop.report import Report, Row
from tensor.core.formatting import aligned, counted, format_bytes
from tensor.display import markup
from tensor.display.markup import AMBER, GREEN, RED, badge, code, muted, note

_SHOWN_CAUSES = 5  # of the rows that are left out
_COLOURS = {"shared": GREEN, "copied": AMBER, "refused": RED}


def _shortened(row: Row) -> tuple[str, str, str, str, str]:
    """The path, dtype, shape, cause and cure, each of a bounded length."""
    cause, cure = row.cause, row.cure
    if row.tied_to is not None:
        cause, cure = f"tied to {name(row.tied_to)}", ""
    return name(row.path), shape(row.dtype), shape(row.shape), message(cause), message(cure)


def _remainder(rows: list[Row]) -> list[str]:
    """What became of the rows past those that are shown, so that no common cause goes unseen."""
    if len(rows) <= SHOWN_ROWS:
        return []
    tally = Counter((row.status, row.cause) for row in rows[SHOWN_ROWS:])
    return [left_out(len(rows))] + [
        f"{count:,} {status}" + (f": {message(cause)}" if cause else "")
        for (status, cause), count in tally.most_common(_SHOWN_CAUSES)
    ]


def as_text(report: Report) -> str:
    rows = report.by_urgency()
    refused = sum(row.status == "refused" for row in rows)
    totals = f"{format_bytes(report.bytes_shared)} shared, {format_bytes(report.bytes_copied)} copied"
    lines = [f"To {report.target}: {totals}" + (f", {refused:,} refused" if refused else "")]
    table = []
    for row in rows[:SHOWN_ROWS]:
        path, dtype, extents, *why = _shortened(row)
        table.append((path, dtype, extents, format_bytes(row.nbytes), row.status, "; ".join(filter(None, why))))
    lines += aligned(table)
    return "\n".join(lines + [("    " if place else "  ") + line for place, line in enumerate(_remainder(rows))])


def as_html(report: Report) -> str:
    rows = report.by_urgency()
    counts = Counter(row.status for row in rows)
    badges = [code(counted(len(rows), "array"))]
    badges += [
        badge(f"{counts[status]:,} {status}", _COLOURS[status]) for status in ("refused", "copied") if counts[status]
    ]
    badges += [badge("zero copy", GREEN)] if rows and report.zero_copy else []
    sizes = {"shared": report.bytes_shared, "copied": report.bytes_copied}
    bar = markup.bar([(_COLOURS[status], size, f"{format_bytes(size)} {status}") for status, size in sizes.items()])

    table = []
    for row in rows[:SHOWN_ROWS]:
        path, dtype, extents, cause, cure = _shortened(row)
        why = markup.joined([cause, markup.block(muted(f"→ {cure}")) if cure else ""])
        status = badge(row.status, _COLOURS[row.status])
        table.append([code(path), code(dtype), code(extents), code(format_bytes(row.nbytes)), status, why])
    headings = ["path", "dtype", "shape", "size", "", "cause and cure" if any(cells[-1] for cells in table) else ""]
    sections = [bar, markup.table(headings, table, numeric=["size"])] if rows else []
    remainder = markup.joined(note(line) for line in _remainder(rows))
    return markup.card(f"To {report.target}", badges, *sections, remainder)
