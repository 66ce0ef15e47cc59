"""The functions of neural networks. They are stable on large logits, and compute in float32 or wider."""

import tensor.wiring as _wiring  # noqa: F401
from tensor.ops.nn import cross_entropy, gelu, layer_norm, log_softmax, logsumexp, relu, sigmoid, softmax

__all__ = ["cross_entropy", "gelu", "layer_norm", "log_softmax", "logsumexp", "relu", "sigmoid", "softmax"]
