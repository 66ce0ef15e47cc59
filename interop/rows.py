"""What the results of `explain`, `summary` and `compare` have in common."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

load_display: Any = None  # a slot: `interop/__init__.py` fills it with what imports a module of `interop.display`
Row = TypeVar("Row")


class Rows(Generic[Row]):
    """A row for each leaf, in the nest's order. It can be indexed and iterated."""

    _display: str  # the module that has its `as_text` and `as_html`

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows

    def __repr__(self) -> str:
        return load_display(self._display).as_text(self)

    def _repr_html_(self) -> str:
        return load_display(self._display).as_html(self)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]
