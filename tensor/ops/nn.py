"""The functions of `tensor.nn`, and the fused primitives that they and their derivatives are made of."""

import math
from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, reduced_count
from tensor.engine.backends import device_of, library_of
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import ARITHMETIC, FLOATING
from tensor.engine.promotion import FLOAT32, INT64, widened
from tensor.engine.storage import is_on_producer, is_traced
from tensor.ops.data_types import astype, to_device
from tensor.ops.elementwise import exp, log, logaddexp, sqrt
from tensor.ops.manipulation import RESHAPE
from tensor.ops.operands import Axis, cast, in_working_precision, not_scalar, real_tensor, rounded_like
from tensor.ops.random import as_key, as_probability, uniform
from tensor.ops.searching import WHERE
from tensor.ops.statistical import MAX, SUM

_LONG_ROW = 128  # a fused op runs row by row, which costs more than a second pass if the rows are short
SATURATED = 1e4  # beyond this a sigmoid is 0 or 1 in every float dtype
TANH_SCALE = math.sqrt(2 / math.pi)
TANH_CUBIC = 0.044715
# The normal distribution function is (1 + tanh(x * p(x * x))) / 2, to within float32's rounding, for the polynomial p
# with these coefficients, the highest first. SciPy's function is not vectorised, and takes ten times as long.
_NORMAL_COEFFICIENTS = (
    1.50142105e-09,
    -1.22565142e-07,
    3.83344911e-06,
    -5.45190418e-05,
    -3.47120145e-05,
    0.0363353538,
    0.797884273,
)


def _normal_cdf(xp: Any, x: Any) -> Any:
    library = library_of(xp)
    if library == "torch":
        return 0.5 * (x * -math.sqrt(0.5)).erfc()
    if library == "jax":
        from jax.scipy.special import ndtr as traced_ndtr

        return traced_ndtr(x)
    if x.dtype == np.float32:
        square = x * x
        polynomial = square * _NORMAL_COEFFICIENTS[0] + _NORMAL_COEFFICIENTS[1]
        for coefficient in _NORMAL_COEFFICIENTS[2:]:
            polynomial = polynomial * square + coefficient
        return xp.tanh(polynomial * x) * 0.5 + 0.5
    from scipy.special import ndtr  # CuPy's arrays take it to their own

    return ndtr(x)


def _gelu_slope(xp: Any, x: Any) -> Any:
    return xp.exp(x * x * -0.5) * x * (1 / math.sqrt(2 * math.pi)) + _normal_cdf(xp, x)


def _tanh_gelu(xp: Any, x: Any) -> Any:
    return (xp.tanh((x * x * (TANH_SCALE * TANH_CUBIC) + TANH_SCALE) * x) * 0.5 + 0.5) * x


def _silu(xp: Any, x: Any) -> Any:
    finite = x.clamp(min=-SATURATED) if library_of(xp) == "torch" else xp.maximum(x, -SATURATED)
    return finite / (xp.exp(-x) + 1)


def _silu_slope(xp: Any, x: Any) -> Any:
    is_torch = library_of(xp) == "torch"
    x = x.clamp(-SATURATED, SATURATED) if is_torch else xp.minimum(xp.maximum(x, -SATURATED), SATURATED)
    sigmoid = 1 / (xp.exp(-x) + 1)
    return ((1 - sigmoid) * x + 1) * sigmoid


RELU = Primitive("relu", lambda xp, x: xp.maximum(x, xp.zeros_like(x)), ARITHMETIC)
# `values` where `gate` is positive or NaN, and zero elsewhere even if they are not finite.
KEEP_POSITIVE = Primitive(
    "keep_positive", lambda xp, values, gate: xp.where(gate <= 0, xp.zeros_like(values), values), FLOATING
)
SIGMOID = Primitive("sigmoid", lambda xp, x: 1 / (xp.exp(-x) + 1), FLOATING)
GELU = Primitive("gelu", lambda xp, x: _normal_cdf(xp, x) * x, FLOATING)
GELU_SLOPE = Primitive("gelu_slope", _gelu_slope, FLOATING)
TANH_GELU = Primitive("tanh_gelu", _tanh_gelu, FLOATING)
SILU = Primitive("silu", _silu, FLOATING)
SILU_SLOPE = Primitive("silu_slope", _silu_slope, FLOATING)
SOFTPLUS = Primitive("softplus", lambda x: logaddexp(x, 0), FLOATING)
EXP_OF_DIFFERENCE = Primitive("exp_of_difference", lambda xp, x1, x2: xp.exp(x1 - x2), FLOATING)
SCALED_DIFFERENCE = Primitive("scaled_difference", lambda xp, x1, x2, scale: (x1 - x2) * scale, FLOATING)
SIGMOID_GRADIENT = Primitive("sigmoid_gradient", lambda xp, values, sigmoid: (1 - sigmoid) * sigmoid * values, FLOATING)


def sum_of_products(x1: Tensor, x2: Tensor, axis: tuple[int, ...]) -> Tensor:
    """`sum(x1 * x2)` for arrays of one shape, with the axes kept. Long rows on the host need no array of products."""
    if axis == (x1.ndim - 1,) and x1.shape[-1] >= _LONG_ROW and not (is_traced(x1) or is_on_producer(x1)):
        return (x1[..., None, :] @ x2[..., None])[..., 0]
    return SUM(x1 * x2, axis, True)


def _softmax(x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    if not x.size or not x.ndim:
        return exp(x - x)
    peak = MAX(x, axis, True)
    exponentials = EXP_OF_DIFFERENCE(x, peak) if x.shape[-1] >= _LONG_ROW else exp(x - peak)
    exponentials *= 1 / SUM(exponentials, axis, True)
    return exponentials


def _log_softmax(x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    if not x.size:
        return +x
    shifted = x - MAX(x, axis, True)
    shifted -= log(SUM(exp(shifted), axis, True))
    return shifted


def _logsumexp(x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    if not x.size:
        return log(SUM(x, axis, True))
    peak = MAX(x, axis, True)
    peak = WHERE(abs(peak) == math.inf, 0, peak)
    return log(SUM(EXP_OF_DIFFERENCE(x, peak), axis, True)) + peak


def _standardize(x: Tensor, *, axis: tuple[int, ...], eps: float) -> tuple[Tensor, Tensor]:
    count = reduced_count(x.shape, axis)
    centered = x - SUM(x, axis, True) / count
    scale = 1 / sqrt(sum_of_products(centered, centered, axis) / count + eps)
    centered *= scale
    return centered, scale


SOFTMAX = Primitive("softmax", _softmax, FLOATING)
LOG_SOFTMAX = Primitive("log_softmax", _log_softmax, FLOATING)
LOGSUMEXP = Primitive("logsumexp", _logsumexp, FLOATING)  # keeps the axes
STANDARDIZE = Primitive("standardize", _standardize, FLOATING)  # also returns one over the standard deviation


def _pick(xp: Any, scores: Any, labels: Any) -> Any:
    if library_of(xp) == "jax":  # a label that is out of range gives NaN, until the jitted call raises
        labels = xp.where(labels < 0, scores.shape[-1], labels)
        return xp.take_along_axis(scores, labels[..., None], axis=-1, mode="fill")[..., 0]
    if xp is np and np.any((labels < 0) | (labels >= scores.shape[-1])):
        raise IndexError(f"labels must be in range({scores.shape[-1]}), but span {labels.min()} to {labels.max()}")
    return xp.take_along_axis(scores, xp.astype(labels, xp.int64)[..., None], axis=-1)[..., 0]


def _place(xp: Any, values: Any, labels: Any, *, classes: int) -> Any:
    is_label = labels[..., None] == xp.arange(classes, device=device_of(labels))
    return xp.where(is_label, values[..., None], xp.zeros_like(values[..., None]))


PICK = Primitive("pick", _pick)  # the score at each row's label
PLACE = Primitive("place", _place)  # rows of zeros, with a value at each one's label
TOTAL_PICKED = Primitive(
    "total_picked",
    lambda scores, labels, *, divisor: SUM(PICK(scores, labels), as_axes(None, labels.ndim), False) / divisor,
)


def relu(x: Any, /) -> Tensor:
    """`maximum(x, 0)`, with a gradient of zero at zero."""
    return RELU(real_tensor(x))


def sigmoid(x: Any, /) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return SIGMOID(real_tensor(x))


def gelu(x: Any, /, *, approximate: bool | str = False) -> Tensor:
    """`x` times the normal distribution function of `x`. `approximate=True` or "tanh" gives the tanh form."""
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate must be a bool, 'none' or 'tanh', not {approximate!r}")
    return (TANH_GELU if approximate in (True, "tanh") else GELU)(real_tensor(x))


def silu(x: Any, /) -> Tensor:
    """`x * sigmoid(x)`."""
    return SILU(real_tensor(x))


def softplus(x: Any, /) -> Tensor:
    """`log(1 + exp(x))`, accurate in both tails."""
    return SOFTPLUS(real_tensor(x))


def dropout(key: Any, x: Any, /, rate: Any = 0.5) -> Tensor:
    """`x` with each element zeroed with probability `rate`, and the others divided by `1 - rate`.

    `key` comes from `tensor.random`, and decides which are zeroed. A rate of zero leaves the values as they are.
    """
    key, x = as_key(key), real_tensor(x)
    rate, wide = as_probability("rate", rate, x.shape), in_working_precision(x)
    if not isinstance(rate, Tensor) and rate == 0:
        return rounded_like(+wide, x)
    kept_share = 1 - rate + (rate == 1)  # where nothing is kept, any divisor but zero will do
    if isinstance(rate, Tensor):
        rate, kept_share = cast(rate, FLOAT32), cast(kept_share, wide.dtype)
    is_kept = to_device(uniform(key, x.shape, FLOAT32), x.device) >= rate
    return rounded_like(WHERE(is_kept, wide / kept_share, 0), x)


def softmax(x: Any, /, axis: Axis = -1) -> Tensor:
    """`exp(x)`, scaled to sum to one along `axis`."""
    x = real_tensor(x)
    return SOFTMAX(x, as_axes(axis, x.ndim))


def log_softmax(x: Any, /, axis: Axis = -1) -> Tensor:
    """The logarithm of `softmax`."""
    x = real_tensor(x)
    return LOG_SOFTMAX(x, as_axes(axis, x.ndim))


def logsumexp(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along `axis`."""
    x = real_tensor(x)
    axes = as_axes(axis, x.ndim)
    result = LOGSUMEXP(x, axes)
    return result if keepdims else RESHAPE(result, tuple([n for place, n in enumerate(x.shape) if place not in axes]))


def layer_norm(x: Any, /, weight: Any = None, bias: Any = None, *, axis: Axis = -1, eps: float = 1e-5) -> Tensor:
    """`x` with zero mean and unit variance along `axis`, times `weight`, plus `bias`."""
    x = real_tensor(x)
    wide = widened(x.dtype)
    result = STANDARDIZE(x if wide is x.dtype else astype(x, wide), as_axes(axis, x.ndim), float(eps))[0]
    if weight is not None:
        result = result * weight
    if bias is not None:
        result = result + bias
    return not_scalar(result) if wide is x.dtype else astype(result, x.dtype)


def _loss_of_counted(scores: Tensor, labels: Tensor, ignore_index: Any, reduction: str) -> Tensor:
    if not as_tensor(ignore_index).dtype.kind.endswith("integer") or as_tensor(ignore_index).ndim:
        raise TypeError(f"ignore_index must be one integer, not {ignore_index!r}")
    is_counted = labels != ignore_index
    losses = WHERE(is_counted, -PICK(scores, WHERE(is_counted, labels, 0)), 0)
    if reduction == "none":
        return losses
    return losses.sum() / is_counted.sum() if reduction == "mean" else losses.sum()


def cross_entropy(logits: Any, labels: Any, /, *, reduction: str = "mean", ignore_index: int | None = None) -> Tensor:
    """The negative log-probability of each label. The classes are the last axis of `logits`.

    `labels` holds class indices, in the shape of the other axes. `reduction` is "mean", "sum" or "none". A label that
    equals `ignore_index` has a loss of zero, and does not count towards the mean.
    """
    logits, labels = real_tensor(logits), as_tensor(labels)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if not labels.dtype.kind.endswith("integer"):
        raise TypeError(f"labels are class indices, so they must be integers, not {labels.dtype}")
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ValueError(f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, not {labels.shape}")
    wide = widened(logits.dtype)
    scores = LOG_SOFTMAX(logits if wide is logits.dtype else astype(logits, wide), (labels.ndim,))
    if ignore_index is not None:
        loss = _loss_of_counted(scores, cast(labels, INT64), ignore_index, reduction)
    elif reduction == "none":
        loss = -PICK(scores, labels)
    else:
        loss = TOTAL_PICKED(scores, labels, -labels.size if reduction == "mean" else -1)
    return not_scalar(loss) if wide is logits.dtype else astype(loss, logits.dtype)
