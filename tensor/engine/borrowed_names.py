"""The names that people bring from NumPy and torch: those that a Tensor has, and what to write for the others."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tensor.engine.numpy_calls import run_in_ops

_TAKE_A_GRADIENT = "use autodiff.grad(f), or watch it with an autodiff.GradientTape"
_FOR_ATTRIBUTES = {
    "at": "assign with x[index] = values, to x.copy() if x must stay as it is",
    "backward": _TAKE_A_GRADIENT,
    "clone": "write x.copy()",
    "contiguous": "write x.copy()",
    "cpu": 'write x.to_device("cpu")',
    "cuda": 'write x.to_device("cuda:0")',
    "detach": "write autodiff.stop_gradient(x)",
    "dim": "write x.ndim",
    "fill": "write x[...] = value",
    "flat": "write x.ravel()",
    "grad": _TAKE_A_GRADIENT,
    "numel": "write x.size",
    "numpy": "write interop.to_numpy(x)",
    "permute": "write x.transpose(axes)",
    "requires_grad": _TAKE_A_GRADIENT,
    "requires_grad_": _TAKE_A_GRADIENT,
    "sort": "write tensor.sort(x)",
    "to": "write x.to_device(device) or x.astype(dtype)",
    "unsqueeze": "write tensor.expand_dims(x, axis)",
    "view": "write x.reshape(shape)",
}
# Our name for each of theirs.
_RENAMED = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("array", "tensor", "as_tensor", "from_numpy"), "asarray"),
    **dict.fromkeys(("concatenate", "cat"), "concat"),
    **dict.fromkeys(("transpose", "permute"), "permute_dims"),
    **{name: f"linalg.{name}" for name in ("outer", "trace", "diagonal", "cross")},
    **{name: f"nn.{name}" for name in ("relu", "sigmoid", "softmax", "log_softmax", "logsumexp")},
    **{"absolute": "abs", "amax": "max", "amin": "min", "clamp": "clip", "conjugate": "conj", "dot": "matmul"},
    **{"cumprod": "cumulative_prod", "cumsum": "cumulative_sum", "identity": "eye", "mod": "remainder"},
    **{"ndarray": "Tensor", "norm": "linalg.vector_norm", "power": "pow", "unique": "unique_values"},
    **{"erf": "special.erf", "rand": "random.uniform", "randn": "random.normal", "unsqueeze": "expand_dims"},
}


def numpy_method(function: Any) -> Callable[..., Any]:
    """The method that, as an ndarray's does, calls NumPy's function of the same name. It returns Tensors."""

    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return run_in_ops(function, (self, *arguments), keywords)

    method.__name__, method.__qualname__ = function.__name__, f"Tensor.{function.__name__}"
    method.__doc__ = f"`numpy.{function.__name__}`, in Tensors."
    return method


class Missing:
    """An attribute that a Tensor lacks, whose error says what to write. A `__getattr__` would slow every lookup."""

    def __init__(self, name: str) -> None:
        self.message = f"a Tensor has no attribute {name!r}; {_FOR_ATTRIBUTES[name]}"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        raise AttributeError(self.message)


def refuse_missing_name(name: str) -> NoReturn:
    """The `__getattr__` of the module `tensor`."""
    message = f"module 'tensor' has no attribute {name!r}"
    if name in _RENAMED:
        message += f"; write tensor.{_RENAMED[name]}"
    elif hasattr(vars(np).get(name), "_implementation") or isinstance(vars(np).get(name), np.ufunc):
        message += f"; try numpy.{name}, since most of NumPy's functions take Tensors and pass their gradients on"
    raise AttributeError(message)
