"""`buffers`, `apply_stateful` and `load` of a bridged module."""

import copy
import random
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import interop
from interop import torch_function
from tests.isolation import run_isolated

X = np.random.default_rng(0).standard_normal((6, 3), np.float32)
KEY = jax.random.key(0)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def stateless(function):
    model = torch_function(Calling(function))
    return lambda key, x: model.apply_stateful({}, {}, key, x)[0]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_statistics_come_back_as_values(transform, kept_or_rerun):
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
    model, reference, before = torch_function(module), copy.deepcopy(module), copy.deepcopy(module.state_dict())

    def loss(parameters, buffers):
        result, buffers = model.apply_stateful(parameters, buffers, KEY, jnp.asarray(X))
        return (result**3).sum(), buffers

    buffers = model.buffers()
    for _ in range(2):
        gradients, buffers = transform(jax.grad(loss, has_aux=True))(model.parameters(), buffers)
        reference.zero_grad()
        (reference(torch.tensor(X)) ** 3).sum().backward()
    for name, weight in reference.named_parameters():
        np.testing.assert_allclose(gradients[name], weight.grad, atol=1e-5)
    for name, buffer in reference.named_buffers():
        np.testing.assert_allclose(buffers[name], buffer, atol=1e-6)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_buffers_as_the_carry_of_a_differentiated_scan():
    model = torch_function(nn.BatchNorm1d(3))

    def loss(parameters):
        def body(buffers, x):
            result, buffers = model.apply_stateful(parameters, buffers, KEY, x)
            return buffers, result.sum()

        buffers, sums = jax.lax.scan(body, model.buffers(), jnp.stack([X, X + 1]))
        return sums.sum(), buffers

    gradients, buffers = jax.jit(jax.grad(loss, has_aux=True))(model.parameters())
    assert gradients["bias"].tolist() == [12] * 3
    assert buffers["num_batches_tracked"] == 2


def test_a_buffer_that_is_assigned_anew():
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(3))

        def forward(self, x):
            self.mean = self.mean + x.mean(0)
            return x

    model = torch_function(module := Average())
    _, buffers = jax.jit(model.apply_stateful)({}, {"mean": jnp.ones(3)}, KEY, X)
    np.testing.assert_allclose(buffers["mean"], 1 + X.mean(0), rtol=1e-6)
    assert not module.mean.any()


@pytest.mark.parametrize(
    "function",
    [
        nn.functional.dropout,
        lambda x: x * torch.inference_mode()(nn.functional.dropout)(x.detach()).clone(),
        lambda x: x * torch.randn(x.shape),
        lambda x: x * torch.rand_like(x),
        lambda x: x * torch.randint(1, 9, x.shape),
        lambda x: x * torch.poisson(torch.full(x.shape, 9.0)),
        lambda x: torch.native_dropout(x, 0.5, True)[0],
    ],
)
def test_draws_follow_the_key(function, kept_or_rerun):
    f, ones, state = stateless(function), jnp.ones(64), torch.get_rng_state()
    first = jax.jit(f)(KEY, ones)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    assert (f(KEY, ones) == first).all()
    assert (f(jax.random.PRNGKey(0), ones) == first).all()
    assert (f(jax.random.key(1), ones) != first).any()
    assert (jax.jit(jax.grad(lambda x: f(KEY, x).sum()))(ones) == first).all()


def test_a_backward_pass_that_would_draw_another_mask_is_refused(kept_or_rerun):
    f = stateless(lambda x: checkpoint(nn.functional.dropout, x, use_reentrant=False))
    with pytest.raises(Exception, match="would not follow the key"):
        jax.jit(jax.grad(lambda x: f(KEY, x).sum()))(jnp.ones(64)).block_until_ready()


def test_vmap_gives_each_key_its_own_draws():
    f, keys, ones = stateless(nn.functional.dropout), jax.random.split(KEY, 3), jnp.ones((3, 64))
    assert (jax.jit(jax.vmap(f))(keys, ones) == jnp.stack([f(key, ones[0]) for key in keys])).all()
    assert (jax.vmap(f, (None, 0))(KEY, ones) == f(KEY, ones[0])).all()


def test_another_threads_draws_neither_disturb_it_nor_are_undone():
    drawn = []

    def noisy(x):
        x = nn.functional.dropout(x)
        if is_disturbed.is_set():
            thread = threading.Thread(target=lambda: drawn.append(torch.rand(()).item()))
            thread.start()
            thread.join()
        return nn.functional.dropout(x)

    is_disturbed = threading.Event()
    f = jax.jit(stateless(noisy))
    expected = f(KEY, jnp.ones(64)).block_until_ready()
    state = torch.get_rng_state()
    is_disturbed.set()
    assert (f(KEY, jnp.ones(64)) == expected).all()
    assert not torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_other_effects_are_refused(transform):
    generator, total = torch.Generator(), torch.zeros(())
    for function in (
        lambda x: x * np.random.rand(),
        lambda x: x * random.random(),
        lambda x: x * torch.rand((), generator=generator),
        lambda x: x * total.add_(1),
    ):
        with pytest.raises(NotImplementedError, match="cannot make it pure"):
            transform(stateless(function))(KEY, jnp.ones(2))
    assert total == 0


def test_an_effect_on_a_branch_that_the_probe_did_not_take_is_refused():
    f = jax.jit(stateless(lambda x: x * np.random.rand() if x.sum() > 100 else x))
    assert f(KEY, jnp.ones(2)).tolist() == [1, 1]
    with pytest.raises(Exception, match="cannot make it pure"):
        f(KEY, jnp.full(2, 100.0)).block_until_ready()


def test_ctrl_c_leaves_torchs_own_draws_alone():
    program = """
        import random, signal, numpy as np, torch, interop
        f, key, x = interop.torch_function(torch.nn.Identity()), np.ones(2, "uint32"), np.ones(2, "f")
        f.apply_stateful({}, {}, key, x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(1500):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4))
                for _ in range(1000):
                    f.apply_stateful({}, {}, key, x)
            except KeyboardInterrupt:
                pass
        print(torch._C._len_torch_dispatch_stack())
    """
    assert run_isolated(program) == "0"


def test_a_forgotten_key():
    with pytest.raises(TypeError, match="one random key"):
        torch_function(nn.Identity()).apply_stateful({}, {}, jnp.ones(2))


def tied_model():
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3))
    module[1].weight = module[0].weight
    return module, torch_function(module)


def test_load_writes_in_place_and_keeps_ties():
    module, model = tied_model()
    weight = module[0].weight
    parameters, buffers = jax.tree.map(lambda x: x + 1, (model.parameters(), model.buffers()))
    model.load(parameters, buffers)
    assert module[1].weight is module[0].weight is weight
    assert module[2].num_batches_tracked.dtype is torch.int64
    loaded = model.parameters(to="torch"), model.buffers(to="torch")
    torch.testing.assert_close(loaded, interop.to_torch((parameters, buffers)), check_dtype=False)


def test_load_of_the_modules_own_weights_in_other_places():
    module = nn.BatchNorm1d(1)
    torch_function(module).load({"weight": module.bias, "bias": module.weight})
    assert (module.weight.item(), module.bias.item()) == (0, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values.pop("2.bias"), "got no '2.bias'"),
        (lambda values: values.update(extra=jnp.ones(1)), "no parameter 'extra'"),
        (lambda values: values.update({"2.bias": jnp.ones(1)}), r"'2.bias' of Sequential has shape \(3,\)"),
        (lambda values: values.update({"1.weight": jnp.ones((3, 3))}), "tied"),
        (lambda values: values.update({"2.bias": jnp.full(3, 1j)}), "complex"),
    ],
)
def test_a_load_that_fails_writes_nothing(change, message):
    module, model = tied_model()
    before, parameters = copy.deepcopy(module.state_dict()), jax.tree.map(jnp.zeros_like, model.parameters())
    change(parameters)
    with pytest.raises((KeyError, ValueError, BufferError), match=message):
        model.load(parameters)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_hugging_faces_containers_pass_through_jit():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16, bos_token_id=0, eos_token_id=0)
    module = transformers.GPT2LMHeadModel(config).eval()
    batch = transformers.BatchEncoding({"input_ids": torch.tensor([[1, 2, 3]])})
    model = torch_function(module)
    output = jax.jit(lambda batch: model(**batch))(interop.to_jax(batch))
    expected = module(**batch)
    assert type(output) is type(expected)
    np.testing.assert_allclose(output.logits, expected.logits.detach(), atol=1e-6)
    assert output.loss is None


def test_parameters_are_the_modules_own_while_a_step_is_running():
    has_started, may_finish = threading.Event(), threading.Event()

    def pause(module, args):
        has_started.set()
        may_finish.wait(0.2)

    module = nn.Linear(1, 1)
    module.register_forward_pre_hook(pause)
    model, expected = torch_function(module), module.weight.item()
    step = threading.Thread(target=model.apply, args=({"weight": np.full((1, 1), 7, "f")}, np.ones(1, "f")))
    step.start()
    has_started.wait()
    assert model.parameters()["weight"].item() == expected
    may_finish.set()
    step.join()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_is_refused_when_torch_itself_calls(use_reentrant):
    layer, x = nn.Linear(3, 3), torch.ones(3, requires_grad=True)
    module = Calling(lambda x: checkpoint(layer, x, use_reentrant=use_reentrant))
    module.layer = layer
    with pytest.raises(RuntimeError, match="second run would not get the weights"):
        torch_function(module).apply({"layer.weight": torch.eye(3)}, x)
    masked = stateless(lambda x: checkpoint(nn.functional.dropout, x, use_reentrant=use_reentrant))
    with pytest.raises(RuntimeError, match="second run would not get the weights"):
        masked(torch.zeros(2, dtype=torch.uint32), x)

    apply = torch_function(layer).apply
    checkpoint(lambda x: apply({"weight": 2 * torch.eye(3)}, x), x, use_reentrant=use_reentrant).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_counter_in_an_attribute_is_refused(transform):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps = 0

        def forward(self, x):
            self.steps += 1
            return x * self.steps

    model = torch_function(module := Counting())
    for _ in range(2):
        with pytest.raises(NotImplementedError, match="updates a number or an array"):
            transform(model.apply_stateful)({}, {}, KEY, jnp.ones(2))
    assert module.steps == 0
