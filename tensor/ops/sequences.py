"""The primitive behind `np.convolve` and `np.correlate`.

`conv` would hold every window of a sequence at once, and multiply an infinity by the zeros that it pads with.
"""

import functools
from typing import Any

import numpy as np

from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive
from tensor.engine.operand_rules import FLOATING


def _convolve(xp: Any, a: Any, v: Any, *, mode: Any) -> Any:
    if xp is np and a.ndim == v.ndim == 1:
        return np.convolve(a, v, mode)
    if a.shape[-1] < v.shape[-1]:
        a, v = v, a
    length, taps = a.shape[-1], v.shape[-1]
    count = length + taps - 1 if mode == "full" else length - taps + 1
    stack = np.broadcast_shapes(a.shape[:-1], v.shape[:-1])
    total = xp.zeros_like(xp.broadcast_to(a[..., :1], (*stack, count)))
    if library_of(xp) == "jax":
        return _convolve_in_jax(total, a, v, mode)
    if xp is np:
        a, v = np.broadcast_to(a, (*stack, length)), np.broadcast_to(v, (*stack, taps))
        for row in np.ndindex(stack):
            total[row] = np.convolve(a[row], v[row], mode)
    elif mode == "full":  # torch has no such function, and CuPy's may take an FFT, which spreads a NaN everywhere
        for tap in range(taps):
            total[..., tap : tap + length] += a * v[..., tap, None]
    elif taps <= count:
        for tap in range(taps):
            total += a[..., tap : tap + count] * v[..., -1 - tap, None]
    else:
        v = xp.flip(v, axis=-1)
        for place in range(count):
            total[..., place] = xp.sum(a[..., place : place + taps] * v, axis=-1)
    return total


def _convolve_in_jax(zeros: Any, a: Any, v: Any, mode: str) -> Any:
    from jax import lax
    from jax import numpy as jnp

    def add_tap(tap: Any, total: Any) -> Any:
        part = lax.dynamic_slice_in_dim(total, tap, a.shape[-1], -1) + a * v[..., tap, None]
        return lax.dynamic_update_slice_in_dim(total, part, tap, -1)

    convolve = jnp.vectorize(functools.partial(jnp.convolve, mode=mode, precision="highest"), signature="(n),(m)->(k)")
    if mode == "valid":
        return convolve(a, v)
    # JAX's own pads with zeros, which a tap that is not finite would turn into NaN.
    return lax.cond(
        jnp.isfinite(v).all(), lambda: convolve(a, v), lambda: lax.fori_loop(0, v.shape[-1], add_tap, zeros)
    )


# Along the last axis, in NumPy's mode "full" or "valid". The leading axes broadcast.
CONVOLVE = Primitive("convolve", _convolve, FLOATING)
