"""Bridges and translations with arrays on a GPU. Under `jit`, the function gets XLA's own buffers."""

import jax
import numpy as np
import pytest
import torch
from torch import nn

import autodiff
import interop
import tensor as xp
from interop.bridges.core.locks import this_thread
from tensor.exchange import transfers

pytestmark = pytest.mark.gpu
each_transform = pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
GRADIENT = [0, 2, 4, 6, 8, 10]


def assert_on_gpu(array, expected):
    assert str(xp.dlpack.describe(array).device) == "cuda:0"
    np.testing.assert_allclose(interop.to_numpy(array), interop.to_numpy(expected), rtol=1e-4, atol=1e-5)


@each_transform
def test_a_torch_function_under_grad(wrap, make, barriers):
    bridged = interop.torch_function(lambda x: (x * x).sum())
    assert_on_gpu(wrap(jax.grad(bridged))(make("jax")), np.array(GRADIENT))
    assert barriers == []


@each_transform
@pytest.mark.parametrize("libraries", [("torch", "jax"), ("jax",)], ids=["with torch", "with only jax"])
def test_a_tensor_function_under_grad(wrap, libraries, make, monkeypatch):
    monkeypatch.setattr(transfers, "_LIBRARIES", libraries)
    bridged = interop.tensor_function(lambda x: xp.sum(x * x))
    value, gradient = wrap(jax.value_and_grad(bridged))(make("jax"))
    assert value == 55
    assert_on_gpu(gradient, np.array(GRADIENT))


def test_results_of_any_layout_and_place_reach_xla(make):
    bridged = interop.torch_function(lambda x: (x.view(2, 3).T, x[:0], torch.arange(3).to("cpu", copy=True), x > 2))
    transposed, empty, from_host, mask = jax.jit(bridged)(make("jax"))
    assert (transposed.tolist(), empty.size) == ([[0, 3], [1, 4], [2, 5]], 0)
    assert (from_host.tolist(), mask.sum()) == ([0, 1, 2], 3)


def test_xla_waits_for_a_slow_function(gpu, make):
    def slow(x):
        result = torch.zeros_like(x)
        gpu.later(lambda: result.copy_(x + 1))
        return result

    jitted = jax.jit(lambda x: interop.torch_function(slow, result=lambda x: x)(x) * 2)
    for _ in range(2):
        assert jitted(make("jax")).tolist() == [2, 4, 6, 8, 10, 12]


def test_a_function_sees_a_weight_that_is_still_being_updated(gpu, make):
    weight = make("torch", 0)
    jitted = jax.jit(interop.torch_function(lambda x: x.detach() + weight, result=lambda x: x))
    for value in (1, 2, 3):
        gpu.later(lambda value=value: weight.fill_(value))
        assert jitted(make("jax", [0])).tolist() == [value]


def test_a_jitted_call_does_not_stop_the_host(gpu, make, stand_in):
    x, jitted = make("jax"), jax.jit(interop.torch_function(lambda x: x * 2))
    jitted(x).block_until_ready()
    with gpu.forbidding_host_waits():
        jitted(x).block_until_ready()


@each_transform
@pytest.mark.parametrize("order", [1, 2])
def test_a_backward_pass_stays_on_the_thread_that_holds_the_lock(wrap, order, make):
    inner, seen = interop.tensor_function(lambda x: x * x), set()

    class Watched(torch.autograd.Function):
        forward, setup_context = staticmethod(lambda x: x.clone()), staticmethod(lambda *_: None)

        @staticmethod
        def backward(_, gradient):
            seen.add((this_thread.holds_lock, torch.autograd.is_multithreading_enabled()))
            return gradient

    function = interop.torch_function(lambda x: inner(Watched.apply(x)))
    for _ in range(order):
        function = jax.grad(function)
    assert wrap(function)(make("jax", 3)) == {1: 6, 2: 2}[order]
    assert (seen, torch.autograd.is_multithreading_enabled()) == ({(True, False)}, True)


def test_a_recurrent_module_with_dropout(gpu, make):
    lstm, dropout = nn.LSTM(2, 3).to(gpu.torch_device), nn.Dropout()
    x = np.linspace(0, 1, 8).reshape(4, 2)
    step = jax.jit(jax.grad(interop.torch_function(lambda x: dropout(lstm(x)[0]).sum())))
    torch.manual_seed(1)
    gradient = step(make("jax", x)).block_until_ready()
    torch.manual_seed(1)
    dropout(lstm(leaf := make("torch", x).requires_grad_())[0]).sum().backward()
    assert_on_gpu(gradient, leaf.grad)


def test_a_function_is_probed_on_each_device_that_it_is_called_on(make, capsys):
    batched = jax.vmap(interop.tensor_function(lambda x: print(x.device) or x * 2))
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        batched(jax.numpy.ones((1, 2)))
    batched(make("jax", [[1, 1]]))
    assert capsys.readouterr().out.split() == ["cpu", "cpu", "cuda:0", "cuda:0"]  # a probe and a row on each


@pytest.mark.parametrize("transform", ["backward", "func.grad"])
def test_a_jax_function_under_torch(transform, make, barriers):
    bridged, x = interop.jax_function(lambda x: (x * x).sum()), make("torch").requires_grad_()
    gradient = torch.func.grad(bridged)(x) if transform == "func.grad" else torch.autograd.grad(bridged(x), x)[0]
    assert_on_gpu(gradient.detach(), np.array(GRADIENT))
    assert barriers == []


def test_a_weight_can_be_freed_after_a_bridged_call(make):
    weight = make("torch").requires_grad_()
    interop.jax_function(lambda x: (x * x).sum())(weight).backward()
    assert weight.untyped_storage().resize_(0).nbytes() == 0


def test_a_jax_function_returns_to_the_host_what_came_from_it():
    bridged = interop.jax_function(lambda x: (x * x).sum())
    value, gradient = autodiff.value_and_grad(bridged)(xp.arange(6, dtype="float32"))
    assert (str(value.device), str(gradient.device), gradient.tolist()) == ("cpu", "cpu", GRADIENT)


def test_a_jax_function_runs_at_each_replay_of_a_compiled_graph(make, hardware):
    bridged = interop.jax_function(lambda x: x * 2)
    compiled = torch.compile(lambda x: bridged(x + 1) + 1, mode="reduce-overhead")
    for value in range(4):
        assert compiled(make("torch", [value])).tolist() == [2 * value + 3]


def test_a_translation_under_jit_and_grad(gpu, make):
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(gpu.torch_device)
    model, x = interop.translate(module), np.arange(6).reshape(2, 3)
    gradients = jax.jit(jax.grad(lambda weights, x: model.apply(weights, x).sum()))(model.parameters(), make("jax", x))
    module(make("torch", x)).sum().backward()
    for name, weight in module.named_parameters():
        assert_on_gpu(gradients[name], weight.grad)


def test_a_translation_raises_for_a_bad_index(make):
    lookup = jax.jit(lambda x, i: interop.translate(lambda x, i: x[i])(x, i).argmax())
    assert lookup(make("jax"), make("jax", (1, 5), "int32")) == 1
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="out of range for size 6"):
        lookup(make("jax"), make("jax", (1, 6), "int32")).block_until_ready()
