"""What a check found, as plain data."""

import dataclasses
from collections.abc import Iterator

from interop.testing.recipe import Recipe
from interop.testing.rules import Status
from tensor.core.formatting import abridged

_DETAIL_WIDTH = 2000


@dataclasses.dataclass(frozen=True)
class Row:
    """One rule's verdict.

    `detail` says what went wrong or why the rule did not apply, often in the library's own words. A failure has the
    smallest `example` found, and a line of Python, `reproduce`, that tries the rule on it. `inputs` counts the
    inputs that were tried, and `skipped` those of them that could not be built or were declined.
    """

    rule: str
    requirement: str
    status: Status
    detail: str = ""
    example: Recipe | None = None
    reproduce: str = ""
    inputs: int = 0
    skipped: int = 0

    def explain(self) -> str:
        """The requirement, what happened, and how to see it again."""
        lines = [f"requires:  {self.requirement}", f"found:     {abridged(self.detail, _DETAIL_WIDTH)}"]
        return "\n".join([*lines, f"reproduce: {self.reproduce}"] if self.reproduce else lines)


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """A row for each rule of a `role`, "producer" or "consumer". `result["lifetime"]` is that rule's row."""

    role: str
    rows: tuple[Row, ...]

    @property
    def passed(self) -> bool:
        """Whether no rule failed."""
        return not self.failures

    @property
    def failures(self) -> tuple[Row, ...]:
        return tuple(row for row in self.rows if row.status == "failed")

    def __bool__(self) -> bool:
        return self.passed

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, rule: str) -> Row:
        return {row.rule: row for row in self.rows}[rule]

    def __repr__(self) -> str:
        from interop.testing.result_display import format_result

        return format_result(self)

    def _repr_html_(self) -> str:
        from interop.testing.result_display import result_html

        return result_html(self)
