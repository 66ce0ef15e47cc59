"""Random draws beside NumPy's generator, and a Gaussian process and the layers of `tensor.nn` beside torch.

`python -m benchmarks.bench_layers [WORD ...]` times only the rows that have one of the words.
"""

import math
import sys
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import autodiff
import tensor as xp
from benchmarks.timing import Results, race
from tensor import nn, random, special

RNG = np.random.default_rng(0)
KEY = random.key(0)
MILLION = 10**6


def draws():
    for name in ("float64", "float32"):
        ours, peer = partial(random.normal, KEY, MILLION, name), partial(RNG.standard_normal, MILLION, name)
        yield f"a million normal numbers, {name}", ours, peer, 1 / 3
    yield "ten normal numbers", partial(random.normal, KEY, 10), partial(RNG.standard_normal, 10), None
    yield "a million uniform numbers", partial(random.uniform, KEY, MILLION), partial(RNG.random, MILLION), None
    ours, peer = partial(random.integers, KEY, 0, 1000, MILLION), partial(RNG.integers, 0, 1000, MILLION)
    yield "a million integers", ours, peer, None
    ours, peer = partial(random.permutation, KEY, MILLION), partial(RNG.permutation, MILLION)
    yield "a permutation of a million", ours, peer, None


def with_gradients(ours, theirs, *arrays):
    """A call for each library that gives the gradients of a loss by all the arrays."""
    tensors, leaves = [xp.asarray(x) for x in arrays], [torch.tensor(x, requires_grad=True) for x in arrays]
    gradient = autodiff.value_and_grad(ours, tuple(range(len(arrays))))
    return lambda: gradient(*tensors), lambda: torch.autograd.grad(theirs(*leaves), leaves)


def marginal_likelihood(library, count):
    """The negative log marginal likelihood of a Gaussian process, as a function of its kernel's log-parameters."""
    points = np.random.default_rng(0).normal(size=(count, 3))
    distances = library.asarray(((points[:, None] - points) ** 2).sum(-1))
    targets, identity = library.asarray(np.sin(points[:, :1])), library.asarray(np.eye(count))

    def loss(parameters):
        scale, length, noise = library.exp(parameters)
        factor = library.linalg.cholesky(scale * library.exp(distances * (-0.5 / length**2)) + noise * identity)
        whitened = library.linalg.solve_triangular(factor, targets, upper=False)
        log_determinant = 2 * library.log(library.linalg.diagonal(factor)).sum()
        return ((whitened * whitened).sum() + log_determinant + count * math.log(2 * math.pi)) / 2

    return loss


def gaussian_processes():
    for count in (100, 600, 1500):
        losses = marginal_likelihood(xp, count), marginal_likelihood(torch, count)
        calls = with_gradients(*losses, np.array([0.0, 0.0, -2.0]))
        yield f"a Gaussian process's marginal likelihood, {count} points", *calls, 1 if count == 600 else None


def layer(name, ours, theirs, *shapes, **options):
    arrays = [RNG.uniform(0.1, 1, shape).astype(np.float32) for shape in shapes]
    losses = [lambda *x, function=function: (function(*x, **options) ** 2).sum() for function in (ours, theirs)]
    return f"{name}, {' by '.join(map(str, shapes))}", *with_gradients(*losses, *arrays), None


def layers():
    images, rows = (64, 16, 28, 28), (512, 1024)
    yield layer("conv", nn.conv, functional.conv1d, (32, 32, 512), (32, 32, 5))
    yield layer("conv", nn.conv, functional.conv2d, (2, 3, 8, 8), (4, 3, 3, 3))
    yield layer("conv", nn.conv, functional.conv2d, (64, 1, 28, 28), (16, 1, 5, 5))
    yield layer("conv", nn.conv, functional.conv2d, (64, 16, 14, 14), (32, 16, 3, 3), padding=1)
    yield layer("conv", nn.conv, functional.conv2d, (8, 64, 56, 56), (64, 64, 3, 3), padding=1)
    yield layer("conv, stride 2", nn.conv, functional.conv2d, (32, 128, 8, 8), (256, 128, 3, 3), stride=2, padding=1)
    yield layer("conv, depthwise", nn.conv, functional.conv2d, (16, 32, 28, 28), (32, 1, 3, 3), groups=32)
    yield layer("conv", nn.conv, functional.conv3d, (4, 8, 16, 16, 16), (16, 8, 3, 3, 3))
    yield layer("max_pool 2", nn.max_pool, functional.max_pool2d, images, kernel_size=2)
    yield layer("max_pool 3, stride 2", nn.max_pool, functional.max_pool2d, images, kernel_size=3, stride=2, padding=1)
    yield layer("avg_pool 2", nn.avg_pool, functional.avg_pool2d, images, kernel_size=2)
    reflected = partial(xp.pad, pad_width={2: 2, 3: 2}, mode="reflect")
    yield layer("pad, reflect", reflected, partial(functional.pad, pad=(2,) * 4, mode="reflect"), images)
    yield layer("dropout", partial(nn.dropout, KEY), functional.dropout, rows)
    yield layer("silu", nn.silu, functional.silu, rows)
    yield layer("softplus", nn.softplus, functional.softplus, rows)
    for name in ("erf", "gammaln", "log_ndtr"):
        yield layer(f"special.{name}", getattr(special, name), getattr(torch.special, name), rows)


def main(words):
    results = Results("Draws, and losses with their gradients")
    for against, rows in (("NumPy", draws), ("torch", gaussian_processes), ("torch", layers)):
        for work, ours, peer, at_least in rows():
            if not words or any(word in work for word in words):
                contenders = [lambda _, call=call: call() for call in (ours, peer)]
                results.add(work, against, *race(contenders, lambda: range(2), rounds=5), at_least)
    results.show()


if __name__ == "__main__":
    main(sys.argv[1:])
