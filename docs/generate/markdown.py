"""Writes the manual's tables, and reads them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def ratio(value: float) -> str:
    """With two significant digits, since runs differ in the third."""
    if value < 0.1:
        return f"{value:.2g}"
    return f"{value:.2f}" if value < 0.995 else f"{value:.1f}" if value < 9.95 else f"{value:.0f}"


def rows_of(page: str) -> list[dict[str, str]]:
    """The rows of every table on a page of docs/, each as a mapping from heading to cell."""
    rows = []
    for block in re.findall(r"(?:^\|.*\n)+", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE):
        header, _, *lines = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in block.splitlines()
        )
        rows += [dict(zip(header, line, strict=True)) for line in lines]
    return rows
