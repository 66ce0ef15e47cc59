"""Random masks, running statistics and weights of torch modules, seen from JAX."""

import copy
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import interop
from interop import jax_function, torch_function

ONES = jnp.ones(64)
dropout = torch_function(nn.Dropout(0.5))


def output_and_gradient(f):
    def run(x):
        y, pull_back = jax.vjp(f, x)
        return y, pull_back(jnp.ones_like(y))[0]

    return run


def all_differ(masks):
    return len({np.asarray(mask).tobytes() for mask in masks}) == len(masks)


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize("inner", [lambda f: f, jax.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_gradient_uses_the_outputs_mask(outer, inner):
    run = outer(output_and_gradient(inner(dropout)))
    results = [run(ONES) for _ in range(3)]
    assert all((y == gradient).all() for y, gradient in results)
    assert all_differ([y for y, _ in results])


def test_tangent_uses_the_outputs_mask():
    y, tangent = jax.jit(lambda x: jax.jvp(dropout, (x,), (x,)))(ONES)
    assert (y == tangent).all()


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize(
    "repeat",
    [
        lambda x: jax.lax.scan(lambda carry, _: (carry, dropout(x)), None, length=4)[1],
        lambda x: jax.lax.scan(lambda carry, _: (carry, x * jax.jit(dropout)(ONES)), None, length=4)[1],
        lambda x: jax.lax.scan(jax.checkpoint(lambda carry, _: (carry, dropout(x))), None, length=4)[1],
        lambda x: jax.vmap(dropout)(jnp.stack([x] * 4)),
        lambda x: jnp.stack([dropout(x) for _ in range(4)]),
    ],
    ids=["scan", "scan of a constant", "scan of checkpoint", "vmap", "unrolled"],
)
def test_masks_differ_and_are_torchs_own(repeat):
    run = jax.jit(output_and_gradient(repeat))
    torch.manual_seed(1)
    masks, gradient = jax.block_until_ready(run(ONES))
    after = torch.rand(1)
    torch.manual_seed(1)
    np.testing.assert_array_equal(masks, torch.stack([nn.functional.dropout(torch.ones(64)) for _ in range(4)]))
    np.testing.assert_array_equal(gradient, masks.sum(axis=0))
    assert after == torch.rand(1)


def test_independent_calls_draw_in_the_order_written():
    def run(x):
        slow = dropout((x @ x @ x)[0, :64] * 0 + 1)
        return slow, dropout(ONES)

    torch.manual_seed(1)
    masks = jax.block_until_ready(jax.jit(run)(jnp.ones((200, 200))))
    torch.manual_seed(1)
    np.testing.assert_array_equal(masks, [nn.functional.dropout(torch.ones(64)) for _ in range(2)])


class Transformer(nn.Module):
    """GPT-2's parts: embeddings tied to the head, causal attention, layer norms and dropout."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(600, 32)  # large enough to be copy-on-write
        self.block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.1, activation="gelu", batch_first=True)
        self.head = nn.Linear(32, 600, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        logits = self.head(self.block(self.embedding(tokens), mask, is_causal=True))
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


@pytest.mark.usefixtures("kept_or_rerun")
def test_transformer_gives_torchs_gradient_for_the_same_seed():
    model, tokens = Transformer(), torch.randint(600, (2, 8))
    f = torch_function(model)
    torch.manual_seed(1)
    gradients = jax.block_until_ready(jax.jit(jax.grad(f.apply))(f.parameters(), interop.to_jax(tokens)))
    assert all(weight.grad is None for weight in model.parameters())
    torch.manual_seed(1)
    model(tokens).backward()
    assert "head.weight" not in gradients
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(gradients[name], weight.grad, rtol=1e-4, atol=1e-5)


def normalised_model():
    return nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize(
    "transform",
    [jax.grad, lambda f: jax.jit(jax.grad(f)), lambda f: jax.jit(jax.grad(jax.checkpoint(f))), jax.hessian],
    ids=["grad", "jit", "checkpoint", "hessian"],
)
def test_batch_norm_is_updated_once(transform):
    model, x = normalised_model(), torch.randn(4, 3)
    twin, f = copy.deepcopy(model), torch_function(model)
    jax.block_until_ready(transform(lambda x: f(x).sum())(interop.to_jax(x)))
    twin(x)
    assert model[1].num_batches_tracked == 1
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


class Average(nn.Module):
    """State that the output depends on, updated in each of the ways that modules do it."""

    def __init__(self, how):
        super().__init__()
        self.how = how
        self.register_buffer("scale", torch.ones(64))

    def forward(self, x):
        scale = self.scale + x.detach()
        if self.how == "in place":
            self.scale.copy_(scale)
        elif self.how == "data":
            self.scale.data = scale.clone()
        else:
            self.scale = scale.clone()
        return x * scale


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize("how", ["in place", "data", "attribute"])
def test_backward_pass_sees_the_forward_passs_state(how):
    module = Average(how)
    f = torch_function(module)
    gradient = jax.jit(jax.grad(lambda x: (f(x) + 10 * f(x)).sum()))(ONES)
    assert (gradient == 2 + 10 * 3).all()
    assert module.scale.eq(3).all()


def test_trains_with_optax():
    model = normalised_model()
    f, optimizer = torch_function(model), optax.adam(0.03)
    x = jax.random.normal(jax.random.key(0), (32, 3))

    @jax.jit
    def step(parameters, state):
        loss, gradients = jax.value_and_grad(lambda p: jnp.mean((f.apply(p, x) - x[:, :1]) ** 2))(parameters)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, updates), state, loss

    parameters = f.parameters()
    state, losses = optimizer.init(parameters), []
    for _ in range(60):
        parameters, state, loss = step(parameters, state)
        losses.append(float(loss))
    assert losses[-1] < losses[0] / 5
    assert model[1].num_batches_tracked == 60


def test_switching_between_train_and_eval():
    module = nn.Dropout()
    f = torch_function(module)
    jitted = jax.jit(f)
    assert (f(ONES) != 1).all() and (jitted(ONES) != 1).all()
    module.eval()
    assert (f(ONES) == 1).all() and (jax.jit(lambda x: f(x))(ONES) == 1).all()
    with pytest.raises(Exception, match="switched between train"):
        jitted(ONES).block_until_ready()


def test_unknown_parameter():
    with pytest.raises(KeyError, match="wieght"):
        torch_function(nn.Linear(64, 1)).apply({"wieght": ONES}, ONES)


def test_torchs_checkpoint_around_swapped_weights_is_refused():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False).sum()

    f = torch_function(Checkpointed(nn.Linear(64, 1), nn.Tanh()))
    with pytest.raises(RuntimeError, match="its own weights"):
        jax.grad(f.apply)(f.parameters(), ONES)


def test_threads_keep_their_own_weights_and_masks():
    f = torch_function(nn.Sequential(nn.Linear(64, 64, bias=False), nn.Dropout()))
    run = jax.jit(lambda scale: output_and_gradient(lambda x: f.apply({"0.weight": scale * jnp.eye(64)}, x))(ONES))
    run(1.0)
    with ThreadPoolExecutor(4) as threads:
        for scale, (y, gradient) in enumerate(threads.map(run, map(float, range(100)))):
            assert set(np.unique(y)) <= {0, 2 * scale}
            np.testing.assert_array_equal(y, gradient)


def test_dropout_inside_jax_inside_torch():
    x = torch.ones(64, requires_grad=True)
    y = jax_function(lambda x: dropout(x * x))(x)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    torch.testing.assert_close([first, second], [2 * y, 2 * y])
    torch.manual_seed(0)
    torch.testing.assert_close(y, nn.functional.dropout(x))


def test_an_object_that_each_run_makes_is_withheld_under_a_transform():
    class Cache:
        def __init__(self, x):
            self.keys = x + 1

    settings = Cache(0)
    f = torch_function(lambda x: {"loss": x.square().sum(), "cache": Cache(x), "settings": settings})
    first, second = f(ONES), f(2 * ONES)
    assert (first["cache"].keys[0], second["cache"].keys[0]) == (2, 3)

    def loss(x):
        results = f(x)
        assert results["settings"] is settings
        with pytest.raises(AttributeError, match="Cache, which cannot leave"):
            _ = results["cache"].keys
        return results["loss"]

    assert (jax.jit(jax.grad(loss))(ONES) == 2).all()
