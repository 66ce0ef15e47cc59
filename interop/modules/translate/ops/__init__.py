"""ATen's ops in JAX, a module for each topic. `table.py` says how to add one."""

from interop.modules.translate.ops import (  # noqa: F401 (importing a topic enters its ops)
    convolution,
    elementwise,
    fft,
    indexing,
    layers,
    linalg,
    random,
    reductions,
    resampling,
    shapes,
)
from interop.modules.translate.ops.indexing import masked_put
from interop.modules.translate.ops.linalg import grouped_product
from interop.modules.translate.ops.random import is_random, split_key
from interop.modules.translate.ops.recurrence import recurrent
from interop.modules.translate.ops.table import as_array, cast, jax_dtype, needs_torchs_rule, pull_back, translation_of

__all__ = [
    "as_array",
    "cast",
    "grouped_product",
    "is_random",
    "jax_dtype",
    "masked_put",
    "needs_torchs_rule",
    "pull_back",
    "recurrent",
    "split_key",
    "translation_of",
]
