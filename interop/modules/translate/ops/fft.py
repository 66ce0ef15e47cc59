"""The three transforms that all of `torch.fft` comes down to."""

import math

import jax.numpy as jnp

from interop.modules.translate.ops.table import Array, Axes, translates


def _divisor(lengths: Axes, normalisation: int) -> float:
    """torch numbers them 0 for none, 1 for the root of the length, and 2 for the length."""
    return float(math.prod(lengths) ** (normalisation / 2))


@translates("_fft_c2c")
def _complex_to_complex(x: Array, axes: Axes, normalisation: int, is_forward: bool) -> Array:
    for axis in axes:
        x = jnp.fft.fft(x, axis=axis) if is_forward else jnp.fft.ifft(x, axis=axis, norm="forward")
    return x / _divisor([x.shape[axis] for axis in axes], normalisation)


@translates("_fft_r2c")
def _real_to_complex(x: Array, axes: Axes, normalisation: int, is_one_sided: bool) -> Array:
    last = (jnp.fft.rfft if is_one_sided else jnp.fft.fft)(x, axis=axes[-1])
    return _complex_to_complex(last, axes[:-1], 0, True) / _divisor([x.shape[axis] for axis in axes], normalisation)


@translates("_fft_c2r")
def _complex_to_real(x: Array, axes: Axes, normalisation: int, length: int) -> Array:
    x = jnp.fft.irfft(_complex_to_complex(x, axes[:-1], 0, False), length, axes[-1], norm="forward")
    return x / _divisor([x.shape[axis] for axis in axes], normalisation)
