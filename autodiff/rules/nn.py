"""Derivatives of `tensor.nn`."""

import math

from autodiff.rules.table import define, define_elementwise, define_linear, define_symmetric
from tensor.engine.array import Tensor
from tensor.engine.axes import reduced_count
from tensor.ops import nn
from tensor.ops.elementwise import CLIP_BETWEEN, exp, tanh
from tensor.ops.manipulation import BROADCAST_TO
from tensor.ops.special import EXPIT
from tensor.ops.statistical import SUM

Axes = tuple[int, ...]


def _tanh_gelu_product(g: Tensor, x: Tensor) -> Tensor:
    scaled, cubic = x * nn.TANH_SCALE, x * x * nn.TANH_CUBIC
    gate = tanh(scaled * (cubic + 1))
    return ((1 - gate * gate) * scaled * (cubic * 3 + 1) + gate + 1) * 0.5 * g


def _silu_slope_product(g: Tensor, x: Tensor) -> Tensor:
    x = CLIP_BETWEEN(x, -nn.SATURATED, nn.SATURATED)
    return EXPIT(x) * EXPIT(-x) * (2 - x * tanh(x * 0.5)) * g


def _standardize_gradient(g: tuple[Tensor | None, Tensor | None], out: tuple[Tensor, Tensor], axis: Axes) -> Tensor:
    (by_standard, by_scale), (standard, scale) = g, out
    count = reduced_count(standard.shape, axis)
    along_standard = 0 if by_scale is None else by_scale * scale
    if by_standard is None:
        return standard * (along_standard * scale / -count)
    along_standard = (nn.sum_of_products(by_standard, standard, axis) + along_standard) / count
    return nn.SCALED_DIFFERENCE(by_standard - SUM(by_standard, axis, True) / count, standard * along_standard, scale)


def _softmax_gradient(g: Tensor, out: Tensor, axis: Axes) -> Tensor:
    return nn.SCALED_DIFFERENCE(g, nn.sum_of_products(g, out, axis), out)


define_elementwise(nn.RELU, lambda g, out: nn.KEEP_POSITIVE(g, out))
define_elementwise(nn.KEEP_POSITIVE, lambda g, gate: nn.KEEP_POSITIVE(g, gate), None)
define_elementwise(nn.SIGMOID, lambda g, out: nn.SIGMOID_GRADIENT(g, out))
define_elementwise(
    nn.SIGMOID_GRADIENT,
    lambda g, sigmoid: nn.SIGMOID_GRADIENT(g, sigmoid),
    lambda g, values, sigmoid: (1 - sigmoid * 2) * values * g,
)
define_elementwise(nn.GELU, lambda g, x: nn.GELU_SLOPE(x) * g)
define_elementwise(nn.GELU_SLOPE, lambda g, x: exp(x * x * -0.5) * (2 - x * x) / math.sqrt(2 * math.pi) * g)
define_elementwise(nn.SILU, lambda g, x: nn.SILU_SLOPE(x) * g)
define_elementwise(nn.SILU_SLOPE, _silu_slope_product)
define_elementwise(nn.SOFTPLUS, lambda g, x: EXPIT(x) * g)
define_elementwise(nn.TANH_GELU, _tanh_gelu_product)
define_elementwise(
    nn.SCALED_DIFFERENCE, lambda g, scale: g * scale, lambda g, scale: -g * scale, lambda g, x1, x2: (x1 - x2) * g
)
define_elementwise(nn.EXP_OF_DIFFERENCE, lambda g, out: g * out, lambda g, out: -g * out)

define_symmetric(nn.SOFTMAX, _softmax_gradient)
define(nn.LOG_SOFTMAX, lambda g, out, axis: g - exp(out) * SUM(g, axis, True))
define(nn.LOGSUMEXP, lambda g, x, axis: nn.SOFTMAX(x, axis) * g)
define(nn.STANDARDIZE, _standardize_gradient)
define_linear(nn.PICK, lambda g, labels, scores_shape: nn.PLACE(g, labels, scores_shape[-1]), None)
define_linear(nn.PLACE, lambda g, labels: nn.PICK(g, labels), None)
define_linear(
    nn.TOTAL_PICKED,
    lambda g, labels, divisor, scores_shape: nn.PLACE(
        BROADCAST_TO(g / divisor, labels.shape), labels, scores_shape[-1]
    ),
    None,
)
