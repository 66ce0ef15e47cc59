"""Differentiable calls across frameworks.

A *callee* is the framework that a function is written in, and a *caller* the one whose arrays it is called with. They
meet in a `Program`: a flat function of arrays that can be run, and whose derivatives are programs again.

    bridge.py      the wrapper: picks the caller, and finds the program for a signature
    programs.py    programs and their derivatives
    traits.py      what a function does besides returning arrays
    receipts.py    how a derivative finds the forward pass that it belongs to
    callees/       how each framework runs and differentiates a flat function
    callers/       how each framework's autodiff takes a program as one of its own ops
"""

from collections.abc import Callable
from typing import Any


def jax_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function written in JAX callable with any framework's arrays, and differentiable by that framework.

    >>> import jax.numpy as jnp, torch
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> jax_function(lambda x: jnp.sum(x**2))(x).backward()
    >>> x.grad
    tensor([2., 4.])
    """
    from interop.bridges.bridge import wrap

    return wrap(fn, "jax")


def torch_function(fn: Callable[..., Any]) -> Any:
    """Makes a function written in PyTorch callable with any framework's arrays, and differentiable by that framework.

    Given an `nn.Module`, the result also has `parameters(to=...)`, which returns the module's weights as a dict, and
    `apply(parameters, ...)`, which runs the module on such a dict.

    >>> import jax, jax.numpy as jnp
    >>> jax.grad(torch_function(lambda x: x.square().sum()))(jnp.array([1.0, 2.0]))
    Array([2., 4.], dtype=float32)
    """
    import torch

    from interop.bridges.bridge import wrap
    from interop.bridges.modules import wrap_module

    return wrap_module(fn) if isinstance(fn, torch.nn.Module) else wrap(fn, "torch")


def tensor_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function written in `tensor` callable with any framework's arrays, and differentiable by that framework.

    >>> import jax, jax.numpy as jnp, tensor as xp
    >>> jax.grad(tensor_function(lambda x: xp.sum(x * x)))(jnp.array([1.0, 2.0]))
    Array([2., 4.], dtype=float32)
    """
    from interop.bridges.bridge import wrap

    return wrap(fn, "tensor")
