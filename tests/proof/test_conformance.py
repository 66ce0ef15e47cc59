"""Tensor keeps every rule of the kit, and declines none."""

import re

import pytest

import tensor
from interop.testing import RULES, check_consumer, check_producer
from tests.isolation import ROOT


@pytest.fixture(scope="module")
def results():
    return {"producer": check_producer(tensor.from_dlpack), "consumer": check_consumer(tensor.from_dlpack)}


@pytest.mark.parametrize(("role", "rule"), [(role, rule) for role in RULES for rule in RULES[role]])
def test_tensor_passes(results, role, rule):
    row = results[role][rule]
    assert row.status == "passed", row.explain()


def test_the_manual_lists_every_rule():
    manual = (ROOT / "docs" / "conformance.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \|.*\| pass \| ([^|]*) \|$", manual, re.MULTILINE)
    assert listed == [(rule.name, rule.requirement) for role in RULES for rule in RULES[role].values()]
