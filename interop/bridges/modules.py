"""An `nn.Module` as a function of its weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import torch

from interop.bridges.core.locks import locked
from interop.bridges.frameworks import caller_named
from interop.bridges.torch.parameters import call_swapped
from interop.bridges.wrappers import BridgedFunction
from tensor.exchange.frameworks.registry import framework_named

if TYPE_CHECKING:
    import jax
    import numpy as np

    from tensor import Tensor


class BridgedModule(BridgedFunction):
    """A call runs the module on its own weights, and `apply(parameters, ...)` on a dict like that of `parameters()`."""

    apply: BridgedFunction

    def _wrap(self, fn: Any, callee_name: str, result: Callable[..., Any] | None = None) -> None:
        super()._wrap(fn, callee_name, result)
        self._module = fn
        apply: Any = partial(_call_with_parameters, fn)
        apply.__name__ = type(fn).__name__
        self.apply = BridgedFunction(apply, "torch", result and partial(_without_parameters, result))

    @overload
    def parameters(self, to: Literal["jax"] = "jax") -> dict[str, jax.Array]: ...
    @overload
    def parameters(self, to: Literal["tensor"]) -> dict[str, Tensor]: ...
    @overload
    def parameters(self, to: Literal["numpy"]) -> dict[str, np.ndarray]: ...
    @overload
    def parameters(self, to: Literal["torch"]) -> dict[str, torch.Tensor]: ...
    def parameters(self, to: str = "jax") -> dict[str, Any]:
        """Copies of the module's trainable weights, by name. A tied weight appears once."""
        caller = caller_named(framework_named(to).name)
        weights = self._module.named_parameters()
        return {name: caller.receive(weight, copy=True) for name, weight in weights if weight.requires_grad}


def _call_with_parameters(module: torch.nn.Module, parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.func.functional_call(module, dict(parameters), args, kwargs)
    return locked(call_swapped, module, parameters, args, kwargs)


def _without_parameters(result: Callable[..., Any], parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
    return result(*args, **kwargs)
