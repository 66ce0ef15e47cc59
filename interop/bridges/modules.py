"""An `nn.Module` as a function of its weights."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from interop.bridges.core.call import WithoutEffects
from interop.bridges.core.locks import locked
from interop.bridges.frameworks import callee_named
from interop.bridges.torch.module_state import ModuleState
from interop.bridges.torch.parameters import call_with_parameters
from interop.bridges.torch.stateful import call_with_state
from interop.bridges.wrappers import BridgedFunction


class BridgedModule(BridgedFunction, ModuleState):
    """A call runs the module on its own weights, and `apply(parameters, ...)` on a dict like that of `parameters()`."""

    apply: BridgedFunction

    def _wrap(self, fn: Any, callee_name: str, result: Callable[..., Any] | None = None) -> None:
        super()._wrap(fn, callee_name, result)
        self._module = fn
        apply: Any = partial(_apply, fn)
        apply_stateful: Any = WithoutEffects(_apply_stateful, fn)
        apply.__name__ = apply_stateful.__name__ = type(fn).__name__
        self.apply = BridgedFunction(apply, "torch", result and partial(_result_of_apply, result))
        self._apply_stateful = BridgedFunction(apply_stateful, "torch", result and partial(_result_with_state, result))

    def apply_stateful(self, parameters: Any, buffers: Any, key: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """The result and the new buffers. Random numbers follow the JAX `key`, and the module stays as it is."""
        if "jax" in sys.modules:
            key = callee_named("jax").unwrap(key)[0]
        if "uint32" not in str(getattr(key, "dtype", "")) or len(key.shape) != 1:
            raise TypeError("the third argument of apply_stateful is one random key, such as jax.random.key(0)")
        return self._apply_stateful(parameters, buffers, key, *args, **kwargs)


def _apply(module: torch.nn.Module, parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.func.functional_call(module, dict(parameters), args, kwargs)
    return locked(call_with_parameters, module, parameters, args, kwargs)


def _apply_stateful(module: Any, parameters: Any, buffers: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    return locked(call_with_state, module, parameters, buffers, key, args, kwargs)


def _result_of_apply(result: Callable[..., Any], parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
    return result(*args, **kwargs)


def _result_with_state(result: Any, parameters: Any, buffers: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    return result(*args, **kwargs), buffers
