import numpy as np
import pytest
import torch
from torch.nn import functional

import autodiff
import interop
import tensor as xp
from tensor import nn

LABELS = torch.tensor([[4, 0, 4], [1, 2, 3]])
FUNCTIONS = {
    "relu": (nn.relu, torch.relu),
    "sigmoid": (nn.sigmoid, torch.sigmoid),
    "gelu": (nn.gelu, functional.gelu),
    "tanh gelu": (lambda x: nn.gelu(x, approximate="tanh"), lambda x: functional.gelu(x, approximate="tanh")),
    "softmax": (nn.softmax, lambda x: x.softmax(-1)),
    "softmax of columns": (lambda x: nn.softmax(x, axis=1), lambda x: x.softmax(1)),
    "log_softmax": (nn.log_softmax, lambda x: x.log_softmax(-1)),
    "logsumexp": (lambda x: nn.logsumexp(x, axis=(0, 2)), lambda x: x.logsumexp((0, 2))),
    "layer_norm": (
        lambda x: nn.layer_norm(x, x[0, 0], x[1, 1]),
        lambda x: functional.layer_norm(x, (5,), x[0, 0], x[1, 1]),
    ),
    **{
        f"cross_entropy, {reduction}": (
            lambda x, reduction=reduction: nn.cross_entropy(x, LABELS, reduction=reduction),
            lambda x, reduction=reduction: functional.cross_entropy(x.permute(0, 2, 1), LABELS, reduction=reduction),
        )
        for reduction in ("mean", "sum", "none")
    },
}
POINT = torch.randn(2, 3, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
each_function = pytest.mark.parametrize(("ours", "theirs"), FUNCTIONS.values(), ids=FUNCTIONS)


@each_function
@pytest.mark.parametrize(("dtype", "scale"), [(torch.float64, 1), (torch.float32, 2), (torch.float64, 1e4)])
def test_values_and_gradients_equal_torchs(ours, theirs, dtype, scale):
    point = (POINT * scale).to(dtype)
    expected, torch_pull_back = torch.func.vjp(theirs, point)
    result, pull_back = autodiff.vjp(ours, point)
    weights = torch.linspace(-1, 2, expected.numel(), dtype=dtype).reshape(expected.shape)
    torch.testing.assert_close(interop.to_torch((result, pull_back(weights))), (expected, torch_pull_back(weights)))


@each_function
def test_second_derivatives(ours, theirs):
    assert autodiff.gradcheck(ours, POINT, order=2)


@each_function
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_are_rounded_once(ours, theirs, dtype):
    point = POINT.to(dtype)
    rounded = interop.to_torch(ours(xp.asarray(point.float()))).to(dtype)
    torch.testing.assert_close(interop.to_torch(ours(xp.asarray(point))), rounded, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_long_rows(name):
    ours, theirs = FUNCTIONS[name][0], lambda x: functional.layer_norm(x, (300,), x[0, 0], x[1, 1])
    point = torch.randn(2, 3, 300, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(interop.to_torch(ours(point)), point.softmax(-1) if name == "softmax" else theirs(point))
    assert autodiff.gradcheck(ours, point, order=2)


def test_float32_gelu_over_its_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.tensor([-1e30, -1e10, -100, 100, 1e10, 1e30])])
    error = interop.to_torch(nn.gelu(x)) - functional.gelu(x.double())
    assert (error.abs() <= 2e-7 * x.abs()).all()


def test_masked_logits():
    logits = xp.asarray([[0.0, -np.inf], [-np.inf, -np.inf], [np.inf, 0.0]])
    assert nn.logsumexp(logits, axis=1).tolist() == [0, -np.inf, np.inf]
    assert autodiff.grad(nn.cross_entropy)(logits[:1], [0]).tolist() == [[0, 0]]


def test_relu_stops_an_infinite_gradient():
    assert autodiff.grad(lambda x: xp.sum(xp.sqrt(nn.relu(x))))(np.array([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.25]


@pytest.mark.parametrize(
    ("labels", "error"), [([0, 3], IndexError), ([0, -1], IndexError), ([0], ValueError), ([0.0, 1.0], TypeError)]
)
def test_bad_labels_are_refused(labels, error):
    with pytest.raises(error, match="labels"):
        nn.cross_entropy(xp.zeros((2, 3)), labels)


def test_a_batch_whose_labels_are_all_ignored_has_no_gradient():
    loss, gradient = autodiff.value_and_grad(nn.cross_entropy)(xp.zeros((1, 2)), [-100], ignore_index=-100)
    assert np.isnan(loss.item())  # a mean of nothing, as in torch
    assert gradient.tolist() == [[0, 0]]


def test_other_labels_are_still_checked_beside_ignore_index():
    with pytest.raises(IndexError, match="labels"):
        nn.cross_entropy(xp.zeros((2, 3)), [-100, -1], ignore_index=-100)


def test_dropout_zeroes_what_is_not_finite_too():
    x = xp.full(10_000, np.inf)
    assert xp.unique_counts(nn.dropout(xp.random.key(0), x, 0.25)).counts.tolist() == pytest.approx(
        [2500, 7500], abs=150
    )
    assert autodiff.grad(lambda x: nn.dropout(xp.random.key(0), x, 1).sum())(x[:2]).tolist() == [0, 0]
