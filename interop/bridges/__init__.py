"""Differentiable calls across frameworks.

A *callee* is the framework that a function is written in, and a *caller* the one whose arrays it is called with. They
meet in a `Program`: a flat function of arrays that can be run, and whose derivatives are programs again.

    wrappers.py                   what the user holds; modules.py adds an `nn.Module`'s weights
    core/                         programs, and what every caller and callee shares
    jax/ torch/ tensor/ numpy/    each framework as a caller and as a callee

docs/architecture.md follows a call through them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, overload

from tensor.core.extras import require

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
def torch_function(fn: _Module, result: Callable[..., Any] | None = None) -> BridgedModule: ...
@overload
def torch_function(fn: Callable[..., Any], result: Callable[..., Any] | None = None) -> BridgedFunction: ...
def torch_function(fn: Any, result: Callable[..., Any] | None = None) -> BridgedFunction:
    """Makes a function written in PyTorch callable with any framework's arrays, and differentiable by that framework.

    >>> import jax, jax.numpy as jnp, torch
    >>> jax.grad(torch_function(lambda x: x.square().sum()))(jnp.array([1.0, 2.0]))
    Array([2., 4.], dtype=float32)

    Given an `nn.Module`, the result also has `parameters(to=...)`, which returns the module's weights as a dict, and
    `apply(parameters, ...)`, which runs the module on such a dict.

    >>> layer = torch_function(torch.nn.Linear(2, 1, bias=False))
    >>> jax.grad(lambda parameters: layer.apply(parameters, jnp.ones(2))[0])(layer.parameters())
    {'weight': Array([[1., 1.]], dtype=float32)}

    A transform learns the result's shapes by running the function on made-up values. `result` declares them instead: it
    gets the arguments with a shape and a dtype in place of each array, and returns the same for the result.

    >>> jax.jit(torch_function(torch.linalg.inv, result=lambda matrix: matrix))(2 * jnp.eye(1))
    Array([[0.5]], dtype=float32)
    """
    require("torch")
    import torch

    from interop.bridges.modules import BridgedModule
    from interop.bridges.wrappers import BridgedFunction

    return (BridgedModule if isinstance(fn, torch.nn.Module) else BridgedFunction)(fn, "torch", result)


def tensor_function(fn: Callable[..., Any], result: Callable[..., Any] | None = None) -> BridgedFunction:
    """Makes a function written in `tensor` callable with any framework's arrays, and differentiable by that framework.

    `result` is as for `torch_function`.

    >>> import jax, jax.numpy as jnp, tensor as xp
    >>> jax.grad(tensor_function(lambda x: xp.sum(x * x)))(jnp.array([1.0, 2.0]))
    Array([2., 4.], dtype=float32)
    """
    from interop.bridges.wrappers import BridgedFunction

    return BridgedFunction(fn, "tensor", result)
