"""Programs that some releases of XLA compile to wrong values or to a crash, translated and under `autodiff.jit`."""

import math

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import autodiff
import interop
import tensor as xp
from tests.interop.modules.translate.comparing import assert_close, assert_function_agrees
from tests.isolation import run_isolated


def test_a_large_maximum_keeps_nan():
    def extremes(x):
        clamped = x.clamp(min=0).mean(), torch.minimum(x, -x).sum(1), F.hardtanh(x).sum()
        return x.max(), x.amin(1), x.bfloat16().min().float(), x.norm(math.inf, 0), *clamped

    x = torch.ones(64, 256)
    x[1, 3], x[2, :2] = math.nan, torch.tensor([math.inf, -math.inf])
    for ours, theirs in zip(jax.jit(interop.translate(extremes))(x.numpy()), extremes(x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    for function in (xp.max, xp.min, lambda x: xp.nn.relu(x[:2].repeat(32, 0)).mean()):
        assert math.isnan(autodiff.jit(function)(x.numpy()))


@pytest.mark.parametrize("function", [lambda x: x.amax(0).sum(), torch.max, torch.min])
def test_the_gradient_of_a_maximum_that_is_nan(function):
    x = torch.tensor([[1, math.nan], [0, 2]])
    np.testing.assert_array_equal(
        jax.jit(jax.grad(interop.translate(function)))(x.numpy()), torch.func.grad(function)(x)
    )
    assert_function_agrees(function, torch.tensor([[1.0, 2], [1, 2]]))


def assigned(x, mask):
    x = x * 1
    x[mask[:, 0]] = math.nan
    return x


@pytest.mark.parametrize("width", [3, 256])
def test_the_exponential_of_a_chosen_nan(width):
    x, mask = np.ones((64, width), np.float32), np.arange(64)[:, None] > 0

    def in_torch(x, mask):
        whole = torch.where(mask.expand_as(x), torch.full_like(x, math.nan), x)
        return x.masked_fill(mask, math.nan), torch.where(~mask, x, torch.tensor(math.nan)), whole, assigned(x, mask)

    def in_tensors(x, mask):
        return xp.where(mask, math.nan, x), assigned(x, mask)

    for place in range(4):
        for after in (torch.exp, torch.cosh, lambda x: x.softmax(1)):
            translated = interop.translate(lambda x, mask, f=after, n=place: f(in_torch(x, mask)[n]))
            assert (np.isnan(jax.jit(translated)(x, mask)) == mask).all()
    for place in range(2):
        for after in (xp.exp, xp.cosh, xp.nn.softmax):
            assert (np.isnan(autodiff.jit(lambda *x, f=after, n=place: f(in_tensors(*x)[n]))(x, mask)) == mask).all()


def test_forward_mode_through_many_axes():
    x = torch.linspace(-1, 1, 6).view(2, 1, 1, 1, 1, 3)
    translated = interop.translate(lambda x: x.median(0).values.clamp(max=0))
    assert_close(jax.jacfwd(translated)(x.numpy()), jax.jacrev(translated)(x.numpy()))


def test_checked_ops_and_short_floats_on_many_axes():
    def function(x, index):
        in_8_bits, normal = x.to(torch.float8_e4m3fn).float(), torch.distributions.Normal(x, 1.0)
        return x.gather(5, index), x.scatter_add(5, index, x), in_8_bits, normal.log_prob(x / 2)

    x, index = torch.tensor([256, 448, 2**-7]).view(1, 1, 1, 1, 1, 3), torch.tensor([2, 0, 0]).view(1, 1, 1, 1, 1, 3)
    for ours, theirs in zip(interop.translate(function)(x, index), function(x, index), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6)


def test_a_product_with_a_mask_keeps_nan():
    x = np.array([math.nan, math.inf, -1, 2], np.float32)
    for compiled in (autodiff.jit, lambda function: jax.jit(interop.translate(function))):
        np.testing.assert_array_equal(compiled(lambda x: x * (x < 0))(x), [math.nan, math.nan, -1, 0])


def test_products_of_seven_axes_and_convolutions_that_pad_a_whole_kernel():
    run_isolated("""
import numpy as np, torch
import autodiff, tensor
from torch import nn
from tests.interop.modules.translate.comparing import assert_module_agrees

class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = nn.Parameter(torch.randn(2, 1, 9, 8, 8, 12, 16))
        self.flow = nn.Parameter(torch.randn(2, 2, 9, 1, 1, 12, 16))

    def forward(self):
        return (self.mask.softmax(2) * self.flow).sum(2), self.flow.median(2).values

assert_module_agrees(Weighted())
x = np.ones((3, 1, 2, 2, 8, 8, 8), np.float32)
assert (autodiff.jit(lambda x, y: tensor.sum(x * y, axis=3))(x, x + 1) == 4).all()
for groups in (1, 2, 4):
    for kind, kernel, space in ((nn.Conv2d, (3, 2), (4, 16)), (nn.ConvTranspose2d, (5, 2), (3, 8))):
        layers = nn.Conv2d(4, 4, 1), kind(4, 4, kernel, 2, 1, groups=groups)  # the second's input has a gradient
        assert_module_agrees(nn.Sequential(*layers), torch.randn(2, 4, *space))
""")
