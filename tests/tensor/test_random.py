"""Keys and draws. The catalogue compares each draw with its definition, on every backend."""

import numpy as np
import pytest
from scipy import stats

import autodiff
import tensor as xp
from tensor import nn, random
from tensor.ops.philox import RANDOM_BITS

KEY = random.key(2024)
MANY = 200_000


def test_a_seed_gives_the_same_numbers_in_every_release():
    assert random.key(2**63 + 5).tolist() == [2**31, 5]
    assert random.key(-1).tolist() == random.key(np.uint64(2**64 - 1)).tolist() == [2**32 - 1] * 2
    assert random.split(random.key(0)).tolist() == [[149215387, 49592932], [2628306354, 1037445899]]
    assert random.integers(random.key(0), 1000, shape=4).tolist() == [475, 487, 555, 596]


def test_draws_are_the_same_under_jit():
    def draws(seed, high, p):
        keys = random.split(random.key(seed), 3)
        exact = [random.uniform(keys[0], 999, dtype) for dtype in (xp.bfloat16, xp.float32, xp.float64)]
        exact += [
            random.integers(keys[1], -3, high, 999),
            random.bernoulli(keys[2], p, 999),
            random.permutation(KEY, 99),
        ]
        exact += [nn.dropout(KEY, xp.ones(999, dtype=xp.float32), p) == 0, keys]
        return exact, [random.normal(KEY, 999, dtype) for dtype in (xp.float32, xp.float64)]

    compiled = autodiff.jit(draws)
    for arguments in [(7, 10, 0.3), (-(2**40), 2**62 + 1, 0.9)]:
        (exact, normals), (eager_exact, eager_normals) = compiled(*arguments), draws(*arguments)
        assert [(x.dtype, x.tolist()) for x in exact] == [(x.dtype, x.tolist()) for x in eager_exact]
        for found, expected in zip(normals, eager_normals, strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=20 * xp.finfo(found.dtype).eps, strict=True)


@pytest.mark.parametrize("keys", [0, 3, 100])
def test_a_stack_of_keys_gives_each_keys_bits(keys):
    stack = random.split(KEY, keys)
    assert RANDOM_BITS(stack, 9, xp.int32, 2).tolist() == [RANDOM_BITS(key, 9, xp.int32, 2).tolist() for key in stack]


@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
def test_distributions(dtype):
    normal, uniform = np.asarray(random.normal(KEY, MANY, dtype)), np.asarray(random.uniform(KEY, MANY, dtype, -1, 3))
    assert stats.kstest(normal, stats.norm.cdf).pvalue > 0.001
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > 0.001
    assert stats.binomtest(int((abs(normal) > 3.5).sum()), MANY, 2 * stats.norm.sf(3.5)).pvalue > 0.001
    # The two halves come from the same pairs of words, and the other draws from related keys.
    others = [random.normal(key, MANY // 2, dtype) for key in (*random.split(KEY), random.key(2025))]
    rows = np.stack([*np.split(normal, 2), uniform[: MANY // 2], *others])
    assert abs(np.corrcoef(np.concatenate([rows, rows**2]))[np.triu(np.eye(12, k=6) == 0, 1)]).max() < 0.015


def test_discrete_distributions():
    assert stats.chisquare(np.bincount(random.integers(KEY, -2, 5, MANY) + 2, minlength=7)).pvalue > 0.001
    assert stats.binomtest(random.bernoulli(KEY, 0.1, MANY).sum().item(), MANY, 0.1).pvalue > 0.001
    orders = [random.permutation(key, 3).tolist() for key in random.split(KEY, 600)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 3 << 62, "uint64"),
        (0, 2**64, "uint64"),
        (-(2**63), 2**63, "int64"),
        (5, 2**32 + 5, "int64"),
        (-128, 128, "int8"),
    ],
)
def test_integers_over_wide_ranges(low, high, dtype):
    values = random.integers(KEY, low, high, 3000, dtype).tolist()
    assert low <= min(values) < max(values) < high
    assert (
        stats.chisquare(np.bincount([(value - low) * 8 // (high - low) for value in values], minlength=8)).pvalue
        > 0.001
    )
    assert stats.chisquare(np.bincount([value % 3 for value in values])).pvalue > 0.001


@pytest.mark.parametrize("dtype", [xp.bfloat16, xp.float16, xp.float32])
def test_uniform_never_reaches_its_upper_bound(dtype):
    assert random.uniform(KEY, 5000, dtype).max().item() < 1
    assert random.uniform(KEY, 5000, dtype, 1, 1 + 2 * xp.finfo(dtype).eps).max().item() == 1 + xp.finfo(dtype).eps


def test_certain_events():
    assert random.bernoulli(KEY, [0.0, 1.0], (1000, 2)).sum(axis=0).tolist() == [0, 1000]
    assert random.uniform(KEY, low=2, high=2).item() == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(0, 3), TypeError, "must be one key"),
        (lambda: random.normal(random.split(KEY), 3), TypeError, "vmap"),
        (lambda: nn.dropout(xp.ones(2), KEY), TypeError, "must be one key"),
        (lambda: random.key(1.5), TypeError, "one integer"),
        (lambda: random.key(2**64), OverflowError, "64 bits"),
        (lambda: random.split(KEY, -1), ValueError, "negative"),
        (lambda: random.normal(KEY, 2**62), ValueError, "64 bits can count"),
        (lambda: random.normal(KEY, 3, xp.int32), TypeError, "real floats"),
        (lambda: random.uniform(KEY, 3, low=xp.zeros((2, 3))), ValueError, "do not broadcast"),
        (lambda: random.integers(KEY, 0.5, 3), TypeError, "must be integers"),
        (lambda: random.integers(KEY, 2, (3,)), TypeError, "write shape="),
        (lambda: random.permutation(KEY, 2.5), TypeError, "axis to shuffle"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("transform", [lambda function: function, autodiff.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("draw", "value", "message"),
    [
        (lambda p: random.bernoulli(KEY, p), float("nan"), "p is a probability"),
        (lambda rate: nn.dropout(KEY, xp.ones(2), rate), 1.5, "rate is a probability"),
        (lambda high: random.uniform(KEY, high=high), -1.0, "low <= high"),
        (lambda high: random.integers(KEY, 3, high), 3, "low < high"),
        (lambda high: random.integers(KEY, 0, high, dtype=xp.uint8), 257, "does not fit in uint8"),
    ],
)
def test_bad_values_are_refused(transform, draw, value, message):
    with pytest.raises(ValueError, match=message):
        transform(draw)(value)
