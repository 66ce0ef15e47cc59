"""Derivatives at zeros, ties, singular matrices and arbitrary phases, which random inputs do not meet."""

import array_api_compat.torch as torch_namespace
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda xp, x: xp.cumulative_prod(x), [2.0, 0.0, 3.0, 0.0, 5.0]),
        (lambda xp, x: xp.sort(x), [2.0, 1.0, 2.0, 1.0]),
        (lambda xp, x: xp.sort(x, descending=True), [2.0, 1.0, 2.0, 1.0]),
        (lambda xp, x: xp.std(x), [3.0, 3.0]),
        (lambda xp, x: xp.linalg.vector_norm(x), [0.0, 0.0]),
        (lambda xp, x: xp.linalg.vector_norm(x, ord=3), [0.0, 0.0]),
        (lambda xp, x: xp.linalg.vector_norm(x, ord=0.5), [0.0, 4.0]),
        (lambda xp, x: xp.linalg.vector_norm(x, ord=np.inf), [-4.0, 4.0, 1.0]),
        (lambda xp, x: xp.linalg.pinv(x), [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]),
        (lambda xp, x: xp.linalg.pinv(x, rtol=1e-9), np.eye(3)),
        (lambda xp, x: xp.linalg.matrix_norm(x, ord="nuc"), np.eye(3)),
        (lambda xp, x: xp.linalg.cholesky(x), [[4.0, 1.0], [1.0, 3.0]]),
        (lambda xp, x: xp.linalg.eigvalsh(x), [[4.0, 1.0], [1.0, 3.0]]),
    ],
)
def test_the_gradient_is_torchs(function, values):
    leaf = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    result = function(torch_namespace, leaf)
    weights = torch.arange(1.0, 1 + result.numel(), dtype=torch.float64).reshape(result.shape)
    (gradient,) = autodiff.vjp(lambda x: function(xp, x), xp.asarray(values))[1](weights)
    torch.testing.assert_close(interop.to_torch(gradient), torch.autograd.grad(result, leaf, weights)[0])


@pytest.mark.parametrize("values", [np.zeros((3, 3)), np.ones((3, 3)), np.diag([1.0, 2.0, 0.0]), np.eye(3)])
def test_det_has_the_derivatives_of_its_polynomial_at_any_rank(values):
    def triple_product(x):
        return xp.vecdot(x[0], xp.linalg.cross(x[1], x[2]))

    for derivative in (autodiff.grad, autodiff.hessian):
        ours, expected = (interop.to_numpy(derivative(det)(values)) for det in (xp.linalg.det, triple_product))
        np.testing.assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize(
    "vectors_of",
    [
        lambda x: xp.linalg.eigh(x + xp.conj(x).mT).eigenvectors,
        lambda x: xp.linalg.eig(x).eigenvectors,
        lambda x: xp.linalg.svd(x).U,
        lambda x: xp.linalg.svd(x[:2], full_matrices=False).Vh,
    ],
)
def test_complex_vectors_have_a_derivative_in_their_phase_too(vectors_of):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, 3, 3))
    x, direction = real + 1j * imaginary
    tangent = autodiff.jvp(vectors_of, (x,), (direction,))[1]
    ahead, behind = (vectors_of(xp.asarray(x + step * direction)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(interop.to_numpy(tangent), interop.to_numpy((ahead - behind) / 2e-6), atol=1e-6)


@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
def test_the_gradient_of_a_unique_value_goes_to_its_first_occurrence(name):
    x = xp.asarray([2.0, 1.0] * 40)
    assert autodiff.grad(lambda x: xp.sum(getattr(xp, name)(x).values ** 2))(x).tolist() == [4, 2] + [0] * 78


def test_a_bound_that_has_a_gradient_is_not_taken_for_a_plain_number():
    with pytest.raises(TypeError, match="gradient"):
        autodiff.grad(lambda stop: xp.sum(xp.arange(stop)))(2.5)
    assert autodiff.grad(lambda stop: xp.sum(xp.linspace(1.0, stop, 5)))(3.0).item() == 2.5


@pytest.mark.parametrize("product", [xp.prod, lambda x: xp.cumulative_prod(x)[-1]])
def test_a_product_that_underflows_has_the_gradient_of_its_factors(product):
    gradient = autodiff.grad(product)(xp.asarray([1e-30, 1e-30, 2.0], dtype=xp.float32))
    assert gradient.tolist() == pytest.approx([2e-30, 2e-30, 0], rel=1e-6, abs=0)


def forward_jacobian(function):
    return lambda x: xp.stack([autodiff.jvp(function, (x,), (unit,))[1] for unit in np.eye(x.size)])


SECOND_DERIVATIVES = [
    lambda function, outer=outer, inner=inner: outer(inner(function))
    for outer in (autodiff.jacobian, forward_jacobian)
    for inner in (autodiff.grad, forward_jacobian)
]
CURVED_NORMS = {
    "2": xp.linalg.vector_norm,
    "3": lambda x: xp.linalg.vector_norm(x, ord=3),
    "1.5 with one zero": lambda x: xp.linalg.vector_norm(x + np.array([0.0, 1.0]), ord=1.5),
    "fro": lambda x: xp.linalg.matrix_norm(x[None]),
    "spectral": lambda x: xp.linalg.matrix_norm(x[None], ord=2),
    "std": xp.std,
    "hypot": lambda x: xp.hypot(x[0], x[1]),
    "complex abs": lambda x: abs(x[0] + 1j * x[1]),
}


@pytest.mark.parametrize("norm", CURVED_NORMS.values(), ids=CURVED_NORMS)
def test_a_curved_norm_at_zero_has_no_second_derivative_to_mislead(norm):
    assert not xp.any(xp.isnan(autodiff.grad(lambda x: xp.cos(norm(x)))(xp.zeros(2))))
    for second_derivative in SECOND_DERIVATIVES:
        assert xp.isnan(second_derivative(lambda x: xp.cos(norm(x)))(xp.zeros(2))[0, 0])


@pytest.mark.parametrize("order", [1, np.inf])
def test_a_piecewise_linear_norm_at_zero_has_no_curvature(order):
    for second_derivative in SECOND_DERIVATIVES:
        assert not xp.any(second_derivative(lambda x: xp.linalg.vector_norm(x, ord=order) ** 2)(xp.zeros(2)))


@pytest.mark.parametrize("function", [xp.linalg.vector_norm, xp.std, lambda x: xp.atan2(x[0], x[1])])
def test_a_norm_has_third_derivatives_away_from_zero(function):
    assert autodiff.gradcheck(function, xp.asarray([0.3, 0.8, -0.5]), order=3)
