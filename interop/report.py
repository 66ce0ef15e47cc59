"""The result of `explain`."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensor.formatting import format_bytes, printable

_SHOWN_ROWS = 40
_URGENCY = {"refused": 0, "copied": 1, "shared": 2}


class Row(NamedTuple):
    """What becomes of one array.

    `nbytes` is the size of what is shared, or of the copy. `tied_to` is the path of an earlier leaf that is the same
    view of the same memory; such a row adds nothing to the totals.
    """

    path: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    status: Literal["shared", "copied", "refused"]
    cause: str = ""
    cure: str = ""
    tied_to: str | None = None


class Report:
    """A row for each array of a conversion, in the nest's order. It can be indexed and iterated."""

    def __init__(self, target: str, rows: list[Row]) -> None:
        self.target = target
        self.rows = rows

    @property
    def zero_copy(self) -> bool:
        """Whether every array is shared."""
        return all(row.status == "shared" for row in self.rows)

    @property
    def bytes_shared(self) -> int:
        """The size of the shared arrays, with tied ones counted once."""
        return self._total("shared")

    @property
    def bytes_copied(self) -> int:
        """The size of the copies, with tied ones counted once."""
        return self._total("copied")

    def _total(self, status: str) -> int:
        return sum(row.nbytes for row in self.rows if row.status == status and row.tied_to is None)

    def by_urgency(self) -> list[Row]:
        """The rows with refusals first, then copies, and within each the largest first."""
        return sorted(self.rows, key=lambda row: (_URGENCY[row.status], -row.nbytes))

    def __repr__(self) -> str:
        refused = sum(row.status == "refused" for row in self.rows)
        totals = f"{format_bytes(self.bytes_shared)} shared, {format_bytes(self.bytes_copied)} copied"
        lines = [f"To {self.target}: {totals}" + (f", {refused} refused" if refused else "")]
        table = [_cells(row) for row in self.by_urgency()[:_SHOWN_ROWS]]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        if len(self.rows) > _SHOWN_ROWS:
            lines.append(f"  ... and {len(self.rows) - _SHOWN_ROWS} more, in .rows")
        return "\n".join(lines)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]


def _cells(row: Row) -> list[str]:
    note = "; ".join(filter(None, (row.cause, row.cure))) if row.tied_to is None else f"tied to {row.tied_to}"
    cells = (row.path or "(the array)", row.dtype, str(row.shape), format_bytes(row.nbytes), row.status, note)
    return [printable(cell) for cell in cells]
