"""Models train on torch's own memory, and their gradients equal torch's at each step."""

import pytest
import torch

import autodiff
import interop
import tensor as xp
from benchmarks import models
from tensor.engine.storage import on_producer

RUNNERS = {
    "numpy": (lambda function: function, lambda x: x),
    "jit": (autodiff.jit, lambda x: x),
    "the producer's namespace": (lambda function: function, on_producer),
}


@pytest.mark.parametrize(("wrap", "place"), RUNNERS.values(), ids=RUNNERS)
@pytest.mark.parametrize(("program", "sizes"), [(models.mlp, (16, 12)), (models.transformer_block, (2, 5, 8))])
def test_training(program, sizes, wrap, place):
    variables, others = models.arguments_for(program, *sizes)
    parameters = [torch.nn.Parameter(torch.tensor(array)) for array in variables]
    others = [torch.tensor(array) for array in others]
    weights, data = ([place(x) for x in interop.to_tensor(group)] for group in (parameters, others))
    step = wrap(autodiff.value_and_grad(lambda weights, data: program(models.tensor_ops(), *weights, *data)))

    losses = []
    for _ in range(10):
        expected = program(models.torch_ops(), *parameters, *others)
        loss, gradients = step(weights, data)
        torch.testing.assert_close(interop.to_torch(loss), expected.detach())
        torch.testing.assert_close(interop.to_torch(gradients), torch.autograd.grad(expected, parameters))
        for weight, gradient in zip(weights, gradients, strict=True):
            weight -= 0.05 * gradient  # which moves torch's parameters too
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


def test_a_cnn_with_dropout_trains_under_jit():
    """It tells horizontal bars from vertical ones."""
    keys = xp.random.split(xp.random.key(0), 4)
    labels = xp.arange(32) % 2
    bars = xp.eye(8)[xp.arange(32) // 2 % 8]
    images = xp.where(labels[:, None, None] == 0, bars[:, None, :], bars[:, :, None])[:, None]
    images = images + 0.1 * xp.random.normal(keys[0], images.shape)
    weights = {"conv": xp.random.normal(keys[1], (4, 1, 3, 3)) / 3, "dense": xp.random.normal(keys[2], (36, 2)) / 6}

    def logits(weights, images, key=None):
        features = xp.nn.max_pool(xp.nn.relu(xp.nn.conv(images, weights["conv"])), 2).reshape(len(images), -1)
        return (features if key is None else xp.nn.dropout(key, features, 0.25)) @ weights["dense"]

    def step(weights, key):
        key, used = xp.random.split(key)
        loss, gradients = autodiff.value_and_grad(lambda w: xp.nn.cross_entropy(logits(w, images, used), labels))(
            weights
        )
        return interop.map_arrays(lambda w, g: w - 0.3 * g, weights, gradients), key, loss

    compiled, key = autodiff.jit(step), keys[3]
    first = compiled(weights, key)
    torch.testing.assert_close(*interop.to_torch((first[::2], step(weights, key)[::2])))
    assert compiled(weights, first[1])[2] != first[2]  # another key, another mask
    for _ in range(300):
        weights, key, _ = compiled(weights, key)
    assert xp.nn.cross_entropy(logits(weights, images), labels) < first[2] / 4
    assert xp.all(xp.argmax(logits(weights, images), axis=1) == labels)
