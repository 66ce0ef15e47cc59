"""`np.convolve` and `np.correlate`, at the lengths and values that the table's cases do not reach."""

import array_api_compat.torch
import numpy as np
import pytest
import torch

import autodiff
from tensor.ops.sequences import CONVOLVE

LENGTHS = [(1, 1), (9, 2), (9, 7), (6, 6), (2, 9), (7, 8)]
MODES = ["valid", "same", "full"]
eager_and_compiled = pytest.mark.parametrize("run", [lambda function: function, autodiff.jit], ids=["eager", "jit"])


def draw(*shapes, dtype=float):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) + 1j * random.normal(size=shape) for shape in shapes]
    return [array if dtype is complex else array.real.copy() for array in arrays]


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
def test_complex_values_and_two_derivatives(function, mode, lengths):
    a, v = draw(*lengths, dtype=complex)
    np.testing.assert_allclose(autodiff.vjp(lambda a, v: function(a, v, mode), a, v)[0], function(a, v, mode))

    def energy(a, v):
        return np.sum(np.abs(function(a, v, mode)) ** 2)

    assert autodiff.gradcheck(energy, a, v)
    assert autodiff.gradcheck(autodiff.grad(energy), a, v)


@eager_and_compiled
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("lengths", [(9, 2), (7, 9)], ids=str)
def test_an_infinity_reaches_only_the_results_that_it_is_part_of(run, mode, lengths):
    a, v = draw((3, lengths[0]), lengths[1])
    a[0, 0], a[1, -1], v[-1] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = [np.convolve(row, v, mode) for row in a]
    np.testing.assert_allclose(run(autodiff.vmap(lambda a, v: np.convolve(a, v, mode), (0, None)))(a, v), expected)


@eager_and_compiled
@pytest.mark.parametrize("taps", [300, 3900])
def test_the_gradients_of_long_sequences(run, taps):
    signal, weights, seed = draw(4000, taps, 3999 + taps)
    gradients = run(lambda *pair: autodiff.vjp(np.convolve, *pair)[1](seed))(signal, weights)
    for gradient, other in zip(gradients, (weights, signal), strict=True):
        assert np.allclose(gradient, np.correlate(seed, other))


@pytest.mark.parametrize("mode", ["valid", "full"])
@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
def test_the_kernel_that_a_gpu_runs_is_numpys(mode, lengths):
    a, v = draw((2, 1, lengths[0]), (3, lengths[1]))
    result = CONVOLVE.kernel(array_api_compat.torch, torch.tensor(a), torch.tensor(v), mode=mode)
    np.testing.assert_allclose(result, [[np.convolve(row, weights, mode) for weights in v] for row in a[:, 0]])
