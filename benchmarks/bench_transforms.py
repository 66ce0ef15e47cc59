"""Per-sample gradients beside `torch.func`, and the gradient of a compiled rollout beside `lax.scan` in `jax.jit`."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import autodiff
import interop
import tensor as xp
from benchmarks.bench_tape import after_a_rest
from benchmarks.timing import Results, race

RNG = np.random.default_rng(0)
ROWS = 64
STEPS = 1000


def normal(*shape):
    return (RNG.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def mlp(inputs, width):
    sizes = (inputs, width, width, 10)
    weights = [(normal(after, before), normal(after)) for before, after in pairwise(sizes)]

    def loss(nn, weights, x, label):
        for weight, bias in weights[:-1]:
            x = nn.relu(weight @ x + bias)
        return nn.cross_entropy(weights[-1][0] @ x + weights[-1][1], label)

    return loss, weights, normal(ROWS, inputs)


def cnn(channels, side, filters):
    weights = [
        (normal(filters, channels, 3, 3), normal(filters)),
        (normal(2 * filters, filters, 3, 3), normal(2 * filters)),
        (normal(10, 2 * filters * (side // 4) ** 2), normal(10)),
    ]

    def loss(nn, weights, image, label):
        conv, pool = (F.conv2d, F.max_pool2d) if nn is F else (nn.conv, nn.max_pool)
        x = image[None]
        for weight, bias in weights[:-1]:
            x = pool(nn.relu(conv(x, weight, bias, padding=1)), 2)
        return nn.cross_entropy(weights[-1][0] @ x.reshape(-1) + weights[-1][1], label)

    return loss, weights, normal(ROWS, channels, side, side)


def per_sample_gradients(loss, weights, inputs):
    theirs = interop.to_torch((weights, inputs, RNG.integers(10, size=ROWS)), copy=True)
    ours = interop.to_tensor(theirs)
    with_us = autodiff.vmap(autodiff.grad(lambda *arguments: loss(xp.nn, *arguments)), (None, 0, 0))
    with_torch = torch.func.vmap(torch.func.grad(lambda *arguments: loss(F, *arguments)), (None, 0, 0))
    # In float32, rounding can change which element of a window is the largest.
    wide = interop.map_arrays(lambda x: x.double() if x.is_floating_point() else x, theirs)
    torch.testing.assert_close(interop.to_torch(with_us(*wide)), with_torch(*wide))
    return lambda _: with_us(*ours), lambda _: with_torch(*theirs)


def pendulum(lib, scan, gains, torques):
    def step(state, torque):
        angle, speed = state
        speed = speed + 0.01 * (torque - gains[0] * lib.sin(angle) - gains[1] * speed)
        return (angle + 0.01 * speed, speed), angle * angle

    return lib.sum(scan(step, (gains[2], gains[3]), torques)[1])


def recurrent(lib, scan, weight, inputs):
    def step(state, x):
        state = lib.tanh(state @ weight + x)
        return state, lib.sum(state * state)

    return lib.sum(scan(step, inputs[0] * 0, inputs)[1])


def rollout_gradients(program, *arrays):
    """The first call, which compiles a new function each time, and then later calls; ours and JAX's of each."""
    ours, theirs = interop.to_tensor(arrays, copy=True), jax.device_put(arrays)

    def with_us():
        return autodiff.jit(autodiff.grad(lambda *arguments: program(xp, autodiff.scan, *arguments)))

    def with_jax():
        return jax.jit(jax.grad(lambda *arguments: program(jnp, jax.lax.scan, *arguments)))

    compiled, in_jax = with_us(), with_jax()
    expected = np.asarray(in_jax(*theirs))
    np.testing.assert_allclose(interop.to_numpy(compiled(*ours)), expected, atol=1e-3 * abs(expected).max())
    first = lambda _: with_us()(*ours), lambda _: with_jax()(*theirs).block_until_ready()
    return first, (lambda _: compiled(*ours), lambda _: in_jax(*theirs).block_until_ready())


MODELS = [
    ("MLP, 32-64-64-10", (mlp, 32, 64), 2.0),
    ("MLP, 784-128-128-10", (mlp, 784, 128), 2.0),
    ("CNN, 1x28x28, 8 and 16 filters", (cnn, 1, 28, 8), 1.0),
    ("CNN, 3x32x32, 16 and 32 filters", (cnn, 3, 32, 16), 1.0),
]
ROLLOUTS = [
    ("a pendulum", (pendulum, np.float32([9.8, 0.1, 1, 0]), normal(STEPS))),
    ("an RNN of 32", (recurrent, normal(32, 32) / 2, normal(STEPS, 32))),
    ("16 RNNs of 128", (recurrent, normal(128, 128) / 2, normal(STEPS, 16, 128))),
]


def main():
    results = Results("vmap and scan")
    for name, (make, *sizes), target in MODELS:
        seconds = race(per_sample_gradients(*make(*sizes)), lambda: after_a_rest(4), rounds=7)
        results.add(f"per-sample gradients: {name}", "torch.func", *seconds, target)
    for name, arguments in ROLLOUTS:
        first, later = rollout_gradients(*arguments)
        results.add(f"{STEPS} steps of {name}, first call", "jax.jit", *race(first, lambda: range(1), 3), 1 / 1.3)
        results.add(f"{STEPS} steps of {name}, later calls", "jax.jit", *race(later, lambda: range(5), 7), 1 / 1.3)
    results.show()


if __name__ == "__main__":
    main()
