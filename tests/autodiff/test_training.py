"""Models train on torch's own memory, and their gradients equal torch's at each step."""

import pytest
import torch

import autodiff
import interop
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
