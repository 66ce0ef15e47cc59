"""A Comparison as text, and in a notebook."""

import math
from collections import Counter
from collections.abc import Sequence

from interop.display.cells import SHOWN_ROWS, left_out, message, name, shape
from interop.measures.comparisons import Comparison, Row
from interop.measures.differences import ErrorMap
from tensor.core.formatting import aligned
from tensor.display import heat_map, markup
from tensor.display.distribution import number, position, told_apart
from tensor.display.markup import AMBER, GREEN, RED, badge, code, muted, note

_HEADINGS = ("path", "", "dtype", "shape", "absolute error", "relative error", "")


def _colour(status: str) -> markup.Colour:
    return GREEN if status in ("close", "equal") else RED if status == "different" else AMBER


def _tally(rows: Sequence[Row]) -> list[tuple[str, str]]:
    return [(status, f"{count:,} {status}") for status, count in Counter(row.status for row in rows).items()]


def _both(pair: Sequence[object]) -> str:
    """Once if they are alike."""
    return " vs ".join(dict.fromkeys(shape(each) for each in pair if each not in ("", None)))


def _error(error: float | None, at: Sequence[int] | None) -> str:
    return number(error, 3) + (f" at {position(at)}" if at else "")


def _cells(row: Row) -> list[str]:
    errors = _error(row.absolute_error, row.absolute_at), _error(row.relative_error, row.relative_at)
    return [_both(row.dtypes), _both(row.shapes), *errors]


def _is_close_for_being_tiny(row: Row) -> bool:
    """As a small gradient is, even with the wrong sign."""
    if row.status != "close" or row.values is None:
        return False
    reference = abs(row.values[1])
    return reference <= (row.atol or 0) and (row.absolute_error or 0) > (row.rtol or 0) * reference


def _remark(row: Row) -> str:
    remarks = [row.problem]
    if row.axes is not None:
        remarks.append("b is the transpose of a" + ("" if len(row.axes) == 2 else f" by axes {row.axes}"))
    if row.mismatches:
        limit = f"exceed rtol={row.rtol:g}, atol={row.atol:g}" if row.rtol or row.atol else "differ"
        remarks.append(f"{row.mismatches:,} of {math.prod(row.shapes[0] or ()):,} {limit}")
    is_tiny = _is_close_for_being_tiny(row)
    if is_tiny:
        remarks.append(f"close only by atol={row.atol:g}")
    if row.values is not None and (is_tiny or not row.close):
        first, second = told_apart(*row.values)
        remarks.append(f"a has {first} and b {second}" + (f" at {position(row.worst_at)}" if row.worst_at else ""))
    remarks += [f"{count:,} NaN in {side}" for count, side in zip(row.nans, "ab", strict=True) if count]
    return "; ".join(map(message, filter(None, remarks)))


def _rest(rows: list[Row]) -> str:
    return left_out(len(rows), ", ".join(text for _, text in _tally(rows[SHOWN_ROWS:])))


def _verdict(comparison: Comparison) -> str:
    return "Close" if comparison.close else "Not close"


def as_text(comparison: Comparison) -> str:
    rows = comparison.worst_first()
    table = [[name(row.path), row.status, *_cells(row), _remark(row)] for row in rows[:SHOWN_ROWS]]
    heading = f"{_verdict(comparison)}: {', '.join(text for _, text in _tally(rows)) or 'no leaves'}"
    lines = [heading, *aligned([_HEADINGS, *table] if table else []), f"  {_rest(rows)}"]
    return "\n".join(lines).rstrip()


def _map(row: Row, error_map: ErrorMap) -> markup.Markup:
    extents, errors = row.shapes[0] or (), error_map.errors
    height, width = (1, *[extents[axis] for axis in error_map.axes])[-2:]
    scale = heat_map.Scale(errors, is_about_zero=True)
    over = f", over axes {error_map.axes[0]} and {error_map.axes[1]}" if len(extents) > 2 else ""
    title = note("abs(a - b)" if "complex" in "".join(row.dtypes) else "a - b", " of ", code(name(row.path)), over)
    legend = markup.element("div", markup.flow(*scale.legend(False), gap=8), style="font-size:12px")
    image = heat_map.image(errors, scale, height, width, 240)
    return markup.element("div", title, image, legend, style="max-width:300px")  # a long path wraps


def as_html(comparison: Comparison) -> str:
    rows, maps = comparison.worst_first(), comparison._error_maps
    table = [
        [code(name(row.path)), badge(row.status, _colour(row.status)), *map(code, _cells(row)), muted(_remark(row))]
        for row in rows[:SHOWN_ROWS]
    ]
    panels = [_map(row, maps[row.path]) for row in rows if row.path in maps]
    return markup.card(
        _verdict(comparison),
        [badge(text, _colour(status)) for status, text in _tally(rows)],
        markup.element("div", *panels, style="display:flex;gap:16px;overflow-x:auto") if panels else "",
        markup.table(_HEADINGS, table) if table else "",
        (rest := _rest(rows)) and note(rest),
    )
