"""A sample of torch's op database. `make test-ops` runs all of it."""

import random

import pytest

from tests.interop.modules import op_database

pytest.importorskip("expecttest")  # torch's database imports it


@pytest.mark.parametrize("part", range(4))
def test_a_seeded_sample_of_the_op_database(part):
    names = random.Random(0).sample(sorted(op_database.entries()), 48)[part::4]
    outcomes = {name: op_database.check(name, count=2) for name in names}
    verdicts = [outcome.verdict for outcome in outcomes.values()]
    assert op_database.WRONG not in verdicts, outcomes
    assert verdicts.count(op_database.REFUSED) <= 1 and verdicts.count(op_database.RIGHT) >= 9, outcomes
