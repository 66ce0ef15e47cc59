"""A function may keep and write to whatever it is given, at any call and in either pass."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import autodiff
import interop
import tensor as xp
from interop import jax_function, tensor_function, torch_function
from interop.bridges.torch import operands
from tensor.exchange.frameworks.torch import FRAMEWORK as TORCH
from tests.interop.bridges.graphs import counting_graphs
from tests.isolation import run_isolated

SIZES = [4, operands.COPY_ON_WRITE_BYTES // 4 - 1, operands.COPY_ON_WRITE_BYTES // 4]
MODES = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": jax.grad,
    "jit of grad": lambda f: jax.jit(jax.grad(f)),
    "jvp": lambda f: jax.jit(lambda x: jax.jvp(f, (x,), (x,))),
}


@pytest.fixture(params=["copy-on-write", "copied"])
def shared_or_copied(request, monkeypatch):
    assert TORCH.uses_internals
    if request.param == "copied":
        monkeypatch.setattr("tensor.exchange.frameworks.torch.private.can_be_copy_on_write", lambda view: False)


@pytest.mark.usefixtures("shared_or_copied")
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_an_input_that_is_kept_and_overwritten_from_the_second_call(mode, size):
    kept, options = [], {"misbehaves": False}

    def function(x):
        if options["misbehaves"]:
            kept.extend([x.detach()[1:], x.detach().numpy()])
            x.data.neg_()
        return x.sum()

    f = torch_function(function)
    run = mode(lambda x: f(x) + f(x * 2))
    run(jnp.zeros(size))
    options["misbehaves"] = True
    arguments = [jnp.full(size, value) for value in (1.0, 3.0)]
    jax.block_until_ready(list(map(run, arguments)))
    assert [float(array[-1]) for array in kept] == [-1, -1, -2, -2, -3, -3, -6, -6]
    assert [float(x[-1]) for x in arguments] == [1, 3]


@pytest.mark.usefixtures("kept_or_rerun", "shared_or_copied")
@pytest.mark.parametrize("size", SIZES)
def test_a_cotangent_that_is_kept_and_overwritten(size):
    kept = []

    def function(x):
        y = x * 1
        if y.requires_grad:
            y.register_hook(lambda gradient: kept.append(gradient.detach()) or gradient.neg_())
        return y

    f = torch_function(function)
    pull_back = jax.jit(lambda cotangent: jax.vjp(f, jnp.ones(size))[1](cotangent)[0])
    cotangents = [jnp.full(size, value) for value in (1.0, 2.0)]
    assert [float(pull_back(cotangent)[0]) for cotangent in cotangents] == [-1, -2]
    assert [[float(each[0]) for each in arrays] for arrays in (cotangents, kept)] == [[1, 2], [-1, -2]]


@pytest.mark.parametrize(("library", "wrap"), [(torch, torch_function), (xp, tensor_function)])
@pytest.mark.parametrize("convert", [interop.to_numpy, interop.to_jax])
def test_an_output_that_the_function_starts_to_keep(library, wrap, convert):
    kept = []
    f = wrap(lambda x: (y := library.sin(x) * 0 + 1, kept and kept.append(y))[0])
    x = convert(np.ones(SIZES[-1], np.float32))
    f(x)
    kept.append(None)
    result = f(x)
    kept[-1][...] = 0
    assert result.all()


def test_a_large_broadcast_may_be_written_to():
    assert torch_function(torch.Tensor.neg_)(np.broadcast_to(np.float32(1), SIZES[-1])).sum() == -SIZES[-1]


def test_the_tape_and_torch_never_lose_a_graph():
    f, graphs = counting_graphs()
    _, pull_back = autodiff.vjp(lambda x: sum(f(x) for _ in range(200)), xp.ones(2, dtype=xp.float32))
    assert [pull_back(xp.ones(2, dtype=xp.float32))[0].tolist() for _ in range(2)] == [[400, 400]] * 2
    assert graphs.runs() == 200

    draws = np.random.default_rng
    g, x = tensor_function(lambda x: x * draws().random()), torch.ones(1, requires_grad=True)
    y = sum(g(x) for _ in range(200))
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(y, x, retain_graph=True)[0], y.detach())


def test_a_long_scan_soon_keeps_all_its_graphs():
    f, graphs = counting_graphs()
    step = jax.jit(jax.grad(lambda x: jax.lax.scan(lambda x, _: (f(x) / 2, None), x, length=200)[0]))
    assert step(1.0) == 1
    before = graphs.runs()
    assert step(1.0) == 1
    assert (graphs.runs() - before, graphs.alive()) == (200, 0)


def test_torch_frees_the_residuals_with_its_own():
    f, x = jax_function(lambda x: jnp.tanh(x @ x).sum()), torch.ones(100, 100, requires_grad=True)
    f(x).backward()
    gc.collect()
    before = len(jax.live_arrays())
    loss = f(x).clone()
    assert len(jax.live_arrays()) > before
    loss.backward()
    assert len(jax.live_arrays()) == before


USES = {
    "eager": lambda f: f(jnp.ones(3)),
    "jit": lambda f: jax.jit(jax.grad(lambda x: f(x).sum()))(jnp.ones(3)),
    "no backward pass": lambda f: jax.jit(lambda x: jax.tree.leaves(jax.vjp(f, x)))(jnp.ones(3)),
    "apply": lambda f: jax.vmap(jax.grad(lambda p, x: f.apply(p, x).sum()), (None, 0))(f.parameters(), jnp.eye(3)),
    "eager rows": lambda f: jax.vmap(torch_function(lambda x: f.__wrapped__(x) * torch.rand(3)))(jnp.eye(3)),
    "tape": lambda f: autodiff.jit(autodiff.grad(lambda x: f(x).sum()))(xp.ones(3, dtype=xp.float32)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_dropped_bridge_frees_its_module(use):
    references = []
    for _ in range(4):
        module = nn.Linear(3, 3)
        jax.block_until_ready(use(torch_function(module)))
        references += [weakref.ref(module), weakref.ref(module.weight)]
    del module
    for _ in range(3):  # JAX lets go of a callback only after its executable has been collected
        gc.collect()
        jnp.ones(2).block_until_ready()
    assert [reference() for reference in references[:4]] == [None] * 4


def test_a_jax_method_does_not_keep_its_instance():
    class Layer(nn.Module):
        scale = 2

        @jax_function
        def forward(self, x):
            return x * self.scale

    layer = Layer()
    layer(torch.ones(1, requires_grad=True)).backward()
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_ctrl_c_leaves_the_lock_free_and_the_weights_in_place():
    program = """
        import random, signal, threading, numpy as np, torch, interop
        layer = torch.nn.Linear(2, 2)
        f, x, weight = interop.torch_function(layer), np.ones(2, "f"), layer.weight
        parameters = f.parameters(to="numpy")
        f(x), f.apply(parameters, x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(1500):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4))
                for _ in range(1000):
                    f(x), f.apply(parameters, x)
            except KeyboardInterrupt:
                assert layer.weight is weight and torch.is_grad_enabled()
        other = threading.Thread(target=f, args=(x,), daemon=True)
        other.start(), other.join(20)
        print(other.is_alive())
    """
    assert run_isolated(program) == "False"
