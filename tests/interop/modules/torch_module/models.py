"""One network in each library: a linear layer, batch normalization, dropout and another linear layer."""

import equinox as eqx
import jax
import numpy as np
import pytest
import torch
from flax import linen
from torch import nn

import interop

try:
    from flax import nnx
except ImportError:  # Flax 0.12.12 uses a private name that JAX 0.12 no longer has
    if jax.__version_info__ < (0, 12):
        raise
    nnx = None
if not hasattr(nnx, "iter_modules"):  # Flax 0.12.0, the last for JAX 0.8.0
    nnx = None

needs_nnx = pytest.mark.skipif(nnx is None, reason="no Flax NNX that we support goes with this JAX")
KEY = jax.random.key(0)
MOMENTUM = 0.9


class EquinoxNet(eqx.Module):
    first: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    last: eqx.nn.Linear

    def __init__(self, rate, width):
        self.first, self.last = eqx.nn.Linear(3, width, key=KEY), eqx.nn.Linear(width, 2, key=jax.random.key(1))
        self.norm = eqx.nn.BatchNorm(width, "batch", momentum=MOMENTUM, mode="batch")
        self.dropout = eqx.nn.Dropout(rate)

    def __call__(self, x, state, *, key):
        x, state = self.norm(self.first(x), state)
        return self.last(self.dropout(jax.nn.relu(x), key=key)), state


def over_rows(model, x, state, key):
    def one_row(x, state, key):
        return model(x, state, key=key)

    return jax.vmap(one_row, (0, None, 0), (0, None), "batch")(x, state, jax.random.split(key, len(x)))


class LinenNet(linen.Module):
    rate: float
    width: int

    @linen.compact
    def __call__(self, x, train=False):
        x = linen.Dense(self.width, name="first")(x)
        x = linen.BatchNorm(not train, momentum=MOMENTUM, name="norm")(x)
        return linen.Dense(2, name="last")(linen.Dropout(self.rate)(jax.nn.relu(x), deterministic=not train))


if nnx:

    class NnxNet(nnx.Module):
        def __init__(self, rate, width):
            rngs = nnx.Rngs(0)
            self.first, self.last = nnx.Linear(3, width, rngs=rngs), nnx.Linear(width, 2, rngs=rngs)
            self.norm = nnx.BatchNorm(width, momentum=MOMENTUM, rngs=rngs)
            self.dropout = nnx.Dropout(rate, rngs=rngs)

        def __call__(self, x):
            return self.last(self.dropout(jax.nn.relu(self.norm(self.first(x)))))


def arguments_for(library, rate=0.0, width=8):
    """What `torch_module` takes."""
    if library == "equinox":
        return *eqx.nn.make_with_state(EquinoxNet)(rate, width), over_rows
    if library == "linen":
        return LinenNet(rate, width), LinenNet(rate, width).init(KEY, np.ones((2, 3), np.float32))
    return (NnxNet(rate, width),)


def module_for(library, rate=0.0, width=8):
    return interop.torch_module(*arguments_for(library, rate, width))


def evaluate_in_jax(library, returned, x):
    """Runs what `jax_model` has returned in eval mode, as the library's own users do."""
    if library == "equinox":
        return over_rows(returned[0], x, returned[1], KEY)[0]
    return returned[0].apply(returned[1], x) if library == "linen" else returned(x)


def in_torch(module, x):
    """What a network without dropout computes in training, in plain torch on its own parameters."""

    def linear(layer, x):
        return x @ (layer.weight.T if hasattr(layer, "weight") else layer.kernel) + layer.bias

    scale = module.norm.weight if hasattr(module.norm, "weight") else module.norm.scale
    normalized = nn.functional.batch_norm(linear(module.first, x), None, None, scale, module.norm.bias, training=True)
    return linear(module.last, normalized.relu())


def gradients(module, loss):
    return dict(zip(dict(module.named_parameters()), torch.autograd.grad(loss, list(module.parameters())), strict=True))


def running_mean(module):
    return module.norm.mean if hasattr(module.norm, "mean") else module.norm.batch_state_index[0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
