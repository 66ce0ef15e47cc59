"""The result of `explain`."""

from typing import Literal, NamedTuple

from interop.rows import Rows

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


class Report(Rows[Row]):
    """A row for each array of a conversion, in the nest's order. It can be indexed and iterated."""

    _display = "report"

    def __init__(self, target: str, rows: list[Row]) -> None:
        super().__init__(rows)
        self.target = target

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
