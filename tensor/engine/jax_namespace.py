"""`jax.numpy` for our kernels, with other forms of the functions that XLA would compile to wrong values."""

import functools
import types
from collections.abc import Callable
from typing import Any

EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh")


def opaque(x: Any) -> Any:
    """`x` after an op that changes nothing, also in its derivative. XLA's rewrites and YNNPACK's fusions stop at it."""
    import jax
    import jax.numpy as jnp

    if not isinstance(x, jax.Array) or not jnp.issubdtype(x.dtype, jnp.floating) or x.dtype.itemsize < 2:
        return x
    limits = jnp.finfo(x.dtype)
    return jax.lax.reduce_precision(x, limits.nexp, limits.nmant)


@functools.cache
def jax_namespace() -> Any:
    import jax
    import jax.numpy as jnp

    def divide(x1: Any, x2: Any) -> Any:
        # These choices change no quotient, but hide the operands from XLA. It would make `a / (b * c)` of `a / b / c`,
        # which can overflow, and multiply by a scalar's reciprocal, which makes 49 / 49 less than 1.
        is_nan = jnp.isnan(x1) | jnp.isnan(x2)
        return jnp.divide(jnp.where(is_nan, x1 + x2, x1), jnp.where(is_nan, 1, x2))

    def astype(x: Any, dtype: Any, **options: Any) -> Any:
        """XLA would turn a product with a cast bool into a choice, in which zero times NaN is zero."""
        cast = jnp.astype(x, dtype, **options)
        return opaque(cast) if x.dtype == bool else cast

    def keeping_nan(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Where a branch of a `where` is a constant NaN, its exponential can compile to anything at all."""
        return lambda x: jnp.where(jnp.isnan(x), x, function(x)) if x.dtype.kind != "c" else function(x)

    mended: dict[str, Any] = {"divide": divide, "astype": astype}
    if jax.version.__version_info__ < (0, 12):
        mended |= {name: keeping_nan(getattr(jnp, name)) for name in EXPONENTIALS}
    return types.SimpleNamespace(**vars(jnp) | mended)
