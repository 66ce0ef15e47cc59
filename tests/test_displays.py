"""What holds for every display, and what reports and conformance results show."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import interop
from tests.displays import DISPLAYS, drawings, text_of
from tests.isolation import run_isolated

KEPT_BY_SANITISERS = {"div", "span", "strong", "table", "tr", "th", "td", "img"}


@pytest.mark.parametrize("name", DISPLAYS)
def test_a_display_is_small_static_and_harmless(name):
    displayed = DISPLAYS[name]()
    page, text = displayed._repr_html_(), repr(displayed)
    assert max(len(page.encode()), len(text.encode())) < 200_000
    assert page.isprintable() and text.replace("\n", "").isprintable()
    assert set(re.findall(r"<(\w+)", page)) <= KEPT_BY_SANITISERS
    assert all(source.startswith("data:") for source in re.findall(r' src="([^"]*)', page))
    for svg in drawings(page):
        tags = {node.tag.partition("}")[2] for node in ElementTree.fromstring(svg).iter()}
        assert tags <= {"svg", "g", "rect", "path", "text", "image"}


def test_a_report_has_totals_a_bar_and_the_urgent_rows_first():
    report = DISPLAYS["small report"]()
    shown = text_of(report)
    assert shown.startswith("To jax 4 arrays 1 refused 1 copied 65.5 kB shared 32.8 kB copied")
    assert re.findall(r"width:([\d.]+)%;min", report._repr_html_()) == ["66.67", "33.33"]
    assert shown.index("['steps']") < shown.index("['half']") < shown.index("['embed']")
    assert f"{report[2].cause} → {report[2].cure}" in shown
    assert "tied to ['embed']" in shown
    assert "zero copy" in text_of(interop.explain(np.ones(0), to="numpy"))


def test_a_long_report_accounts_for_the_rows_that_it_leaves_out():
    report = DISPLAYS["10,000 leaves"]()
    for shown in (text_of(report), " ".join(repr(report).split())):
        assert "and 9,960 more, in .rows 5,000 shared 4,960 copied: JAX shares only compact" in shown


def test_a_result_has_its_failures_first():
    shown = text_of(DISPLAYS["result"]())
    assert "1 passed 1 failed 1 not supported" in shown
    assert shown.index("own address check_producer(make)") < shown.index("2 of 9 inputs skipped")


def test_nothing_of_the_displays_is_imported_until_one_is_shown():
    assert "display" not in run_isolated("import sys, interop; print(*sys.modules)")
