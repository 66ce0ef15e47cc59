"""NumPy programs under `autodiff.grad`, beside the same source under HIPS autograd with its wrapper of NumPy."""

import autograd
import autograd.numpy
import numpy

import autodiff
from benchmarks.timing import Results, race


def logistic_regression(np, rng, size):
    inputs, labels = rng.normal(size=(10 * size, size)), rng.integers(2, size=10 * size).astype(float)

    def loss(weights):
        predictions = 0.5 * (np.tanh(np.dot(inputs, weights) / 20) + 1)
        return -np.sum(np.log(predictions * labels + (1 - predictions) * (1 - labels)))

    return loss, rng.normal(size=size)


def mlp(np, rng, size):
    inputs, targets = rng.normal(size=(size, size)), numpy.eye(size)

    def loss(layers):
        x = inputs
        for weights, bias in layers:
            x = np.tanh(np.dot(x, weights) + bias)
        x = x - np.max(x, axis=1, keepdims=True)
        return -np.mean(targets * (x - np.log(np.sum(np.exp(x), axis=1, keepdims=True))))

    return loss, [(rng.normal(size=(size, size)), rng.normal(size=size)) for _ in range(3)]


def recurrent_network(np, rng, size):
    inputs = rng.normal(size=(20, 4, size))

    def loss(weights):
        state, total = numpy.zeros((4, size)), 0.0
        for x in inputs:
            state = np.tanh(np.dot(np.concatenate([x, state], axis=1), weights))
            total = total + np.sum(np.where(state > 0, state, 0.1 * state) ** 2)
        return total

    return loss, rng.normal(size=(2 * size, size))


def springs(np, rng, size):
    def energy(positions):
        velocities = np.zeros_like(positions)
        for _ in range(10):
            offsets = np.roll(positions, 1, axis=0) - positions
            lengths = np.linalg.norm(offsets, axis=1)
            forces = offsets * np.expand_dims(1 - 1 / lengths, 1)
            velocities = np.clip(velocities + 0.01 * (forces - np.roll(forces, -1, axis=0)), -1, 1)
            positions = positions + 0.01 * velocities
        return np.std(positions) + np.sum(np.square(velocities))

    return energy, rng.normal(size=(size, 3))


def gaussian_process(np, rng, size):
    points, observed, identity = rng.normal(size=(size, 2)), rng.normal(size=size), numpy.eye(size)

    def loss(parameters):
        scaled = points / np.exp(parameters[:2])
        distances = np.sum((np.expand_dims(scaled, 1) - np.expand_dims(scaled, 0)) ** 2, axis=2)
        covariance = np.exp(parameters[2] - distances / 2) + np.exp(parameters[3]) * identity
        return np.dot(observed, np.linalg.solve(covariance, observed)) + np.linalg.slogdet(covariance)[1]

    return loss, rng.normal(size=4)


def gradient_step(program, np, grad, size):
    loss, parameters = program(np, numpy.random.default_rng(0), size)
    gradient = grad(loss)
    return lambda _: gradient(parameters)


results = Results("A NumPy program under grad")
for program in (logistic_regression, mlp, recurrent_network, springs, gaussian_process):
    for size in (8, 32, 256):
        steps = [
            gradient_step(program, *peer, size) for peer in ((numpy, autodiff.grad), (autograd.numpy, autograd.grad))
        ]
        ours, theirs = race(steps, lambda size=size: range(5 if size < 100 else 1))
        results.add(f"{program.__name__} {size}", "HIPS autograd", ours, theirs, at_least=3)
results.show()
