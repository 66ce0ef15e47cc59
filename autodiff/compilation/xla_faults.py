"""Works round faults of XLA's CPU compiler in some releases of jaxlib.

From 0.10.2 until 0.12, XLA hands a large reduction to YNNPACK, with the elementwise ops before it. There a maximum or a
minimum loses NaN, and arrays of seven axes can crash the process (jax-ml/jax#39257 and #40412).
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autodiff.compilation.moved_names import all_equations

FEWEST_UNSAFE_AXES = 6  # `vmap` may add the seventh

_EXTREMES = frozenset(
    {"max", "min", "clamp", "reduce_max", "reduce_min", "reduce_window_max", "reduce_window_min", "cummax", "cummin"}
)
_WITHOUT_FUSED_REDUCTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}


def has_faulty_reductions() -> bool:
    return (0, 10, 2) <= jax.version.__version_info__ < (0, 12) and jax.default_backend() == "cpu"


def compiler_options(jaxpr: Any) -> dict[str, str] | None:
    """For a program that we compile ourselves. Without YNNPACK a large reduction can take twice as long."""
    return _WITHOUT_FUSED_REDUCTIONS if _is_at_risk(jaxpr) and _must_avoid_ynnpack() else None


def _is_at_risk(jaxpr: Any) -> bool:
    for equation in all_equations(jaxpr):
        types = [variable.aval for variable in (*equation.invars, *equation.outvars) if hasattr(variable.aval, "dtype")]
        ranks = [each.ndim for each in types if jnp.issubdtype(each.dtype, jnp.floating)]
        if ranks and (equation.primitive.name in _EXTREMES or max(ranks) >= FEWEST_UNSAFE_AXES):
            return True
    return False


@functools.cache
def _must_avoid_ynnpack() -> bool:
    """Earlier releases are tried, since their reductions may lose NaN too."""
    if jax.version.__version_info__ >= (0, 12):
        return False
    sample = np.where(np.eye(128, dtype=bool), np.nan, 1).astype(np.float32)
    with jax.core.eval_context():
        return has_faulty_reductions() or not np.isnan(jax.jit(jnp.max)(sample))
