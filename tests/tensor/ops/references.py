"""NumPy and torch as array API namespaces, each with torch's functions in the place of `tensor.nn`."""

from types import SimpleNamespace

import array_api_compat.numpy
import array_api_compat.torch
import numpy as np
import torch
from torch.nn import functional


def _logsumexp(x, axis, keepdims):
    return torch.logsumexp(x, tuple(range(x.ndim)) if axis is None else axis, keepdims) if x.ndim else x + 0


def _cross_entropy(logits, labels, reduction):
    losses = functional.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1), reduction=reduction)
    return losses.reshape(labels.shape) if reduction == "none" else losses


_NN = {
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "gelu": functional.gelu,
    "softmax": lambda x, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, axis: torch.log_softmax(x, axis),
    "logsumexp": _logsumexp,
    "layer_norm": lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine),
    "cross_entropy": _cross_entropy,
}


def _on_ndarrays(function):
    return lambda *arrays, **keywords: np.asarray(function(*map(torch.tensor, arrays), **keywords))


def _with_nn(namespace, nn):
    return SimpleNamespace(
        **{name: getattr(namespace, name) for name in dir(namespace)} | {"nn": SimpleNamespace(**nn)}
    )


numpy_namespace = _with_nn(array_api_compat.numpy, {name: _on_ndarrays(function) for name, function in _NN.items()})
torch_namespace = _with_nn(array_api_compat.torch, _NN)
