"""A torch module with effects drawn at random, under JAX transforms drawn at random, against the same in torch alone.

It needs four devices, so test_random_programs.py runs it as a program: `python -m ... EXAMPLES [SEED]`.
"""

import copy
import random
import sys
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn

import interop

EFFECTS = ["write", "keep", "torch", "numpy", "python", "generator", "buffer", "attribute", "hook"]
# Made-up values are under 1, so the probe never takes the branch. The flag is set after the first call.
TRIGGERS = ["always", "branch", "flag"]
SIZES = [16, 1 << 13, 1 << 17]  # of a whole argument: its rows fall on both sides of each threshold for copying
ADVANCES_STATE = {"torch", "numpy", "python", "generator", "buffer"}


class Actor(nn.Module):
    def __init__(self, effects, counts_matter):
        super().__init__()
        self.effects = effects
        self.counts_matter = counts_matter
        self.flag, self.gain, self.count = False, 1.0, 0
        self.kept, self.gradients = [], []
        self.generator = np.random.default_rng(5)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        for effect, trigger in self.effects:
            if trigger == "always" or (self.flag if trigger == "flag" else x.min() > 1):
                x = self.act(effect, x)
        return 2 + torch.sin(x * self.gain) / 2

    def act(self, effect, x):
        match effect:
            case "write":
                return x.mul_(1.25)
            case "keep":
                self.kept.append(x.detach().numpy())
            case "torch":
                return x * (1 + torch.rand(x.shape))
            case "numpy":
                return x * (1 + np.random.rand())
            case "python":
                return x.roll(random.randrange(1, 4))
            case "generator":
                return x + self.generator.random()
            case "buffer":
                self.total += 0.125
                return x + self.total.clone()
            case "attribute":
                self.count += 1
                return x + self.count / 8 * self.counts_matter
            case "hook" if x.requires_grad:
                x = x * 1
                x.register_hook(lambda gradient: self.gradients.append(gradient.detach()) or gradient.mul_(1))
        return x * 1


def in_jax(name, f):
    match name:
        case "jit":
            return jax.jit(lambda x: f(x))
        case "checkpoint":
            return jax.checkpoint(lambda x: f(x))
        case "scan":
            return lambda x: jax.lax.scan(lambda x, _: (f(x), None), x, length=2)[0]
        case "scan of a constant":
            return lambda x: jax.lax.scan(lambda y, _: (y * f(jax.lax.stop_gradient(x)) / 2, None), x, length=2)[0]
        case "cond":
            return lambda x: jax.lax.cond(x.size > 0, lambda x: f(x), jnp.cos, x)
        case "vmap":
            return lambda x: jax.vmap(f)(x.reshape(2, -1)).ravel()
        case "shard_map":
            mesh = jax.sharding.Mesh(jax.devices(), ("d",))
            return jax.jit(jax.shard_map(f, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d")))


def in_torch(name, f):
    """These take a list of rows, since a loop under `vmap` takes each step on all rows before the next."""
    match name:
        case "scan":
            return lambda rows: f(f(rows))
        case "scan of a constant":
            detached = lambda rows: f([x.detach() for x in rows])  # noqa: E731
            return lambda rows: [x * a * b / 4 for x, a, b in zip(rows, detached(rows), detached(rows), strict=True)]
        case "vmap" | "shard_map":
            count = 2 if name == "vmap" else 4
            return lambda rows: torch.cat(f(torch.cat(rows).chunk(count * len(rows)))).chunk(len(rows))
    return f


def jax_result(mode, f):
    loss = lambda x: jnp.sum(f(x) ** 2 * jnp.linspace(1, 2, x.size))  # noqa: E731
    return {
        "value": f,
        "grad": jax.grad(loss),
        "jvp": lambda x: jax.jvp(f, (x,), (jnp.cos(x),))[1],
        "second": jax.grad(lambda x: jnp.sum(jax.grad(loss)(x) * jax.lax.stop_gradient(x))),
    }[mode]


def torch_result(mode, f, x):
    y = f([x.requires_grad_(mode != "value")])[0]
    if mode == "value":
        return y
    weights = torch.linspace(1, 2, len(x), requires_grad=True)
    (gradient,) = torch.autograd.grad(y if mode == "jvp" else y**2, x, weights.clone(), create_graph=True)
    if mode == "grad":
        return gradient
    source, vector = (weights, x.detach().cos()) if mode == "jvp" else (x, x.detach())
    return torch.autograd.grad(gradient, source, vector.clone(), materialize_grads=True)[0]


def seed_all(seed):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)


def traces_of(actor):
    """All that a call leaves behind."""
    draws = torch.rand(()).item(), np.random.rand(), random.random(), actor.generator.random()
    return draws, actor.total.item(), actor.count, len(actor.kept)


def check(effects, transforms, mode, is_jitted, size):
    is_spread = "shard_map" in transforms
    # torch.vmap runs Python once for all rows, as does ours unless the probe has shown an effect.
    may_vectorize = "vmap" in transforms and all(when == "flag" or what in ("write", "hook") for what, when in effects)
    if may_vectorize:
        effects = [(what, when) for what, when in effects if what != "attribute"]
    actor = Actor(effects, counts_matter=not is_spread)
    twin = copy.deepcopy(actor)
    ours, theirs = interop.torch_function(actor), lambda rows: [twin(x.clone()) for x in rows]
    for name in transforms:
        ours, theirs = in_jax(name, ours), in_torch(name, theirs)
    run = jax.jit(jax_result(mode, ours)) if is_jitted else jax_result(mode, ours)

    for call, low in enumerate([0.1, 1.5, 1.6]):
        values = np.random.default_rng(call).uniform(low, low + 0.5, size).astype(np.float32)
        x = jnp.array(values)
        seed_all(call)
        try:
            actual = jax.block_until_ready(run(x))
        except Exception as error:
            if "several devices" in str(error) and is_spread and ADVANCES_STATE & {what for what, _ in effects}:
                return "refused"
            if "another result" in str(error) and "flag" in {when for _, when in effects}:
                return "error"
            raise
        left = traces_of(actor)
        seed_all(call)
        expected = torch_result(mode, theirs, torch.tensor(values)).detach()
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3 * (1 + expected.abs().max().item()))
        assert left == traces_of(twin)
        assert np.array_equal(x, values)
        for each in (actor, twin):
            each.flag, each.gain = True, each.gain * 0.75
    means = [sorted(float(array.mean()) for array in each.kept) for each in (actor, twin)]
    np.testing.assert_allclose(*means, rtol=1e-3)
    return "equal"


def draw(chooser):
    effects = [(what, chooser.choice(TRIGGERS)) for what in chooser.sample(EFFECTS, chooser.randint(1, 3))]
    names = ["jit", "checkpoint", "scan", "scan of a constant", "cond", "vmap", "shard_map"]
    transforms = chooser.sample(names, chooser.randint(0, 3))
    mode = chooser.choice(["value", "grad", "grad", "jvp", "second"])
    return effects, transforms, mode, chooser.random() < 0.6, chooser.choice(SIZES)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    chooser, outcomes = random.Random((sys.argv[2:] and sys.argv[2]) or "0"), Counter()
    for _ in range(int(sys.argv[1])):
        example = draw(chooser)
        try:
            outcomes[check(*example)] += 1
        except Exception as error:
            outcomes["wrong"] += 1
            print(example, type(error).__name__, str(error)[-600:], file=sys.stderr)
    print(outcomes["equal"], outcomes["refused"], outcomes["error"], outcomes["wrong"])
