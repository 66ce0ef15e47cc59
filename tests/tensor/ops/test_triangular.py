"""Triangular systems that are large enough to be solved by blocks. The catalogue has the small ones."""

import numpy as np
import pytest
import scipy.linalg
import torch

import autodiff
import interop
import tensor as xp


def definite(shape, dtype):
    values = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return values @ values.mH / shape[-1] + torch.eye(shape[-1])


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit_diagonal", [False, True])
def test_only_the_triangle_is_read(upper, unit_diagonal):
    matrix, right_side = definite((101, 101), torch.float64).numpy(), np.cos(np.arange(202.0)).reshape(101, 2)
    expected = scipy.linalg.solve_triangular(matrix, right_side, lower=not upper, unit_diagonal=unit_diagonal)
    unread = np.tri(101, k=unit_diagonal - 1, dtype=bool)
    matrix[unread if upper else unread.T] = np.nan
    solution = xp.linalg.solve_triangular(matrix, right_side, upper=upper, unit_diagonal=unit_diagonal)
    np.testing.assert_allclose(solution, expected, atol=1e-13)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_reaches_only_later_rows(value):
    for row, column in zip(*np.tril_indices(5), strict=True):
        system = np.ones((5, 5)) + np.eye(5)  # the first column is the right-hand side
        system[row, column] = value
        expected = scipy.linalg.solve_triangular(system[1:, 1:], system[1:, 0], lower=True, check_finite=False)
        np.testing.assert_allclose(xp.linalg.solve_triangular(system[1:, 1:], system[1:, 0], upper=False), expected)


@pytest.mark.parametrize("transform", [lambda function: function, autodiff.jit], ids=["eager", "jit"])
def test_a_zero_on_the_diagonal_is_singular(transform):
    solve = transform(lambda matrix: xp.linalg.solve_triangular(matrix, xp.ones(2), upper=False))
    with pytest.raises(xp.linalg.LinAlgError, match="Singular"):
        solve(xp.asarray([[1.0, 2.0], [3.0, 0.0]]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_two_derivatives_of_a_large_cholesky_are_torchs(dtype):
    matrices = definite((2, 261, 261), dtype)
    direction = matrices.flip(0)

    def loss(library):
        return lambda x: library.real(library.sin(library.linalg.cholesky(x + library.conj(x).mT) + 1).sum())

    leaf = matrices.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(torch)(leaf), leaf, create_graph=True)
    expected = gradient, *torch.autograd.grad(gradient, leaf, direction)
    torch.testing.assert_close(
        interop.to_torch(autodiff.jvp(autodiff.grad(loss(xp)), [matrices], [direction])), expected
    )
