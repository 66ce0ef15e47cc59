"""Ops that draw random numbers. They have torch's distributions, but not the numbers that torch would draw."""

from typing import Any

import jax
import jax.numpy as jnp
import torch

from interop.modules.translate import schemas
from interop.modules.translate.ops.table import Array, cast, compute_dtype, translates


def is_random(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """torch also tags the ops that are random only with dropout, or in training."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    arguments = schemas.by_name(op, args, kwargs)
    return arguments.get("dropout_p") != 0 and False not in (arguments.get("train"), arguments.get("training"))


def split_key(key: Array, number: int) -> Array:
    return jax.random.fold_in(key, number)


@translates("rand rand_like")
def _rand(*_: Any, out: Any, key: Array) -> Array:
    return jax.random.uniform(key, out.shape, out.dtype)


@translates("uniform")
def _uniform(x: Array, low: float, high: float, *, key: Array) -> Array:
    return jax.random.uniform(key, x.shape, x.dtype, low, high)


@translates("randn randn_like")
def _randn(*_: Any, out: Any, key: Array) -> Array:
    return jax.random.normal(key, out.shape, compute_dtype(out.dtype))


@translates("normal", widens=True)
def _normal(mean: Any, deviation: Any, *_: Any, out: Any, key: Array) -> Array:
    """torch gives it no gradient, unlike `rsample`."""
    return jax.lax.stop_gradient(mean + deviation * _randn(out=out, key=key))


@translates("normal_functional")
def _normal_like(x: Array, mean: float, deviation: float, *, out: Any, key: Array) -> Array:
    return _normal(mean, deviation, out=out, key=key)


@translates("bernoulli", widens=True)
def _bernoulli(x: Array, probability: Any = None, *, key: Array) -> Array:
    return jax.random.uniform(key, x.shape, jnp.float32) < (x if probability is None else probability)


@translates("native_dropout", widens=True)
def _dropout(x: Array, rate: float, is_training: bool | None, *, key: Array = None) -> tuple[Array, Array]:
    if key is None:
        return x, jnp.ones(x.shape, bool)
    mask = _bernoulli(x, 1 - rate, key=key)
    return x * mask * (0 if rate == 1 else 1 / (1 - rate)), mask


@translates("rrelu_with_noise_functional", widens=True)
def _random_leaky_relu(x: Array, noise: Array, low: float, high: float, *_: Any, key: Array = None) -> Any:
    slopes = jnp.where(x > 0, 1, (low + high) / 2 if key is None else _uniform(x, low, high, key=key))
    return x * slopes, noise if key is None else slopes


@translates("randint.default randint.generator")
def _randint(high: int, shape: Any, *, out: Any, key: Array) -> Array:
    return _randint_from(0, high, shape, out=out, key=key)


@translates("randint.low randint.low_generator")
def _randint_from(low: int, high: int, shape: Any, *, out: Any, key: Array) -> Array:
    return jax.random.randint(key, out.shape, low, high)


@translates("randint_like.default randint_like.low_dtype")
def _randint_like(x: Array, *bounds: int, out: Any, key: Array) -> Array:
    return _randint_from(bounds[0] if len(bounds) == 2 else 0, bounds[-1], x.shape, out=out, key=key)


@translates("randperm")
def _permutation(count: int, *, key: Array) -> Array:
    return jax.random.permutation(key, count)


@translates("exponential", widens=True)
def _exponential(x: Array, rate: float, *, key: Array) -> Array:
    """Never zero, since `gumbel_softmax` takes its logarithm."""
    return -jnp.log(jax.random.uniform(key, x.shape, x.dtype, jnp.finfo(x.dtype).tiny)) / rate


@translates("cauchy", widens=True)
def _cauchy(x: Array, median: float, scale: float, *, key: Array) -> Array:
    return median + scale * jax.random.cauchy(key, x.shape, x.dtype)


@translates("poisson", widens=True)
def _poisson(rate: Array, generator: None, *, key: Array) -> Array:
    return jax.random.poisson(key, jax.lax.stop_gradient(rate))


@translates("_standard_gamma", widens=True)
def _gamma(concentration: Array, generator: None, *, key: Array) -> Array:
    """Both frameworks differentiate a sample implicitly, through the distribution function."""
    sample = jax.random.gamma(key, concentration, dtype=concentration.dtype)
    return jnp.maximum(sample, jnp.finfo(sample.dtype).tiny)


@translates("_sample_dirichlet", widens=True)
def _dirichlet(concentration: Array, generator: None, *, key: Array) -> Array:
    sample, limits = jax.nn.softmax(jax.random.loggamma(key, concentration)), jnp.finfo(concentration.dtype)
    return jnp.clip(sample, limits.tiny, 1 - limits.epsneg)


@translates("multinomial", widens=True)
def _multinomial(weights: Array, count: int, replaces: bool, *, key: Array) -> Array:
    logits = jnp.log(jax.lax.stop_gradient(weights))
    if replaces:
        return jax.random.categorical(key, logits[..., None, :], shape=(*logits.shape[:-1], count))
    return jax.lax.top_k(logits + cast(jax.random.gumbel(key, logits.shape), logits.dtype), count)[1]
