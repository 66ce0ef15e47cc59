"""NumPy and torch as array API namespaces, each with references for our functions that the standard lacks."""

import math
from types import SimpleNamespace

import array_api_compat.numpy
import array_api_compat.torch
import numpy as np
import torch
from torch.nn import functional

import tensor


def _logsumexp(x, axis, keepdims):
    return torch.logsumexp(x, tuple(range(x.ndim)) if axis is None else axis, keepdims) if x.ndim else x + 0


def _cross_entropy(logits, labels, reduction, **options):
    losses = functional.cross_entropy(
        logits.reshape(-1, logits.shape[-1]), labels.reshape(-1), reduction=reduction, **options
    )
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
    "silu": functional.silu,
    "softplus": functional.softplus,
    "conv": lambda x, weight, *bias, **options: getattr(functional, f"conv{weight.ndim - 2}d")(
        x, weight, *bias, **options
    ),
    "max_pool": lambda x, size, **options: getattr(functional, f"max_pool{len(size)}d")(x, size, **options),
    "avg_pool": lambda x, size, **options: getattr(functional, f"avg_pool{len(size)}d")(x, size, **options),
}


def _pad(x, widths, mode="constant", constant_values=0):
    """NumPy says which element goes where. -1 stands for the constant."""
    keywords = {"constant_values": -1} if mode == "constant" else {}
    sources = np.pad(np.arange(x.numel()).reshape(x.shape), widths, mode, **keywords)
    return torch.cat([x.flatten(), torch.as_tensor(constant_values, dtype=x.dtype)[None]])[torch.tensor(sources)]


def _solve_triangular(x1, x2, upper, unit_diagonal):
    columns = x2[:, None] if x2.ndim == 1 else x2
    solution = torch.linalg.solve_triangular(x1, columns, upper=upper, unitriangular=unit_diagonal)
    return solution[..., 0] if x2.ndim == 1 else solution


def _polygamma(n, x):
    """torch's own has nine digits for the first order."""
    return (-1) ** (n + 1) * math.factorial(n) * torch.special.zeta(n + 1, x) if n else _Digamma.apply(x)


class _Digamma(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.digamma(x)

    @staticmethod
    def backward(context, g):
        return g * _polygamma(1, *context.saved_tensors)


_SPECIAL = {
    **{name: getattr(torch.special, name) for name in tensor.special.__all__ if hasattr(torch.special, name)},
    **dict.fromkeys(["digamma", "psi"], _Digamma.apply),
    "polygamma": _polygamma,
    "log_expit": functional.logsigmoid,
}


def _words(key, stream, count, dtype=np.uint64):
    """The bits of a key, straight from NumPy's generator."""
    high, low = key.tolist()
    return np.random.Philox(key=(stream << 64) + (high << 32) + low).random_raw(count).view(dtype)[:count]


def _unit(key, shape):
    return torch.tensor(_words(key, 1, math.prod(shape)) % 2**53 / 2**53).reshape(shape)


def _normal(key, shape):
    size = math.prod(shape)
    first, second = np.split(_words(key, 2, size + size % 2, np.int64) / 2**63, 2)
    points = np.sqrt(-2 * np.log(first % 1)) * np.exp(1j * np.pi * second)
    return torch.tensor(np.concatenate([points.real, points.imag])[:size]).reshape(shape)


def _integers(key, low, high):
    upper, lower = np.split(_words(key, 3, 2 * high.numel()).astype(object), 2)
    offsets = ((upper << 64) + lower) * (high.flatten() - low).numpy().astype(object) >> 128
    return torch.tensor(offsets.astype(np.int64)).reshape(high.shape) + low


def _dropout(key, x, rate):
    unit = torch.tensor(_words(key, 1, x.numel(), np.uint32) % 2**24 / 2**24).reshape(x.shape)
    return x * 0 if rate == 1 else x * (unit >= rate) / (1 - rate)


_RANDOM = {
    "split": lambda key, count: torch.tensor(_words(key, 0, 2 * count, np.uint32)).reshape(count, 2),
    "uniform": lambda key, low, high: low + (high.double() - low.double()) * _unit(key, low.shape),
    "normal": _normal,
    "bernoulli": lambda key, p: _unit(key, p.shape) < p,
    "integers": _integers,
    "permutation": lambda key, x, axis: x.index_select(
        axis, torch.tensor(_words(key, 4, x.shape[axis], np.int64)).argsort()
    ),
}


def _to_torch(value):
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def _on_ndarrays(function):
    def adapted(*arguments, **keywords):
        return np.asarray(function(*map(_to_torch, arguments), **{name: _to_torch(x) for name, x in keywords.items()}))

    return adapted


def _extended(namespace, **more):
    return SimpleNamespace(**{name: getattr(namespace, name) for name in dir(namespace)} | more)


def _with_our_functions(namespace, adapt, **more):
    parts = {"nn": _NN | {"dropout": _dropout}, "special": _SPECIAL, "random": _RANDOM}
    for part, functions in parts.items():
        more[part] = SimpleNamespace(**{name: adapt(function) for name, function in functions.items()})
    return _extended(namespace, linalg=_extended(namespace.linalg, solve_triangular=adapt(_solve_triangular)), **more)


numpy_namespace = _with_our_functions(array_api_compat.numpy, _on_ndarrays, pad=np.pad)
torch_namespace = _with_our_functions(array_api_compat.torch, lambda function: function, pad=_pad)
