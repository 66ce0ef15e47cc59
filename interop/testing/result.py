"""What a check found, as plain data that shows itself as text and in a notebook."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from interop.testing.recipe import Recipe
from interop.testing.rules import Fault, Status
from tensor.core.formatting import abridged, aligned
from tensor.display import markup
from tensor.display.markup import AMBER, GREEN, GREY, RED, badge, code

_COLOURS: dict[Status, markup.Colour] = {
    "passed": GREEN,
    "failed": RED,
    "expected failure": AMBER,
    "not supported": GREY,
}
_LINE_WIDTH, _CELL_WIDTH, _DETAIL_WIDTH = 72, 400, 2000


@dataclasses.dataclass(frozen=True)
class Row:
    """One rule's verdict.

    `detail` says what went wrong or why the rule did not apply, often in the library's own words. A failure has the
    smallest `example` found, and a line of Python, `reproduce`, that tries the rule on it. `inputs` counts the
    inputs that were tried, and `skipped` those of them that could not be built or were declined; `skips` has each of
    those with its reason. `fault` tells a wrong result from a wrong exception, a crash and a hang.
    """

    rule: str
    requirement: str
    status: Status
    detail: str = ""
    example: Recipe | None = None
    reproduce: str = ""
    inputs: int = 0
    skipped: int = 0
    fault: Fault | None = None
    skips: tuple[tuple[Recipe, str], ...] = ()

    def explain(self) -> str:
        """The requirement, what happened, and how to see it again."""
        lines = [f"requires:  {self.requirement}"]
        lines += [f"found:     {_finding(self, _DETAIL_WIDTH)}"] if self.status != "passed" else []
        lines += [f"reproduce: {self.reproduce}"] if self.reproduce else []
        return "\n".join(lines + [f"skipped:   {abridged(reason, _CELL_WIDTH)}" for reason in _reasons(self)])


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
        counts = Counter(row.status for row in self)
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        lines = [f"DLPack {self.role}: {tally}", ""]
        lines += aligned([(row.rule, row.status.replace("failed", "FAILED"), _note(row, _LINE_WIDTH)) for row in self])
        for row in self.failures:
            lines += ["", f"{row.rule} failed", *(f"  {line}" for line in row.explain().splitlines())]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        counts = Counter(row.status for row in self)
        verdict = badge("passed", GREEN) if self.passed else badge("failed", RED)
        shown = [status for status in _COLOURS if counts[status] or status != "expected failure"]
        bar = markup.bar([(_COLOURS[status], counts[status], f"{counts[status]} {status}") for status in shown])
        rows = sorted(self, key=lambda row: row.status != "failed")
        table = markup.table(["rule", "", "requirement and finding"], map(_cells, rows))
        return markup.card(f"DLPack {self.role}", [verdict], bar, table)


def _note(row: Row, width: int) -> str:
    if row.status != "passed":
        return _finding(row, width)
    if not row.skipped:
        return ""
    commonest = [f": {reason}" for reason, _ in Counter(reason for _, reason in row.skips).most_common(1)]
    return f"{row.skipped} of {row.inputs} inputs skipped{abridged(''.join(commonest), width)}"


def _finding(row: Row, width: int) -> str:
    return abridged(f"{row.fault}: {row.detail}" if row.fault else row.detail, width)


def _reasons(row: Row) -> list[str]:
    """Each reason for which inputs were skipped, with the first such input."""
    groups: dict[str, list[Recipe]] = {}
    for recipe, reason in row.skips:
        groups.setdefault(reason, []).append(recipe)
    return [f"{len(inputs)} like {inputs[0]!r}: {reason}" for reason, inputs in groups.items()]


def _with_code(requirement: str) -> markup.Markup:
    """A requirement, which has code between backticks."""
    return markup.joined(code(part) if place % 2 else part for place, part in enumerate(requirement.split("`")))


def _cells(row: Row) -> list[str]:
    findings = [markup.note(_note(row, _CELL_WIDTH))]
    if row.status in ("failed", "expected failure"):
        found = markup.element("strong", _note(row, _CELL_WIDTH))
        findings = [markup.block(found), markup.note(code(abridged(row.reproduce, _CELL_WIDTH)))]
    verdict = badge(row.status, _COLOURS[row.status])
    return [code(row.rule), verdict, markup.joined([_with_code(row.requirement), *findings])]
