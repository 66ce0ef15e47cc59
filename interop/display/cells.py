"""Users' text at a bounded length, for the tables of every report."""

from tensor.core.formatting import abridged

SHOWN_ROWS = 40


def name(path: str) -> str:
    return abridged(path or "(the array)", 80)


def shape(extents: object) -> str:
    return abridged(str(extents), 48)


def message(text: str) -> str:
    return abridged(text, 200)


def left_out(count: int, about_them: str = "") -> str:
    """The line under a table of the first of `count` rows, if it needs one."""
    line = f"... and {count - SHOWN_ROWS:,} more, in .rows" + (f": {about_them}" if about_them else "")
    return line if count > SHOWN_ROWS else ""
