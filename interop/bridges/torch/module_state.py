"""An `nn.Module`'s parameters and buffers as dicts of arrays, for a bridged module and for a translated one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import torch

from interop import conversions
from interop.bridges.core.locks import locked
from interop.bridges.torch.parameters import BUFFERS, PARAMETERS, places_for, wait_for
from tensor.exchange.frameworks.registry import framework_named

if TYPE_CHECKING:
    import jax
    import numpy as np

    from tensor import Tensor


def trainable_parameters(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def dense_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A sparse buffer has no form in the other frameworks, so it stays a constant of the module."""
    return {name: buffer for name, buffer in module.named_buffers() if buffer.layout is torch.strided}


class ModuleState:
    """A tied tensor appears once, under the first of its names."""

    _module: torch.nn.Module

    def _parameter_values(self) -> Mapping[str, Any]:
        return locked(_when_free, trainable_parameters, self._module)

    def _buffer_values(self) -> Mapping[str, Any]:
        return locked(_when_free, dense_buffers, self._module)

    @overload
    def parameters(self, to: Literal["jax"] = "jax") -> dict[str, jax.Array]: ...
    @overload
    def parameters(self, to: Literal["tensor"]) -> dict[str, Tensor]: ...
    @overload
    def parameters(self, to: Literal["numpy"]) -> dict[str, np.ndarray]: ...
    @overload
    def parameters(self, to: Literal["torch"]) -> dict[str, torch.Tensor]: ...
    def parameters(self, to: str = "jax") -> dict[str, Any]:
        """Copies of the module's trainable weights, by name."""
        return _copies(self._parameter_values(), to)

    def buffers(self, to: str = "jax") -> dict[str, Any]:
        """Copies of the module's buffers, such as BatchNorm's statistics, by name."""
        return _copies(self._buffer_values(), to)

    def load(self, parameters: Mapping[str, Any], buffers: Mapping[str, Any] | None = None) -> None:
        """Writes values into the torch module. If a name is missing or unknown, or a shape differs, none is written."""
        given = [(PARAMETERS, parameters, trainable_parameters)]
        if buffers is not None:
            given.append((BUFFERS, buffers, dense_buffers))
        # Converting waits for JAX, which may need the lock to finish.
        locked(_load, self._module, [(kind, conversions.to_torch(values), names) for kind, values, names in given])


def _when_free(read: Callable[[torch.nn.Module], Any], module: torch.nn.Module) -> Any:
    """A step that JAX is still running may have other weights in the module's places."""
    wait_for(module)
    return read(module)


def _copies(values: Mapping[str, Any], to: str) -> dict[str, Any]:
    convert = getattr(conversions, f"to_{framework_named(to).name}")
    return convert(dict(values), copy=True)


def _load(module: torch.nn.Module, given: list[tuple[Any, Any, Any]]) -> None:
    wait_for(module)
    writes = []
    for kind, values, required in given:
        places, tensors = places_for(module, kind, values)
        found = {id(own) for _, _, own in places}
        if missing := [name for name, own in required(module).items() if id(own) not in found]:
            raise KeyError(f"load needs every {kind.name} of {type(module).__name__}, and got no {missing[0]!r}")
        for (_, _, own), tensor in zip(places, tensors, strict=True):
            # A copy, since the value may be another of the module's tensors, which is about to be overwritten.
            writes.append((own, conversions.to_torch(tensor, dtype=own.dtype, copy=True)))
    with torch.no_grad():
        for own, tensor in writes:
            own.copy_(tensor)
