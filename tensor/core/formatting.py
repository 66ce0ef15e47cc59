"""Sizes and users' text as plain text."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def abridged(text: str, width: int) -> str:
    """The printable text, without its middle if it is longer than `width`."""
    text = printable(text if len(text) <= 2 * width else text[:width] + text[-width:])
    tail = (width - 3) // 3
    return text if len(text) <= width else f"{text[: width - 3 - tail]}...{text[len(text) - tail :]}"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """The rows as indented lines, with their cells in columns."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as `1 array` or `2,000 arrays`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_bytes(count: int) -> str:
    """A size in decimal units, such as `1.5 MB`."""
    size = float(count)
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{count} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
