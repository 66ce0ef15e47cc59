"""Softmax, attention, normalisation and losses."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from interop.modules.translate.ops.table import (
    Array,
    Axes,
    along_axis,
    differentiate_decompositions,
    gradients,
    translates,
)

differentiate_decompositions("_weight_norm_interface mse_loss glu")
translates("_softmax", widens=True)(along_axis(lambda x, axis, _: jax.nn.softmax(x, axis)))
translates("_log_softmax", widens=True)(along_axis(lambda x, axis, _: jax.nn.log_softmax(x, axis)))


@translates("_safe_softmax", widens=True)
@along_axis
def _safe_softmax(x: Array, axis: int, dtype: Any = None) -> Array:
    """A row that is masked out whole gives zeros."""
    peak = lax.stop_gradient(x).max(axis, keepdims=True, initial=-jnp.inf)
    is_masked = peak == -jnp.inf
    weights = jnp.exp(x - jnp.where(is_masked, 0, peak))
    return weights / jnp.where(is_masked, 1, weights.sum(axis, keepdims=True))


@translates("_scaled_dot_product_flash_attention_for_cpu", widens=True)
def _attention(
    query: Array, key_: Array, value: Array, dropout: float, is_causal: bool, *, attn_mask: Array, scale: float | None
) -> tuple[Array, Array]:
    """torch takes this path only without dropout."""
    if key_.shape[-3] != query.shape[-3]:
        key_, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key_, value))
    scores = query @ key_.mT * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = jnp.where(jnp.tri(query.shape[-2], key_.shape[-2], dtype=bool), scores, -jnp.inf)
    if attn_mask is not None:
        scores += attn_mask
    return _safe_softmax(scores, -1) @ value, jax.nn.logsumexp(lax.stop_gradient(scores), -1)


@translates("_scaled_dot_product_flash_attention_for_cpu_backward", widens=True)
def _attention_backward(gradient: Array, *args: Any, **options: Any) -> Any:
    return gradients(lambda *operands: _attention(*operands, *args[5:], **options)[0], args[:3], gradient)


def _moments(x: Array, axes: Axes) -> tuple[Array, Array]:
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


def _affine(x: Array, weight: Array, bias: Array, trailing: int = 0) -> Array:
    x = x if weight is None else x * weight.reshape(weight.shape + (1,) * trailing)
    return x if bias is None else x + bias.reshape(bias.shape + (1,) * trailing)


@translates("native_layer_norm", widens=True)
def _layer_norm(x: Array, shape: Axes, weight: Array, bias: Array, epsilon: float) -> tuple[Array, ...]:
    mean, variance = _moments(x, range(x.ndim - len(shape), x.ndim))
    scale = lax.rsqrt(variance + epsilon)
    return _affine((x - mean) * scale, weight, bias), mean, scale


@translates("native_group_norm", widens=True)
def _group_norm(x: Array, weight: Array, bias: Array, *sizes: Any) -> tuple[Array, ...]:
    batch, channels, area, groups, epsilon = sizes
    grouped = x.reshape(batch, groups, channels // groups * area)
    normalised, mean, scale = _layer_norm(grouped, grouped.shape[2:], None, None, epsilon)
    return _affine(normalised.reshape(x.shape), weight, bias, x.ndim - 2), mean[..., 0], scale[..., 0]


@translates("_native_batch_norm_legit_functional", widens=True)
def _batch_norm_with_update(x: Array, weight: Array, bias: Array, *rest: Any) -> tuple[Array, ...]:
    """The result, what the backward pass saves, and the new running statistics."""
    running_mean, running_variance, is_training, momentum, epsilon = rest
    if not is_training:
        scale = lax.rsqrt(running_variance + epsilon)
        normalised = _affine(_affine(x, None, -running_mean, x.ndim - 2), scale, None, x.ndim - 2)
        nothing = jnp.zeros(0)
        return _affine(normalised, weight, bias, x.ndim - 2), nothing, nothing, running_mean, running_variance
    mean, variance = _moments(x, (0, *range(2, x.ndim)))
    scale, count = lax.rsqrt(variance + epsilon), math.prod(x.shape[:1] + x.shape[2:])
    if running_mean is not None:
        running_mean += momentum * (mean.ravel() - running_mean)
        running_variance += momentum * (variance.ravel() * count / (count - 1) - running_variance)
    result = _affine((x - mean) * scale, weight, bias, x.ndim - 2)
    return result, mean.ravel(), scale.ravel(), running_mean, running_variance


@translates("native_batch_norm", widens=True)
def _batch_norm(*args: Any) -> tuple[Array, ...]:
    return _batch_norm_with_update(*args)[:3]


@translates("_native_batch_norm_legit.no_stats", widens=True)
def _batch_norm_without_statistics(x: Array, weight: Array, bias: Array, *options: Any) -> tuple[Array, ...]:
    return _batch_norm(x, weight, bias, None, None, *options)


@translates("nll_loss_forward nll_loss2d_forward", widens=True)
def _nll_loss(x: Array, target: Array, weight: Array, reduction: int, ignored: int) -> tuple[Array, Array]:
    """A class that is out of range gives NaN."""
    axis, counts = min(x.ndim - 1, 1), target != ignored
    classes = jnp.where(counts, jnp.where(target < 0, x.shape[axis], target), 0)
    index = classes.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    weights = jnp.where(counts, 1 if weight is None else weight[classes], 0).astype(x.dtype)
    losses = jnp.where(counts, -jnp.take_along_axis(x, index, axis, mode="fill").reshape(target.shape) * weights, 0)
    total = lax.stop_gradient(weights.sum())
    if reduction == 0:
        return losses if axis else losses.reshape(()), total * (axis == 0)
    return losses.sum() / (total if reduction == 1 else 1), total


def _reduced(losses: Array, reduction: int) -> Array:
    """torch numbers them 0 for none, 1 for the mean and 2 for the sum."""
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()


@translates("multi_margin_loss", widens=True)
def _margin_loss(x: Array, target: Array, power: int, margin: float, weight: Array, reduction: int, *, out: Any) -> Any:
    x, target = jnp.atleast_2d(x), target.reshape(-1, 1)
    excess = jax.nn.relu(margin - jnp.take_along_axis(x, target, 1) + x) ** int(power)
    losses = jnp.where(jnp.arange(x.shape[1]) == target, 0, excess * (1 if weight is None else weight[target]))
    return _reduced(losses.mean(1), reduction).reshape(out.shape)


@translates("multilabel_margin_loss_forward", widens=True)
def _multilabel_margin_loss(x: Array, target: Array, reduction: int, *, out: Any) -> tuple[Array, Array]:
    """A row's labels end at its first -1."""
    x, labels = jnp.atleast_2d(x), jnp.atleast_2d(target)
    counts = (jnp.cumsum(labels < 0, 1) == 0)[:, :, None]
    is_label = (counts & (labels[:, :, None] == jnp.arange(x.shape[1]))).any(1)
    excess = jax.nn.relu(1 - jnp.take_along_axis(x, jnp.maximum(labels, 0), 1)[:, :, None] + x[:, None])
    losses = jnp.where(counts & ~is_label[:, None], excess, 0).sum(1).mean(1)
    return _reduced(losses, reduction).reshape(out.shape), is_label.reshape(target.shape)
