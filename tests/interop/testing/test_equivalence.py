import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings

import interop
import tensor as xp
from interop import jax_function, tensor_function, torch_function
from interop.testing import arrays, assert_close, assert_equivalent

X = np.array([-1.5, 0.25, 2.0], np.float32)
square = torch_function(lambda x: x * x)


def test_assert_close_has_the_report_as_its_message():
    assert_close({"w": torch.ones(2)}, {"w": jnp.ones(2) + 1e-6})
    a, b = {"w": torch.ones(2)}, {"w": jnp.array([1, 1.5])}
    with pytest.raises(AssertionError) as caught:
        assert_close(a, b)
    assert str(caught.value) == repr(interop.compare(a, b))
    assert_close(a, b, atol=0.5)


def test_lists_of_numbers():
    assert_close(torch.tensor([[1.0, 2.0]]), [[1, 2]])
    assert_close([1.0, 2.0], [torch.tensor(1.0), jnp.array(2.0)])
    for a in (torch.tensor([1.0, 2.0]), [1.0, 2.0]):
        with pytest.raises(AssertionError, match="1 different"):
            assert_close(a, [1.0, 2.5])


softplus = jax_function(jax.nn.softplus), torch_function(torch.nn.functional.softplus)


@settings(max_examples=10)
@given(arrays("torch", dtype="float32", shape=(3,)).filter(lambda x: x.isfinite().all()))
def test_a_property_of_two_functions(x):
    assert_equivalent(*softplus, x)


@pytest.mark.parametrize(
    ("order", "other", "message"),
    [
        (0, lambda x: x * x + 0.01, "The results differ"),
        (1, lambda x: x * jax.lax.stop_gradient(x), "order 1"),
        (2, lambda x: (2 * x - jax.lax.stop_gradient(x)) * jax.lax.stop_gradient(x), "order 2"),
    ],
)
def test_finds_the_first_order_that_differs(order, other, message):
    if order:
        assert_equivalent(square, jax_function(other), X, order=order - 1)
    with pytest.raises(AssertionError, match=message):
        assert_equivalent(square, jax_function(other), X, order=2)


def test_gradients_that_a_sum_would_hide():
    swapped = tensor_function(lambda x: (detached := xp.asarray(x.tolist(), dtype=x.dtype)) + xp.flip(x - detached))
    with pytest.raises(AssertionError, match="order 1"):
        assert_equivalent(torch_function(lambda x: x * 1), swapped, X)


def test_nests_in_other_orders_with_constants_and_writes():
    def in_place(p, index, scale, key):
        p["w"] *= scale
        return {"b": p["w"][index], "a": xp.sin(p["w"]), "count": index + 1}

    def pure(p, index, scale, key):
        return {"count": index + 1, "a": jnp.sin(p["w"] * scale), "b": p["w"][index] * scale}

    weights = {"w": torch.tensor(X, requires_grad=True), "unused": jnp.ones(2)}
    assert_equivalent(
        in_place, jax_function(pure), weights, np.array([2, 0], np.int32), 3.0, jax.random.key(0), order=2
    )
    assert weights["w"].tolist() == X.tolist()


def test_complex_functions_agree_whatever_their_conventions():
    z = X + 1j * X[::-1]
    assert_equivalent(torch_function(lambda z: z * z.abs()), jax_function(lambda z: z * jnp.abs(z)), z)


def test_a_tensor_function_that_is_written_in_numpy():
    class Filter:
        @tensor_function
        def smooth(self, x):
            return np.convolve(x, x), np.linalg.norm(x)

    in_jax = jax_function(lambda x: (jnp.convolve(x, x), jnp.linalg.norm(x)))
    assert_equivalent(Filter().smooth, in_jax, X, order=2)
    with pytest.raises(AssertionError, match="derivatives of order 1"):
        assert_equivalent(tensor_function(lambda x: interop.to_numpy(x) ** 2), square, X)


def test_a_module_and_its_translation():
    module = torch.nn.Linear(3, 2)
    bridged, translated = torch_function(module), interop.translate(module)
    assert_equivalent(bridged.apply, jax_function(translated.apply), translated.parameters(), X)


@pytest.mark.parametrize(
    ("f", "argument", "message"),
    [
        (torch.square, X, "wrap it in"),
        (lambda x: np.asarray(x) ** 2, X, "returned a ndarray"),
        (square, np.arange(3), "no argument is a float array"),
    ],
)
def test_what_would_check_nothing_is_refused(f, argument, message):
    with pytest.raises(TypeError, match=message):
        assert_equivalent(f, square, argument)


def test_a_function_without_float_results_has_only_values():
    f, g = torch_function(torch.argmax), jax_function(jnp.argmax)
    assert_equivalent(f, g, X, order=0)
    with pytest.raises(TypeError, match="no result is a float array"):
        assert_equivalent(f, g, X)
