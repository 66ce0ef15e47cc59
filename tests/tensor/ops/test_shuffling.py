"""NumPy's and Python's `shuffle` swap rows through views."""

import random

import numpy as np
import pytest

import autodiff
import tensor as xp

pytestmark = pytest.mark.filterwarnings("ignore:you are shuffling")
SHUFFLES = [np.random.RandomState(0).shuffle, np.random.default_rng(0).shuffle, random.Random(0).shuffle]


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_shuffling_rows_raises_and_loses_none(shuffle):
    rows = np.arange(80.0).reshape(40, 2)
    for x in (xp.asarray(rows, copy=True), xp.asarray(rows.T.copy()).T):
        held = list(x)[:15]  # the family prunes its views as they grow
        with pytest.raises(TypeError, match="shuffle would lose rows"):
            shuffle(x)
        assert x.tolist() == rows.tolist() and held[3].tolist() == [6, 7]
    for transform in (autodiff.grad, autodiff.jit, autodiff.vmap):
        with pytest.raises(TypeError, match="shuffle would lose rows"):
            transform(lambda x: shuffle(xp.stack([x, x + 1, x + 2])))(rows)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_vector_is_shuffled(shuffle):
    x = xp.arange(40)
    shuffle(x)
    assert x.tolist() != sorted(x.tolist()) == list(range(40))


def test_assignments_of_rows_are_numpys():
    def assign(x):
        best, worst = x[2], x[0]
        x[0] = best
        x[1], x[2] = x[2], x[1]
        first, last = x[1], x[0]
        x.__setitem__(3, first)
        return x.tolist(), worst.tolist(), last.tolist()

    assert assign(xp.eye(4)) == assign(np.eye(4))
