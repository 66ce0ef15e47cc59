"""Bridges as parts of larger programs: copied, saved, bound as methods, and under torch's modes."""

import copy
import io
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import functional
from torch.testing import assert_close

import interop
import tensor as xp
from interop import jax_function, tensor_function, torch_function


def wave(x):
    return jnp.sin(x) * x


@jax_function
def doubled(x):
    return 2 * x


class Model(nn.Module):
    def __init__(self, power=2):
        super().__init__()
        self.power = power
        self.linear = nn.Linear(2, 2)
        self.wave, self.doubled = jax_function(wave), doubled
        self.for_jax = torch_function(self.linear)
        self.whole = torch_function(self.forward)

    @jax_function
    def raised(self, x):
        return x**self.power

    def forward(self, x):
        return self.raised(self.doubled(self.wave(self.linear(x))))

    def expected(self, x):
        return (2 * self.linear(x).sin() * self.linear(x)) ** self.power


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
def test_a_copy_of_a_module_has_bridges_to_its_own_weights(duplicate):
    model, x, array = Model(), torch.ones(2), jnp.ones(2)
    model(x)
    twin = duplicate(model)
    nn.init.constant_(twin.linear.weight, 0.5)
    for each in (model, twin):
        assert_close(each(x), each.expected(x))
        assert_close(interop.to_torch(each.whole(array)), each.expected(x))
        assert_close(interop.to_torch(each.for_jax(array)), each.linear(x))
        assert_close(interop.to_torch(each.for_jax.apply({}, array)), each.linear(x))
    assert twin.doubled is doubled


def test_a_bridge_can_be_pickled_by_itself():
    model = Model()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model.whole))(np.ones(2, "f")), model.whole(np.ones(2, "f"))
    )


def compiled(module):
    """torch 2.10 breaks the graph at a bridge that is an instance's attribute."""
    return torch.compile(module, fullgraph=torch.__version__ >= "2.13", backend="aot_eager")


@pytest.mark.parametrize("prepare", [lambda f: f, compiled])
def test_a_method_sees_its_own_instance(prepare):
    x = torch.ones(2, requires_grad=True)
    for model in (Model(2), Model(3)):
        assert_close(*[torch.autograd.grad(f(x).sum(), x) for f in (prepare(model), model.expected)])


@pytest.mark.parametrize(
    "bridged",
    [
        jax_function(lambda x, y: (jnp.sin(x) * y.sum(), x @ y)),
        tensor_function(lambda x, y: (xp.sin(x) * xp.sum(y), x @ y)),
    ],
    ids=["jax", "tensor"],
)
@pytest.mark.parametrize(
    "derivative",
    [
        lambda f, *point: functional.jacobian(f, point, vectorize=True),
        lambda f, *point: functional.jacobian(f, point, vectorize=True, strategy="forward-mode"),
        lambda f, *point: functional.hessian(lambda *xs: f(*xs)[0].square().sum(), point, vectorize=True),
        lambda f, x, y: torch.autograd.grad(f(x, y)[0], x, torch.eye(3), is_grads_batched=True),
        lambda f, x, y: torch.autograd.grad(
            functional.jacobian(f, (x, y), create_graph=True, vectorize=True)[0][0].sum(), y
        ),
    ],
    ids=["jacobian", "forward mode", "hessian", "is_grads_batched", "create_graph"],
)
def test_vectorized_derivatives(derivative, bridged):
    point = [torch.randn(3, requires_grad=True) for _ in range(2)]
    assert_close(derivative(bridged, *point), derivative(lambda x, y: (x.sin() * y.sum(), x @ y), *point))


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_torch_function_follows_autocast(outer):
    layer, x = nn.Linear(8, 8), torch.randn(4, 8, requires_grad=True)
    bridged = torch_function(layer)
    for is_enabled in (False, True, False):
        with torch.autocast("cpu", enabled=is_enabled):
            expected = layer(x)
            actual, pull_back = outer(lambda x: jax.vjp(bridged, x))(interop.to_jax(x))
        assert_close(interop.to_torch(actual), expected)
        assert_close(interop.to_torch(pull_back(actual)), torch.autograd.grad(expected, x, expected))


def test_a_jax_function_under_autocast_gets_bfloat16():
    model, x = Model(), torch.randn(4, 2)
    with torch.autocast("cpu"):
        results = [model(x), model.expected(x)]
    assert results[0].dtype == torch.bfloat16
    assert_close(*[torch.autograd.grad(y.sum(), model.linear.weight) for y in results], rtol=0.05, atol=0.01)


def test_vmap_under_autocast_gives_the_dtype_of_one_row():
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)
    with torch.autocast("cpu"):
        actual = jax.jit(jax.vmap(torch_function(layer)))(interop.to_jax(x))
        assert_close(interop.to_torch(actual), layer(x), rtol=0.02, atol=0.02)
