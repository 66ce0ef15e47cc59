"""An `nn.Module` as a function of its weights."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import torch

from interop.bridges.bridge import caller_named
from interop.bridges.turns import turn
from interop.bridges.wrappers import BridgedFunction
from tensor.frameworks.registry import framework_named

if TYPE_CHECKING:
    import jax
    import numpy as np

    from tensor import Tensor

_locks: weakref.WeakKeyDictionary[torch.nn.Module, Any] = weakref.WeakKeyDictionary()


def _exclusively(module: torch.nn.Module) -> Any:
    """A module that calls a bridge passes its turn on, but must keep the weights that were swapped in."""
    if torch.compiler.is_compiling():
        return contextlib.nullcontext()
    return turn.holding(_locks.setdefault(module, threading.RLock()))


class _WithParameters:
    """Runs the module with `parameters` in place of its own. Those that are left out stay the module's."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.__name__ = type(module).__name__

    def __call__(self, parameters: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        unknown = parameters.keys() - dict(module.named_parameters(remove_duplicate=False)).keys()
        if unknown:
            raise KeyError(f"{type(module).__name__} has no parameter {min(unknown)!r}")
        with _exclusively(module):
            return torch.func.functional_call(module, dict(parameters), args, kwargs)


class BridgedModule(BridgedFunction):
    """A call runs the module on its own weights, and `apply(parameters, ...)` on a dict like that of `parameters()`."""

    apply: BridgedFunction

    def __setstate__(self, state: tuple[Any, str]) -> None:
        super().__setstate__(state)
        self._module = state[0]
        self.apply = BridgedFunction(_WithParameters(self._module), "torch")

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
