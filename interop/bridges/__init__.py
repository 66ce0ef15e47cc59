"""Differentiable calls across frameworks.

A *callee* is the framework that a function is written in, and a *caller* the one whose arrays it is called with. They
meet in a `Program`: a flat function of arrays that can be run, and whose derivatives are programs again.

    wrappers.py    what the user holds; modules.py adds an `nn.Module`'s weights
    bridge.py      picks the caller, and finds the program for a signature
    programs.py    programs and their derivatives
    traits.py      what a function does besides returning arrays
    receipts.py    how a derivative finds the forward pass that it belongs to
    callees/       how each framework runs and differentiates a flat function
    callers/       how each framework's autodiff takes a program as one of its own ops
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, overload

from tensor.extras import require

if TYPE_CHECKING:
    from interop.bridges.modules import BridgedModule
    from interop.bridges.wrappers import BridgedFunction

    class _Module(Protocol):
        """Enough of `torch.nn.Module` to tell one from a function, for a type checker that has no torch."""

        def named_parameters(self) -> Any: ...


def jax_function(fn: Callable[..., Any]) -> BridgedFunction:
    """Makes a function written in JAX callable with any framework's arrays, and differentiable by that framework.

    >>> import jax.numpy as jnp, torch
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> jax_function(lambda x: jnp.sum(x**2))(x).backward()
    >>> x.grad
    tensor([2., 4.])
    """
    require("jax")
    from interop.bridges.wrappers import BridgedFunction

    return BridgedFunction(fn, "jax")


@overload
def torch_function(fn: _Module) -> BridgedModule: ...
@overload
def torch_function(fn: Callable[..., Any]) -> BridgedFunction: ...
def torch_function(fn: Any) -> BridgedFunction:
    """Makes a function written in PyTorch callable with any framework's arrays, and differentiable by that framework.

    >>> import jax, jax.numpy as jnp, torch
    >>> jax.grad(torch_function(lambda x: x.square().sum()))(jnp.array([1.0, 2.0]))
    Array([2., 4.], dtype=float32)

    Given an `nn.Module`, the result also has `parameters(to=...)`, which returns the module's weights as a dict, and
    `apply(parameters, ...)`, which runs the module on such a dict.

    >>> layer = torch_function(torch.nn.Linear(2, 1, bias=False))
    >>> jax.grad(lambda parameters: layer.apply(parameters, jnp.ones(2))[0])(layer.parameters())
    {'weight': Array([[1., 1.]], dtype=float32)}
    """
    require("torch")
    import torch

    from interop.bridges.modules import BridgedModule
    from interop.bridges.wrappers import BridgedFunction

    return (BridgedModule if isinstance(fn, torch.nn.Module) else BridgedFunction)(fn, "torch")


def tensor_function(fn: Callable[..., Any]) -> BridgedFunction:
    """Makes a function written in `tensor` callable with any framework's arrays, and differentiable by that framework.

    >>> import jax, jax.numpy as jnp, tensor as xp
    >>> jax.grad(tensor_function(lambda x: xp.sum(x * x)))(jnp.array([1.0, 2.0]))
    Array([2., 4.], dtype=float32)
    """
    from interop.bridges.wrappers import BridgedFunction

    return BridgedFunction(fn, "tensor")
