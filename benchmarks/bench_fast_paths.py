"""Whether each group of fast paths earns its lines: whole programs with it, against the same without it.

`python -m benchmarks.bench_fast_paths [GROUP ...]` times only the named groups of `tensor/fastpaths/table.py`.
"""

import sys
import time

import numpy as np

import autodiff
import tensor as xp
from benchmarks import models
from benchmarks.bench_tape import SIZES, tape_step
from benchmarks.timing import Results, race
from tensor.fastpaths import table

AT_LEAST = 1.3


def normal(*shape, dtype="float32"):
    return xp.asarray(np.random.default_rng(shape).normal(size=shape).astype(dtype), copy=True)


def model(program, size_class):
    size = SIZES[program][size_class]
    return f"{program.__name__} {size}", lambda: tape_step(program, *models.arguments_for(program, *size))


def gradient_of(name, loss, *shapes, dtype="float32"):
    def make():
        arrays, gradient = [normal(*shape, dtype=dtype) for shape in shapes], autodiff.grad(loss)
        return lambda _: gradient(*arrays)

    return name, make


def logistic_regression(weights, inputs):
    return xp.mean(xp.logaddexp(0, -(inputs @ weights)))


def gelu_layer(weights, inputs):
    return xp.mean(xp.nn.gelu(inputs @ weights))


def leaky_layer(weights, inputs):
    hidden = inputs @ weights
    return xp.mean(xp.where(hidden > 0, hidden, hidden * 0.01))


def polynomial_fit(c, x):
    return xp.mean((c[0] + c[1] * x + c[2] * x**2 + c[3] * x**3 + c[4] * x**4 - xp.sin(x)) ** 2)


def sliced_wasserstein(points, others, directions):
    return xp.mean(xp.square(xp.sort(directions @ points.T) - xp.sort(directions @ others.T)))


def spectral_loss(signals, targets):
    return xp.mean(xp.abs(xp.abs(xp.fft.rfft(signals)) - xp.abs(xp.fft.rfft(targets))))


def slater_determinants(orbitals, features):
    return xp.sum(xp.square(xp.linalg.det(xp.tanh(features @ orbitals))))


def mixed_precision_layer(weights, inputs):
    return xp.mean(xp.astype(xp.nn.relu(inputs @ weights) * 0.5 + inputs, xp.float32))


def time_steps(_):
    """A damped oscillator, with each state stored in a table."""
    states, position, velocity = xp.zeros((200, 2, 16)), xp.ones(16), xp.zeros(16)
    for step in range(200):
        velocity = velocity * 0.99 - position * 0.01
        position = position + velocity
        states[step, 0], states[step, 1] = position, velocity


SMALL, MEDIUM, LARGE = range(3)
PROGRAMS = {
    "ufuncs": [model(models.elementwise_chain, SMALL)],
    "fused": [model(models.transformer_block, LARGE), gradient_of("a GELU layer", gelu_layer, (64, 256), (4096, 64))],
    "selections": [model(models.mlp, SMALL), gradient_of("a leaky ReLU layer", leaky_layer, (64, 256), (4096, 64))],
    "powers": [gradient_of("a polynomial fit", polynomial_fit, (5,), (100_000,))],
    "logaddexp": [gradient_of("logistic regression", logistic_regression, (10,), (100_000, 10))],
    "casts": [gradient_of("a float16 layer", mixed_precision_layer, (64, 64), (4096, 64), dtype="float16")],
    "filling": [model(models.product, SMALL), model(models.elementwise_chain, SMALL)],
    "assignment": [("time steps", lambda: time_steps)],
    "views": [model(models.attention, SMALL)],
    "reductions": [model(models.reductions, SMALL), model(models.reductions, LARGE)],
    "matmul": [model(models.mlp, SMALL), model(models.attention, LARGE), model(models.transformer_block, LARGE)],
    "rows": [model(models.indexing, MEDIUM)],
    "labels": [model(models.mlp, SMALL)],
    "sorting": [gradient_of("sliced Wasserstein", sliced_wasserstein, (5000, 3), (5000, 3), (20, 3))],
    "fft": [gradient_of("a spectral loss", spectral_loss, (256, 2048), (256, 2048))],
    "cofactors": [gradient_of("Slater determinants", slater_determinants, (32, 16), (256, 16, 32))],
}


def seconds_with_and_without(group, step):
    def contender(without):
        def run(calls):
            table.register(without=without)
            for call in range(calls):
                step(call)

        return run

    def after_a_rest():
        time.sleep(0.15 if once > 0.005 else 0)  # BLAS's idle threads spin, and would take a core from the next turn
        return [calls]

    (once,) = race([step], lambda: range(1), rounds=1)
    calls = max(2, int(0.02 / once))
    return [seconds / calls for seconds in race([contender(()), contender((group,))], after_a_rest, rounds=5)]


if __name__ == "__main__":
    results = Results("Whole programs; a group needs one row that is met")
    for group in sys.argv[1:] or table.GROUPS:
        for name, make_step in PROGRAMS[group]:
            results.add(name, f"without {group}", *seconds_with_and_without(group, make_step()), AT_LEAST)
    results.show()
