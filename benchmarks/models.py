"""Programs written once, for any framework's `Ops`. The benchmarks time them, and the tests train them."""

import math
from types import SimpleNamespace as Ops

import numpy as np


def tensor_ops():
    import tensor as xp

    return Ops(
        exp=xp.exp,
        tanh=xp.tanh,
        sum=xp.sum,
        mean=xp.mean,
        max=xp.max,
        permute=xp.permute_dims,
        relu=xp.nn.relu,
        gelu=xp.nn.gelu,
        softmax=xp.nn.softmax,
        layer_norm=xp.nn.layer_norm,
        cross_entropy=xp.nn.cross_entropy,
    )


def torch_ops():
    import torch
    from torch.nn import functional

    return Ops(
        exp=torch.exp,
        tanh=torch.tanh,
        sum=torch.sum,
        mean=torch.mean,
        max=torch.amax,
        permute=torch.permute,
        relu=torch.relu,
        gelu=functional.gelu,
        softmax=lambda x: torch.softmax(x, -1),
        layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        cross_entropy=functional.cross_entropy,
    )


def numpy_like_ops(xnp, erf):
    """For HIPS autograd and JAX."""

    def log_softmax(x):
        shifted = x - xnp.max(x, axis=-1, keepdims=True)
        return shifted - xnp.log(xnp.sum(xnp.exp(shifted), axis=-1, keepdims=True))

    def layer_norm(x, weight, bias):
        centered = x - xnp.mean(x, axis=-1, keepdims=True)
        return centered / xnp.sqrt(xnp.mean(centered * centered, axis=-1, keepdims=True) + 1e-5) * weight + bias

    return Ops(
        exp=xnp.exp,
        tanh=xnp.tanh,
        sum=xnp.sum,
        mean=xnp.mean,
        max=xnp.max,
        permute=xnp.transpose,
        relu=lambda x: xnp.maximum(x, 0),
        gelu=lambda x: x * (erf(x / math.sqrt(2)) + 1) / 2,
        softmax=lambda x: xnp.exp(log_softmax(x)),
        layer_norm=layer_norm,
        cross_entropy=lambda logits, labels: -xnp.mean(log_softmax(logits)[xnp.arange(len(labels)), labels]),
    )


def elementwise_chain(ops, x):
    y = ops.tanh(x * 0.5 + 0.1)
    return ops.sum(ops.exp(-y * y) * x + y / (x**2 + 1))


def mlp(ops, w1, b1, w2, b2, w3, b3, inputs, labels):
    hidden = ops.relu(inputs @ w1 + b1)
    hidden = ops.relu(hidden @ w2 + b2)
    return ops.cross_entropy(hidden @ w3 + b3, labels)


def attend(ops, queries, keys, values):
    return ops.softmax(queries @ ops.permute(keys, (0, 1, 3, 2)) / math.sqrt(keys.shape[-1])) @ values


def attention(ops, queries, keys, values):
    return ops.mean(attend(ops, queries, keys, values) ** 2)


def transformer_block(ops, scale, shift, query, key, value, output, up, down, x):
    batch, length, width = x.shape
    normed = ops.layer_norm(x, scale, shift)
    heads = [ops.permute((normed @ w).reshape(batch, length, 2, width // 2), (0, 2, 1, 3)) for w in (query, key, value)]
    x = x + ops.permute(attend(ops, *heads), (0, 2, 1, 3)).reshape(batch, length, width) @ output
    return ops.mean((x + ops.gelu(ops.layer_norm(x, scale, shift) @ up) @ down) ** 2)


def reductions(ops, x):
    centered = x - ops.mean(x, axis=0)
    return ops.sum(ops.max(centered, axis=1)) + ops.mean(ops.sum(centered * centered, axis=1))


def indexing(ops, table, rows):
    picked = table[rows]
    return ops.sum(picked[1:] * picked[:-1]) + ops.sum(table[:, ::2])


def product(ops, left, right):
    return ops.sum(ops.tanh(left @ right))


def arguments_for(program, *sizes):
    """The float32 arrays that a program is differentiated by, and its other arguments."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    def weight(rows, columns):
        return normal(rows, columns) / np.float32(math.sqrt(rows))

    if program is mlp:
        batch, width = sizes
        layers = [
            weight(width, width),
            normal(width),
            weight(width, width),
            normal(width),
            weight(width, 10),
            normal(10),
        ]
        return layers, [normal(batch, width), random.integers(10, size=batch)]
    if program is attention:
        return [normal(*sizes) for _ in range(3)], []
    if program is transformer_block:
        width = sizes[-1]
        projections = [weight(width, width) for _ in range(4)]
        return [normal(width), normal(width), *projections, weight(width, 2 * width), weight(2 * width, width)], [
            normal(*sizes)
        ]
    if program is indexing:
        return [normal(*sizes)], [random.integers(sizes[0], size=sizes[0])]
    if program is product:
        return [weight(*sizes), weight(*sizes)], []
    return [normal(*sizes)], []
