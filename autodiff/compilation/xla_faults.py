"""Works round faults of XLA's CPU compiler in some releases of jaxlib.

From 0.10.2 until 0.12, XLA hands a large reduction to YNNPACK, with the elementwise ops before it. There a maximum or a
minimum loses NaN, and arrays of seven axes can crash the process (jax-ml/jax#39257 and #40412).
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FEWEST_UNSAFE_AXES = 6  # `vmap` may add the seventh

_WITHOUT_FUSED_REDUCTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}


def has_faulty_reductions() -> bool:
    return (0, 10, 2) <= jax.version.__version_info__ < (0, 12) and jax.default_backend() == "cpu"


@functools.cache
def compiler_options() -> dict[str, str] | None:
    """For a program that we compile ourselves. Earlier releases are tried, since their reductions may lose NaN too."""
    if jax.version.__version_info__ >= (0, 12):
        return None
    sample = np.where(np.eye(128, dtype=bool), np.nan, 1).astype(np.float32)
    with jax.core.eval_context():
        is_faulty = has_faulty_reductions() or not np.isnan(jax.jit(jnp.max)(sample))
    return _WITHOUT_FUSED_REDUCTIONS if is_faulty else None


def unfused(x: Any) -> Any:
    """`x`, after an op that changes nothing and that YNNPACK lacks. Its derivative has that op too."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    limits = jnp.finfo(x.dtype)
    return jax.lax.reduce_precision(x, limits.nexp, limits.nmant)
