"""Which arguments cross, which are refused, and what the errors say."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import sparse
from torch import nn

import autodiff
import interop
import tensor as xp
from interop import jax_function, tensor_function, torch_function
from interop.bridges.core import probe
from tensor.core.devices import as_device


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit])
def test_a_sparse_torch_constant(outer):
    f = torch_function(lambda x, matrix: torch.sparse.mm(matrix, x).sum())
    for scale in (1, 2):
        matrix = (scale * torch.eye(2)).to_sparse()
        assert outer(jax.grad(lambda x, matrix=matrix: f(x, matrix)))(jnp.ones((2, 1))).tolist() == [[scale]] * 2


def test_a_sparse_jax_constant():
    f, x = jax_function(lambda matrix, x: (matrix @ x).sum()), torch.ones(2, requires_grad=True)
    for scale in (1, 2):
        assert torch.autograd.grad(f(sparse.BCOO.fromdense(scale * jnp.eye(2)), x), x)[0].tolist() == [scale] * 2


def test_an_array_of_an_unknown_library_is_refused():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2, "f")

    with pytest.raises(
        TypeError, match=r"argument `weights\['w'\]` of <lambda> \(test_arguments.py:\d+\) is a Variable"
    ):
        jax_function(lambda x, weights: x * weights["w"])(torch.ones(2), {"w": Variable()})


@pytest.mark.parametrize(("library", "wrap"), [(torch, torch_function), (xp, tensor_function)])
def test_a_write_to_a_constant_of_the_functions_own_framework_is_refused(library, wrap):
    def remember(x, cache):
        cache[0] = x[0]
        return x

    with pytest.raises(TypeError, match="write would be lost"):
        wrap(remember)(jnp.ones(2), library.zeros(2, dtype=library.float32))


def test_apply_refuses_a_module_that_keeps_its_weight_elsewhere_too():
    class Listed(nn.Linear):
        def forward(self, x):
            return x * self.listed[0]

    module = Listed(1, 1)
    module.listed = [module.weight]
    with pytest.raises(RuntimeError, match="own 'weight' through another reference"):
        torch_function(module).apply({"weight": jnp.ones((1, 1))}, jnp.ones(1))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has dropped it")
def test_apply_of_a_scripted_module():
    f = torch_function(torch.jit.script(nn.Linear(2, 1)))
    assert jax.grad(lambda parameters: f.apply(parameters, jnp.ones(2))[0])(f.parameters())["bias"] == 1


def test_only_jaxs_int32_is_widened():
    f = torch_function(lambda labels: torch.tensor(labels.itemsize))
    assert [f(jnp.ones(1, "int32")), f(np.ones(1, "int32"))] == [8, 4]


def test_a_schedule_from_numpy_is_python_floats():
    f = jax_function(lambda x, t: x * t)
    assert [f(torch.ones(1), t).item() for t in np.linspace(0, 1, 5)] == [0, 0.25, 0.5, 0.75, 1]


def test_plain_buffers_come_along():
    f = jax_function(lambda x, y: x * y)
    assert [f(torch.ones(1), memoryview(np.full(size, 2, "f"))).tolist() for size in (1, 2)] == [[2], [2, 2]]


def test_the_argument_that_cannot_cross_is_named():
    f = jax_function(lambda x, batch: x * batch["labels"])
    for labels in (torch.ones(2, dtype=torch.float64), torch.full((2,), 2**40)):
        with pytest.raises(BufferError, match=r"argument `batch\['labels'\]`.*x64"):
            f(torch.ones(2), batch={"labels": labels})


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: jax_function(torch.sin)(torch.ones(2)), "torch_function"),
        (lambda: jax_function(nn.Linear(2, 2))(torch.ones(2)), "torch_function"),
        (lambda: jax_function(lambda x: x.relu())(torch.ones(2)), "torch_function"),
        (lambda: torch_function(jnp.sin)(jnp.ones(2)), "jax_function"),
        (lambda: jax.grad(torch_function(lambda x: jnp.sum(x)))(jnp.ones(2)), "jax_function"),
    ],
)
def test_swapped_wrappers(call, cure):
    with pytest.raises((TypeError, AttributeError)) as caught:
        call()
    assert f"wrap it with interop.{cure}" in " ".join(caught.value.__notes__)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("stop", [lambda b: 0, lambda b: jax.lax.stop_gradient(b)], ids=["unused", "stopped"])
def test_an_unused_parameter_of_a_jax_function_has_no_gradient(stop, create_graph):
    a, b = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    y, _ = jax_function(lambda a, b: (2 * a + stop(b), b * 3))(a, b)
    assert torch.autograd.grad(y, (a, b), allow_unused=True, create_graph=create_graph) == (2, None)


def test_an_unused_operand_of_an_eager_function_has_no_gradient():
    a, b = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    assert torch.autograd.grad(tensor_function(lambda a, b: 2 * a)(a, b), (a, b), allow_unused=True) == (2, None)
    sources = [xp.ones((), dtype=xp.float32) for _ in range(2)]
    with autodiff.GradientTape() as tape:
        tape.watch(sources)
        y = torch_function(lambda a, b: 2 * a)(*sources)
    assert tape.gradient(y, sources)[1] is None
    assert jax.jit(jax.grad(torch_function(lambda a, b: 2 * a), (0, 1)))(1.0, 1.0) == (2, 0)


@pytest.mark.parametrize(
    ("parameters", "kind", "message"),
    [
        ({"0.bias": jnp.ones(1)}, ValueError, r"'0.bias' of Sequential has shape \(2,\), not \(1,\)"),
        ({"0.weight": jnp.eye(2), "1.weight": jnp.eye(2)}, ValueError, "tied"),
        ({"0.bias": 1.0}, TypeError, "must be an array"),
        (jnp.ones(2), TypeError, "dict of parameters by name, not Tensor"),
    ],
)
def test_apply_checks_its_parameters(parameters, kind, message):
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight = module[0].weight
    with pytest.raises(kind, match=message):
        torch_function(module).apply(parameters, jnp.ones(2))


@pytest.mark.parametrize("use", [lambda x, w: x * (2 * w), lambda x, w: x * w[0]])
@pytest.mark.parametrize("derivative", [lambda f, x: f(x).sum().backward(), lambda f, x: torch.vmap(f)(x)])
def test_a_closure_weight_that_is_unfrozen_later(use, derivative):
    weight = nn.Parameter(torch.ones(1), requires_grad=False)
    f, x = tensor_function(lambda x: use(x, weight)), torch.ones(1, 1, requires_grad=True)
    derivative(f, x)
    weight.requires_grad_()
    with pytest.raises(RuntimeError, match=r"torch is differentiating|closure"):
        derivative(f, x)


def test_a_watched_tensor_on_a_later_branch_of_a_nested_function():
    w = xp.ones(1, dtype=xp.float32)
    f = torch_function(tensor_function(lambda x: x * w if xp.sum(x) > 5 else x * 1))
    f(w * 1)
    with autodiff.GradientTape() as tape, pytest.raises(RuntimeError, match="closure"):
        tape.watch(w)
        f(autodiff.stop_gradient(w) * 9)


def test_the_probe_runs_on_the_device_of_the_signature(monkeypatch):
    devices = []
    monkeypatch.setattr(
        probe, "to_tensor", lambda values, device: devices.append(str(device)) or interop.to_tensor(values)
    )
    monkeypatch.setattr("interop.bridges.jax.caller.as_device", lambda device: as_device("cuda:1"))
    jax.eval_shape(torch_function(torch.sin), jnp.ones(2))
    assert devices == ["cuda:1"]
