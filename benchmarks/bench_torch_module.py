"""A JAX model's forward and backward pass as an `nn.Module`, against its own jitted step and a hand-made Function."""

import equinox as eqx
import jax
import jax.numpy as jnp
import torch
from flax import linen, nnx

import interop
from benchmarks.timing import Results, race

AT_MOST = 1.15  # times the model's own step
KEY = jax.random.key(0)


class Block(nnx.Module):
    def __init__(self, width, rngs):
        self.attention = nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs)
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=rngs) for _ in range(2)])
        self.up, self.down = nnx.Linear(width, 4 * width, rngs=rngs), nnx.Linear(4 * width, width, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        x += self.dropout(self.attention(self.norms[0](x)))
        return x + self.dropout(self.down(jax.nn.gelu(self.up(self.norms[1](x)))))


class ConvNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        for channels in (32, 64, 128):
            x = linen.relu(linen.BatchNorm(not train)(linen.Conv(channels, (3, 3))(x)))
            x = linen.avg_pool(x, (2, 2), (2, 2))
        return linen.Dense(10)(linen.Dropout(0.1)(x.mean((1, 2)), deterministic=not train))


class SmallNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.relu(linen.BatchNorm(not train)(linen.Dense(32)(x)))
        return linen.Dense(4)(linen.Dropout(0.1)(x, deterministic=not train))


# Each of these returns the module, and the same model as `apply(parameters, state, x) -> (result, state)` with its
# parameters and state.


def from_equinox(model):
    parameters, rest = eqx.partition(model, eqx.is_inexact_array)
    module = interop.torch_module(model, call=lambda model, x: jax.vmap(model)(x))
    return module, lambda parameters, state, x: (jax.vmap(eqx.combine(parameters, rest))(x), state), parameters, ()


def from_nnx(model):
    graph, parameters, state = nnx.split(model, nnx.Param, ...)

    def apply(parameters, state, x):
        model = nnx.merge(graph, parameters, state, copy=True)
        return model(x), nnx.state(model, nnx.Not(nnx.Param))

    return interop.torch_module(model), apply, parameters, state


def from_linen(model, shape):
    variables = model.init(KEY, jnp.zeros(shape), False)

    def apply(parameters, state, x):
        key, dropout = jax.random.split(state[1])
        result, updated = model.apply({"params": parameters, **state[0]}, x, True, rngs=dropout, mutable="batch_stats")
        return result, (updated, key)

    state = {"batch_stats": variables["batch_stats"]}, KEY
    return interop.torch_module(model, variables), apply, variables["params"], state


def step_of(forward, weights):
    return lambda x: torch.autograd.grad(forward(x).square().mean(), weights)


def own_step(apply, parameters, state):
    def loss(parameters, state, x):
        result, state = apply(parameters, state, x)
        return jnp.mean(result**2), state

    step = jax.jit(jax.value_and_grad(loss, has_aux=True))
    return lambda x: jax.block_until_ready(step(parameters, state, interop.to_jax(x)))


def hand_made_step(apply, parameters, state):
    """The usual recipe: an `autograd.Function` over two jitted functions and `from_dlpack`. Its state stays in JAX."""
    leaves, structure = jax.tree.flatten(parameters)
    weights = [torch.from_dlpack(leaf).clone().requires_grad_() for leaf in leaves]

    @jax.jit
    def forward(leaves, state, x):
        return jax.vjp(lambda leaves: apply(structure.unflatten(leaves), state, x), leaves, has_aux=True)

    backward = jax.jit(lambda pull_back, cotangent: pull_back(cotangent)[0])

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            nonlocal state
            x, *leaves = [jnp.from_dlpack(tensor.detach()) for tensor in tensors]
            result, ctx.pull_back, state = forward(leaves, state, x)
            return torch.from_dlpack(result)

        @staticmethod
        def backward(ctx, cotangent):
            return None, *map(torch.from_dlpack, backward(ctx.pull_back, jnp.from_dlpack(cotangent.contiguous())))

    return step_of(lambda x: Function.apply(x, *weights), weights)


def compare(results, name, shape, module, *native, is_small=False):
    ours = step_of(module, list(module.parameters()))
    if is_small:
        seconds = race([ours, hand_made_step(*native)], lambda: [torch.randn(shape)] * 50)
        results.add(name, "a hand-made autograd.Function", *seconds, 1)
    else:
        seconds = race([ours, own_step(*native)], lambda: [torch.randn(shape)], rounds=21)
        results.add(name, "its own jitted step", *seconds, 1 / AT_MOST)


if __name__ == "__main__":
    results, rngs = Results("torch_module: forward and backward"), nnx.Rngs(0)
    mlp = eqx.nn.MLP(512, 512, 1024, 3, jax.nn.gelu, key=KEY)
    compare(results, "Equinox MLP", (512, 512), *from_equinox(mlp))
    transformer = nnx.Sequential(*[Block(256, rngs) for _ in range(2)])
    compare(results, "NNX transformer with dropout", (8, 128, 256), *from_nnx(transformer))
    shape = 32, 32, 32, 3
    compare(results, "linen CNN with BatchNorm and dropout", shape, *from_linen(ConvNet(), shape))

    compare(results, "small Equinox MLP", (8, 16), *from_equinox(eqx.nn.MLP(16, 4, 32, 2, key=KEY)), is_small=True)
    compare(results, "small NNX block with dropout", (2, 4, 16), *from_nnx(Block(16, rngs)), is_small=True)
    small = from_linen(SmallNet(), (8, 16))
    compare(results, "small linen MLP with BatchNorm and dropout", (8, 16), *small, is_small=True)
    results.show()
