import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import ForwardAccumulator, GradientTape, custom_gradient, grad, gradcheck, jvp, vjp
from autodiff.tape.operations import Operation


def test_grad_takes_nests_of_any_arrays_and_auxiliary_results():
    def loss(parameters, scale, *, offset):
        return xp.sum(parameters["w"] * parameters["b"]) * scale + offset, "note"

    parameters = {"w": torch.tensor([1.0, 2.0]), "b": np.ones(2, "f"), "unused": 1.0, "name": "layer"}
    (gradients, by_scale), note = grad(loss, argnums=(0, 1), has_aux=True)(parameters, 2.0, offset=1)
    assert (gradients["w"].tolist(), gradients["b"].tolist(), gradients["unused"].item()) == ([2, 2], [2, 4], 0)
    assert (gradients["name"], by_scale.item(), note) == (None, 3, "note")


def test_an_argument_is_not_confused_with_other_uses_of_the_same_tensor():
    x = xp.asarray(3.0)
    assert grad(lambda a, b: a * b)(x, x).item() == 3
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(x).item() == 1
    assert jvp(lambda x: x * jvp(lambda y: x + y, (x,), (1.0,))[1], (x,), (1.0,))[1].item() == 1


def test_every_mix_of_modes_gives_the_third_derivative():
    def forward(function):
        return lambda x: jvp(function, (x,), (1.0,))[1]

    for modes in np.ndindex(2, 2, 2):
        function = lambda x: xp.max(xp.sin(x) * xp.asarray([1.0, 2.0]))  # noqa: E731
        for mode in modes:
            function = (grad, forward)[mode](function)
        assert function(0.5).item() == pytest.approx(-2 * np.cos(0.5))


def test_jacobian_and_hessian_equal_torchs():
    point = torch.tensor([[0.5, -1.0], [2.0, 0.25]], dtype=torch.float64)
    np.testing.assert_allclose(
        autodiff.jacobian(lambda x: xp.tanh(x @ x)[0])(point), torch.func.jacrev(lambda x: torch.tanh(x @ x)[0])(point)
    )
    np.testing.assert_allclose(
        autodiff.hessian(lambda x: xp.sum(xp.tanh(x @ x)))(point),
        torch.func.jacrev(torch.func.grad(lambda x: torch.tanh(x @ x).sum()))(point),
    )


def test_the_jacobian_of_a_complex_function_of_a_real_argument():
    assert autodiff.jacobian(lambda t: xp.exp(1j * t))(0.0).item() == 1j


def test_a_pullback_can_be_called_again():
    result, pull_back = vjp(lambda x, y: {"product": x * y}, 2.0, 3.0)
    assert result["product"].item() == 6
    assert [[part.item() for part in pull_back({"product": weight})] for weight in (1.0, 2.0)] == [[3, 2], [6, 4]]


def test_an_accumulator_around_a_tape_gives_hessian_vector_products():
    x = xp.asarray([1.0, 2.0])
    with ForwardAccumulator(x, xp.asarray([1.0, 0.0])) as accumulator:
        with GradientTape() as tape:
            tape.watch(x)
            y = xp.sum(x**3)
        gradient = tape.gradient(y, x)
    assert accumulator.jvp(gradient).tolist() == [6, 0]
    assert accumulator.jvp(xp.ones(2)) is None


def test_stop_gradient():
    assert grad(lambda x: x * autodiff.stop_gradient({"x": x})["x"])(3.0).item() == 3
    assert jvp(lambda x: x * autodiff.stop_gradient(x), (3.0,), (1.0,))[1].item() == 3


@custom_gradient
def softplus_and_product(x, y):
    exponential = xp.exp(x)

    def gradient(by_softplus, by_product):
        return by_softplus * (1 - 1 / (1 + exponential)) + by_product * y, by_product * x

    return (xp.log1p(exponential), x * y), gradient


def test_a_custom_gradient_serves_both_modes_and_higher_orders():
    assert gradcheck(softplus_and_product, np.array([0.5, -1.0]), 2.0, order=3)
    assert grad(lambda x: softplus_and_product(x, 1.0)[0])(1000.0).item() == 1


def test_a_custom_gradient_in_numpy_works_in_reverse_and_is_refused_forward():
    @custom_gradient
    def sine(x):
        return np.sin(np.asarray(x)), lambda gradient: np.from_dlpack(gradient) * np.cos(np.from_dlpack(x))

    assert grad(sine)(0.0).item() == 1
    with pytest.raises(TypeError, match="forward mode"):
        jvp(sine, (0.0,), (1.0,))


def test_a_custom_gradient_may_not_lose_a_watched_closure():
    def scale_by(weight):
        return custom_gradient(lambda x: (x * weight, lambda gradient: gradient * weight))(xp.asarray(2.0))

    for derivative in (grad(scale_by), grad(grad(scale_by))):
        with pytest.raises(TypeError, match="not a positional argument"):
            derivative(3.0)


def test_a_custom_gradient_of_the_wrong_shape_or_count_is_refused():
    with pytest.raises(ValueError, match=r"shape \(3,\) for an argument of shape \(2,\)"):
        grad(lambda x: xp.sum(custom_gradient(lambda x: (x, lambda gradient: xp.ones(3)))(x)))(np.ones(2))
    with pytest.raises(ValueError, match="2 values"):
        grad(custom_gradient(lambda x, y: (x * y, lambda gradient: gradient)))(1.0, 2.0)


def test_an_operation_with_its_own_derivatives_and_an_integer_output():
    def sine_and_sign(x):
        operation = Operation(
            vjp=lambda inputs, gradients, wanted: {0: gradients[0] * xp.cos(inputs[0])},
            jvp=lambda inputs, tangents: {0: tangents[0] * xp.cos(inputs[0])},
        )
        values = interop.to_numpy(x)
        return operation.record([x], [xp.asarray(np.sin(values)), xp.asarray(values > 0)])

    assert gradcheck(sine_and_sign, np.array([0.5, -1.0]), order=2)


def test_an_operation_keeps_its_positions_past_an_output_that_is_none():
    def doubled(x):
        operation = Operation(
            vjp=lambda inputs, gradients, wanted: {0: 2 * gradients[1]},
            jvp=lambda inputs, tangents: {1: 2 * tangents[0]},
        )
        absent, output = operation.record([x], [None, 2 * autodiff.stop_gradient(x)])
        assert absent is None
        return output

    assert gradcheck(doubled, np.array([0.5, -1.0]), order=2)


def test_gradcheck_finds_a_wrong_derivative_of_either_order():
    with pytest.raises(AssertionError, match="reverse-mode derivative is"):
        gradcheck(custom_gradient(lambda x: (x * x, lambda gradient: gradient * x)), 1.5)
    wrong_second = custom_gradient(lambda x: (x * x, lambda gradient: gradient * 2 * autodiff.stop_gradient(x)))
    assert gradcheck(wrong_second, 1.5)
    with pytest.raises(AssertionError, match="derivative of the reverse-mode derivative"):
        gradcheck(wrong_second, 1.5, order=2)


def test_errors_name_their_cause():
    with pytest.raises(TypeError, match=r"shape \(2,\)"):
        grad(lambda x: x)(np.ones(2))
    with pytest.raises(TypeError, match="int64"):
        grad(lambda x: x * 1.0)(3)
    with pytest.raises(TypeError, match="argnums"):
        grad(lambda x: x, argnums=1)(3.0)
    with pytest.raises(ValueError, match=r"tangent at \[0\] has shape \(3,\)"):
        jvp(xp.sin, (np.ones(2),), (np.ones(3),))


def test_a_state_dict_with_an_integer_buffer():
    state = torch.nn.BatchNorm1d(2).state_dict()
    state["num_batches_tracked"] += 3

    def loss(state):
        return xp.sum(state["weight"] ** 2) * state["num_batches_tracked"]

    tangents = dict.fromkeys(state, 1.0)
    for gradients in (
        autodiff.grad(loss)(state),
        autodiff.jit(autodiff.grad(loss))(state),
        autodiff.vjp(loss, state)[1](1.0)[0],
        autodiff.jacobian(loss)(state),
    ):
        assert list(gradients) == list(state)
        assert (gradients["weight"].tolist(), gradients["bias"].tolist()) == ([6, 6], [0, 0])
        assert gradients["num_batches_tracked"] is None
    assert autodiff.jvp(loss, (state,), (tangents,))[1].item() == 12
    assert autodiff.hessian(loss)(state)["weight"]["weight"].tolist() == [[6, 0], [0, 6]]
    assert autodiff.gradcheck(loss, state)
    for only_integers in ({"count": torch.tensor(3)}, {"weight": 1.0, "bias": 0}):
        with pytest.raises(TypeError, match="has dtype int64"):
            autodiff.grad(lambda _: xp.ones(()))(only_integers)
