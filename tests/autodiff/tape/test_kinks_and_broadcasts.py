"""Gradients at kinks, ties and zeros, and through broadcasts and repeats, equal torch's."""

import numpy as np
import pytest
import torch

import autodiff
import tensor as xp

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape)


def complex_normal(*shape):
    return normal(*shape) + 1j * normal(*shape)


def same(function):
    return function, function


TIES = np.array([[1.0, 3.0, 3.0], [2.0, 2.0, 2.0]])
ZEROS = np.array([[0.0, 2.0, 3.0], [0.0, 0.0, 5.0], [1.0, 2.0, 4.0]])
MATMUL_SHAPES = [
    ((3,), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3,)),
    ((3,), (4, 3, 2)),
    ((4, 2, 3), (3,)),
    ((4, 2, 3), (3, 5)),
    ((2, 3), (4, 3, 5)),
    ((2, 1, 2, 3), (4, 3, 5)),
    ((2, 0), (0, 3)),
]
CASES = {
    "ties in max": (lambda x: xp.max(x, axis=1), lambda x: x.amax(1), TIES),
    "ties in min": (xp.min, torch.amin, -TIES),
    "ties in maximum": (xp.maximum, torch.maximum, TIES, TIES[1]),
    "zeros in prod": (lambda x: xp.prod(x, axis=1), lambda x: x.prod(1), ZEROS),
    "zeros in a whole prod": (xp.prod, torch.prod, ZEROS[::2].copy()),
    "zeros in pow": (*same(lambda x, y: x**y), np.array([0.0, 0.0, 0.0, 2.0]), np.array([0.0, 1.0, 2.0, 0.0])),
    "scalar powers of zero": (*same(lambda x: x**0 + x**1 + x**2 + 0 ** (x + 1)), ZEROS),
    "abs at zero": (*same(abs), ZEROS),
    "repeated indices": (*same(lambda x: x[[0, 0, 2, 0], 1:]), ZEROS),
    "repeated pairs of indices": (*same(lambda x: x[[0, 0, 2], [1, 1, -1]]), ZEROS),
    "a mask": (*same(lambda x: x[x > 1]), ZEROS),
    "broadcasts": (*same(lambda x, y: x * y / (y + 9)), normal(2, 1, 3), normal(4, 1)),
    "complex with real": (*same(lambda x, y: abs(x * y) + x / y + x**y), complex_normal(3), normal(2, 1)),
    "complex prod": (xp.prod, torch.prod, complex_normal(5)),
    **{
        f"matmul {left} {right}": (*same(lambda x, y: x @ y), complex_normal(*left), complex_normal(*right))
        for left, right in MATMUL_SHAPES
    },
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_gradient_equals_torchs(case):
    ours, theirs, *point = case
    leaves = [torch.tensor(values, requires_grad=True) for values in point]
    expected = theirs(*leaves)
    weights = torch.randn(expected.shape, dtype=expected.dtype, generator=torch.Generator().manual_seed(0))
    result, pull_back = autodiff.vjp(ours, *point)
    np.testing.assert_allclose(result, expected.detach())
    for found, wanted in zip(pull_back(weights), torch.autograd.grad(expected, leaves, weights), strict=True):
        np.testing.assert_allclose(found, wanted.resolve_conj(), strict=True)


@pytest.mark.parametrize("scale", [1e-24, 1e20])
def test_a_running_product_whose_gradient_times_its_value_is_out_of_range(scale):
    gradient = autodiff.grad(lambda x: xp.sum(xp.cumulative_prod(x)[0] * scale))(np.array([scale, 1], "float32"))
    np.testing.assert_allclose(gradient, [scale, 0], rtol=1e-6)


def test_a_remainder_by_an_infinite_or_vast_divisor():
    dividends, divisors = np.array([-1.0, 1.0, 1.0, -1e-30]), np.array([np.inf, np.inf, -np.inf, 1.0])
    assert autodiff.grad(lambda x: xp.sum(xp.remainder(dividends, x)))(divisors).tolist() == [1, 0, 1, 1]


def test_the_second_derivative_of_prod_at_zeros():
    assert autodiff.gradcheck(lambda x: xp.prod(x, axis=1), ZEROS, order=3)


def test_clip_passes_the_gradient_at_its_bounds():
    """As torch 2.13 does; 2.14 gives zero there."""
    assert autodiff.grad(lambda x: xp.sum(xp.clip(x, 1, 2)))(TIES).tolist() == [[1, 0, 0], [1, 1, 1]]
