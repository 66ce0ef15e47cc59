"""The result of `explain`."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

load_display: Any = None  # a slot: `interop/__init__.py` fills it with what imports the module that shows a Report
_URGENCY = {"refused": 0, "copied": 1, "shared": 2}


class Row(NamedTuple):
    """What becomes of one array.

    `nbytes` is the size of what is shared, or of the copy. `tied_to` is the path of an earlier leaf that is the same
    view of the same memory; such a row adds nothing to the totals. A shared array has a `cause` if torch will
    copy it by itself, as it does with read-only memory.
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
        return load_display().format_report(self)

    def _repr_html_(self) -> str:
        return load_display().report_html(self)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]
