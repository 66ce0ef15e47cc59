"""What a check found: plain data, and its form as text."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from interop.testing.recipe import Recipe
from interop.testing.rules import Status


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
        lines = [f"requires:  {self.requirement}", f"found:     {_printable(self.detail)}"]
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
        counts = Counter(row.status for row in self.rows)
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        lines = [f"DLPack {self.role}: {tally}", ""]
        width = max(len(row.rule) for row in self.rows)
        for row in self.rows:
            status = "FAILED" if row.status == "failed" else row.status
            lines.append(f"  {row.rule:{width}}  {status:13}  {_note(row)}".rstrip())
        for row in self.failures:
            lines += ["", f"{row.rule} failed", *(f"  {line}" for line in row.explain().splitlines())]
        return "\n".join(lines)


def _note(row: Row, width: int = 72) -> str:
    if row.status == "passed":
        return f"{row.skipped} of {row.inputs} inputs skipped" if row.skipped else ""
    note = _printable(row.detail)
    return note if len(note) <= width else note[: width - 3] + "..."


def _printable(text: str) -> str:
    """A library's message with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
