"""What a check found, as text and in a notebook."""

from collections import Counter

from interop.testing.result import Result, Row
from interop.testing.rules import Status
from tensor.core.formatting import abridged, aligned
from tensor.display import markup
from tensor.display.markup import GREEN, GREY, RED, badge, code

_COLOURS: dict[Status, markup.Colour] = {"passed": GREEN, "failed": RED, "not supported": GREY}
_LINE_WIDTH, _CELL_WIDTH = 72, 400


def _note(row: Row, width: int) -> str:
    if row.status == "passed":
        return f"{row.skipped} of {row.inputs} inputs skipped" if row.skipped else ""
    return abridged(row.detail, width)


def format_result(result: Result) -> str:
    counts = Counter(row.status for row in result)
    tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    lines = [f"DLPack {result.role}: {tally}", ""]
    lines += aligned([(row.rule, row.status.replace("failed", "FAILED"), _note(row, _LINE_WIDTH)) for row in result])
    for row in result.failures:
        lines += ["", f"{row.rule} failed", *(f"  {line}" for line in row.explain().splitlines())]
    return "\n".join(lines)


def _with_code(requirement: str) -> markup.Markup:
    """A requirement, which has code between backticks."""
    return markup.joined(code(part) if place % 2 else part for place, part in enumerate(requirement.split("`")))


def _cells(row: Row) -> list[str]:
    findings = [markup.note(_note(row, _CELL_WIDTH))]
    if row.status == "failed":
        found = markup.element("strong", _note(row, _CELL_WIDTH))
        findings = [markup.block(found), markup.note(code(abridged(row.reproduce, _CELL_WIDTH)))]
    verdict = badge(row.status, _COLOURS[row.status])
    return [code(row.rule), verdict, markup.joined([_with_code(row.requirement), *findings])]


def result_html(result: Result) -> str:
    counts = Counter(row.status for row in result)
    verdict = badge("passed", GREEN) if result.passed else badge("failed", RED)
    bar = markup.bar([(colour, counts[status], f"{counts[status]} {status}") for status, colour in _COLOURS.items()])
    rows = sorted(result, key=lambda row: row.status != "failed")
    table = markup.table(["rule", "", "requirement and finding"], map(_cells, rows))
    return markup.card(f"DLPack {result.role}", [verdict], bar, table)
