"""The functions of neural networks. They are stable on large logits, and compute in float32 or wider.

The gradient of `conv` keeps only its input and its weights. A label of `cross_entropy` that is out of range, and is not
`ignore_index`, raises IndexError.
"""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.convolution import conv
from tensor.ops.nn import (
    cross_entropy,
    dropout,
    gelu,
    layer_norm,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from tensor.ops.pooling import avg_pool, max_pool

__all__ = [
    "avg_pool",
    "conv",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
