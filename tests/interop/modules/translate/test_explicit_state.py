"""Parameters, buffers and keys are explicit, and any other state raises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import interop
from tests.interop.modules.translate.comparing import assert_close, assert_module_agrees

KEY = jax.random.key(0)


class Forgetful(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update, self.state = update, 0

    def forward(self, x):
        self.state = self.update(self.state, x)
        return x * self.state


@pytest.mark.parametrize(
    "update",
    [
        lambda state, x: state + 1,
        lambda state, x: state + x.detach(),
        lambda state, x: state if torch.is_tensor(state) else x.mean(),
        lambda state, x: state if torch.is_tensor(state) else torch.rand(2),
    ],
)
def test_state_outside_buffers_raises(update):
    with pytest.raises(NotImplementedError, match="keep such state in a buffer"):
        interop.translate(Forgetful(update))(jnp.ones(2))


@pytest.mark.parametrize(
    ("start", "advance", "count"),
    [
        (0, lambda state, x: state + 1, int),
        (torch.zeros(()), lambda state, x: state + 1, int),
        ([], lambda state, x: state.append(x) or state, len),
        ((), lambda state, x: (*state, x), len),
        ({"steps": 0}, lambda state, x: {"steps": state["steps"] + 1}, lambda state: state["steps"]),
        (list(range(50)), lambda state, x: [state.pop(), state][1], len),
        (np.zeros(1), lambda state, x: np.add(state, 1, out=state), sum),
        (torch.zeros(0), lambda state, x: torch.cat([state, x]), len),
        ((None, None, None), lambda state, x: (*state[1:], x), lambda state: 100 * (state[0] is not None)),
    ],
)
def test_state_that_only_a_later_call_would_show_raises(start, advance, count):
    class WarmUp(nn.Module):
        def forward(self, x):
            self.state = advance(self.state, x)
            return x if count(self.state) < 100 else 2 * x

    module = WarmUp()
    module.state = start
    with pytest.raises(NotImplementedError, match="keep such state in a buffer"):
        interop.translate(module)(jnp.ones(2))


def test_a_counter_outside_a_module_raises():
    steps = 0

    def warming_up(x):
        nonlocal steps
        steps += 1
        return x if steps < 100 else 2 * x

    with pytest.raises(NotImplementedError, match="keep such state in a buffer"):
        interop.translate(warming_up)(jnp.ones(2))


def test_features_may_be_collected_by_a_hook():
    layer, features = nn.ReLU(), {}
    layer.register_forward_hook(lambda module, inputs, output: features.update(relu=output))
    assert interop.translate(lambda x: layer(x) + features["relu"])(jnp.ones(1)).tolist() == [2]


def test_an_attribute_that_only_shows_the_last_call_is_harmless():
    class Remembering(nn.Module):
        def forward(self, x):
            self.input, self.size, self.steps = x, 1000 * len(x), torch.arange(len(x))
            return x * self.steps

    assert interop.translate(Remembering())(jnp.ones(2)).tolist() == [0, 1]


class Holder(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return x * self.function(self)


def doubling(module):
    module.weight.data = module.weight.data * 2
    return 1


ONES = torch.ones(2)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Holder(lambda m: m.random.random(), random=np.random.default_rng(0)), "generator of NumPy or Python"),
        (Holder(lambda m: np.add(m.steps, 1, out=m.steps).item(), steps=np.zeros(1)), "keep such state in a buffer"),
        (Holder(lambda m: m.a.sum().backward() or m.a.grad, a=nn.Parameter(ONES)), "keep such state in a buffer"),
        (Holder(lambda m: vars(m).setdefault("first", m.a.add_(1) + 0), a=nn.Buffer(ONES)), "keep such state in a"),
        (Holder(doubling, weight=nn.Parameter(ONES)), "writes to the parameter 'weight'"),
        (Holder(lambda m: m.view, weight=nn.Parameter(ONES), view=ONES), "'view' was computed from weights"),
        (Holder(lambda m: m.a + m.b, a=nn.Parameter(ONES), b=nn.Parameter(ONES)), "shares memory with"),
        (Holder(lambda m: m.a.add_(1) + m.b, a=nn.Buffer(ONES), b=ONES[:1]), "'a', which 'b' overlaps"),
    ],
)
def test_state_that_a_copy_of_the_module_would_hide_raises(module, cause):
    model = interop.translate(module)
    with pytest.raises(NotImplementedError, match=cause):
        model.apply_stateful(model.parameters(), model.buffers(), KEY, jnp.ones(2))


def test_a_hook_on_the_accumulated_gradient_raises():
    module = nn.Linear(2, 2)
    module.bias.register_post_accumulate_grad_hook(print)
    with pytest.raises(NotImplementedError, match="'bias' has a hook"):
        interop.translate(module)


def test_a_method_has_the_state_of_its_module():
    module = nn.BatchNorm1d(2)
    model = interop.translate(module.forward)
    module.eval()
    result, buffers = model.apply_stateful({"bias": jnp.ones(2)}, model.buffers(), KEY, jnp.eye(2))
    assert_close(result, 2 * np.eye(2))
    model.load(model.parameters(), buffers)
    assert module.num_batches_tracked == 1


def test_a_generator_that_is_put_back_draws_the_same_again():
    def function(x):
        with torch.random.fork_rng(devices=[]):
            first = F.dropout(x)
        second = checkpoint(F.dropout, x, use_reentrant=False)
        second.register_hook(lambda gradient: 3 * gradient)
        return first, second, F.dropout(x)

    model, x = interop.translate(function), jnp.ones(64)
    (first, second, third), pull_back = jax.vjp(lambda x: model.apply_stateful({}, {}, KEY, x)[0], x)
    assert np.array_equal(first, second) and not np.array_equal(first, third)
    assert_close(pull_back((0 * x, x, 0 * x))[0], 3 * second)


def test_the_seed_that_torch_already_has_is_not_taken_for_the_key():
    torch.manual_seed(0)
    model = interop.translate(lambda x: torch.manual_seed(0) and torch.rand_like(x))
    with pytest.raises(NotImplementedError, match="a seed or a generator of its own"):
        model.apply_stateful({}, {}, KEY, jnp.ones(2))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm, nn.utils.weight_norm]
)
def test_weights_that_are_computed_at_each_call(wrap):
    torch.manual_seed(0)
    assert_module_agrees(nn.Sequential(wrap(nn.Linear(3, 4)), nn.BatchNorm1d(4)), torch.randn(5, 3))


def test_a_buffer_that_is_rebound_comes_back():
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.mean = nn.Parameter(torch.ones(())), nn.Buffer(torch.ones(2))

        def forward(self, x):
            self.mean = 0.5 * (self.mean + x)
            return self.scale * self.mean

    assert_module_agrees(Average(), torch.tensor([3.0, 5]))


def test_a_weight_that_is_read_through_a_closure_or_written_to_raises():
    module = nn.Linear(2, 2)
    module.register_forward_hook(lambda _, inputs, output: output + module.bias)
    with pytest.raises(NotImplementedError, match="its own 'bias' through a closure"):
        interop.translate(module)(jnp.ones(2))
    with pytest.raises(NotImplementedError, match="writes to the parameter 'weight'"):
        interop.translate(nn.Embedding(3, 2, max_norm=1))(jnp.arange(2))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_weights_that_could_not_follow_apply_raise():
    module = Forgetful(lambda state, x: state)
    module.weight = nn.Parameter(torch.ones(2))
    module.state = module.weight[:1]
    with pytest.raises(NotImplementedError, match="'state' was computed from weights"):
        interop.translate(module)(jnp.ones(2))
    if hasattr(torch.jit, "script"):  # torch 2.16 has dropped it
        with pytest.raises(NotImplementedError, match="TorchScript"):
            interop.translate(torch.jit.script(nn.Linear(2, 2)))


def test_state_in_a_numpy_array_raises():
    steps = np.zeros(1)

    def function(x):
        steps[0] += 1
        return x * float(steps[0])

    with pytest.raises(NotImplementedError, match="keep such state in a buffer"):
        interop.translate(function)(jnp.ones(2))


def test_tied_and_frozen_weights():
    module = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    module[1].weight = module[0].weight
    module[1].bias.requires_grad_(False)
    assert_module_agrees(module, torch.tensor([1, 4]))
    model, ones = interop.translate(module), jnp.ones((5, 3))
    assert list(model.parameters()) == ["0.weight"]
    assert model.apply({"1.weight": ones, "1.bias": jnp.ones(5)}, jnp.array(0)).tolist() == [4] * 5
    assert jax.grad(lambda bias: model.apply({"1.bias": bias}, jnp.array(0))[0])(jnp.ones(5))[0] == 1
    model.load({"0.weight": ones})
    assert module[1].weight.all() and module[1].weight is module[0].weight
    assert not np.array_equal(model.parameters()["0.weight"], ones)


def test_bad_state_is_named():
    model, x = interop.translate(nn.BatchNorm1d(2)), jnp.eye(2)
    with pytest.raises(KeyError, match="no parameter 'wieght'"):
        model.apply({"wieght": jnp.ones(2)}, x)
    with pytest.raises(ValueError, match=r"has shape \(2,\), not \(3,\)"):
        model.apply({"weight": jnp.ones(3)}, x)
    with pytest.raises(TypeError, match="dict of parameters"):
        model.apply(x)
    with pytest.raises(TypeError, match="one random key"):
        model.apply_stateful({}, model.buffers(), x)
    with pytest.raises(NotImplementedError, match=r"updates the buffer.*apply_stateful"):
        model(x)
    with pytest.raises(NotImplementedError, match="pass it among the buffers"):
        model.apply_stateful({}, {}, KEY, x)
    with pytest.raises(NotImplementedError, match=r"is random.*apply_stateful"):
        interop.translate(nn.Dropout())(x)


def test_masks_follow_the_key_and_differ_between_layers():
    model, x = interop.translate(lambda x: torch.stack([F.dropout(x, 0.25), F.dropout(x, 0.25)])), jnp.ones(4000)
    state = torch.get_rng_state()

    def draw(key, x=x):
        return model.apply_stateful({}, {}, key, x)[0]

    masks = draw(KEY)
    assert np.array_equal(masks, jax.jit(draw)(jax.random.PRNGKey(0)))
    assert not np.array_equal(masks, draw(jax.random.key(1))) and not np.array_equal(*masks)
    assert abs((masks == 0).mean() - 0.25) < 0.02 and abs(masks.mean() - 1) < 0.03
    assert_close(jax.grad(lambda x: draw(KEY, x).sum())(x), masks.sum(0))
    assert torch.equal(state, torch.get_rng_state())


def test_random_ops_have_torchs_distributions():
    def draws(x):
        kinds = torch.distributions
        return [
            *(torch.rand_like(x), torch.randn(x.shape), torch.normal(x, 3), torch.randint(2, 9, x.shape)),
            *(x.clone().uniform_(2, 5), x.clone().normal_(1, 2), x.clone().exponential_(2), torch.bernoulli(x / 5)),
            *(torch.poisson(x), kinds.Gamma(x, 3).rsample(), kinds.Beta(x, 1).rsample(), torch.randperm(len(x))),
            *(kinds.Categorical(torch.tensor([0.1, 0.2, 0.7])).sample(x.shape), F.gumbel_softmax(x.view(-1, 4))),
            *(torch.multinomial(torch.arange(3.0).expand(len(x), 3), 1), F.alpha_dropout(x, 0.3, True)),
        ]

    x = torch.full((20000,), 2.0)
    torch.manual_seed(0)
    results, _ = interop.translate(draws).apply_stateful({}, {}, KEY, interop.to_jax(x))
    for number, (ours, theirs) in enumerate(zip(results, draws(x), strict=True)):
        deviation = theirs.float().std().item()
        assert abs(ours.mean() - theirs.float().mean().item()) < 0.05 * deviation, number
        assert abs(ours.std() / deviation - 1) < 0.05, number
