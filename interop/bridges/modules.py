"""An `nn.Module` as a function of its weights."""

import contextlib
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from interop.bridges.bridge import caller_named, wrap
from interop.bridges.turns import turn
from tensor.frameworks.registry import framework_named

_locks: weakref.WeakKeyDictionary[torch.nn.Module, Any] = weakref.WeakKeyDictionary()


def _exclusively(module: torch.nn.Module) -> Any:
    """A module that calls a bridge passes its turn on, but must keep the weights that were swapped in."""
    if torch.compiler.is_compiling():
        return contextlib.nullcontext()
    return turn.holding(_locks.setdefault(module, threading.RLock()))


def wrap_module(module: torch.nn.Module) -> Any:
    def apply(parameters: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs the module with `parameters` in place of its own. Those that are left out stay the module's."""
        unknown = parameters.keys() - dict(module.named_parameters(remove_duplicate=False)).keys()
        if unknown:
            raise KeyError(f"{type(module).__name__} has no parameter {min(unknown)!r}")
        with _exclusively(module):
            return torch.func.functional_call(module, dict(parameters), args, kwargs)

    def parameters(to: str = "jax") -> dict[str, Any]:
        """Copies of the module's trainable weights, by name. A tied weight appears once."""
        caller = caller_named(framework_named(to).name)
        weights = module.named_parameters()
        return {name: caller.receive(weight, copy=True) for name, weight in weights if weight.requires_grad}

    apply.__name__ = type(module).__name__
    bridged = wrap(module, "torch")
    bridged.apply = wrap(apply, "torch")
    bridged.parameters = parameters
    return bridged
