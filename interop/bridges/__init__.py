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

    These hold for every bridge:

    - Called with its own framework's arrays, it just calls the function. NumPy callers get values.
    - Arrays of NumPy, CuPy, pandas, Polars, Arrow, xarray and Pillow can come along as constants. Any other library's
      are refused, since they might carry a gradient, as a Keras or TensorFlow variable does.
    - Leaves that are no arrays are static. It keeps the 64 signatures that were used last, and so their static
      arguments, a torch or Tensor method's `self` among them. A copy of a bridge compiles afresh.
    - Inside `torch.compile`, arguments and results are tensors, numbers, None, tuples, lists and dicts. An argument may
      also be a string or a named tuple, and a positional one a module.

    A JAX function shares its large inputs and its results with the caller, and the bridge waits for JAX before it
    returns. A Python float that changes becomes an input of its program, and arithmetic among Python numbers keeps
    double precision. It has no reverse mode through `lax.while_loop`, and no forward mode through `jax.custom_vjp`.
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

    Those objects have `shape`, `dtype` and `ndim`. Each call is checked against them, and so is a module's `apply`.

    The function may keep and write to what it is given, in both passes. That is a copy if it is under 64 KB or on a
    GPU, and otherwise a copy-on-write tensor, which cannot grow by `resize_`. Results are copied. If the first run
    writes to an argument that was passed as a torch tensor, it raises, since the write would be lost.

    Forward mode transposes the backward pass, or is torch's own if that is not linear, as with a hook that clips.
    Forward mode and second derivatives raise for an `autograd.Function` whose backward is not differentiable.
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

    The function gets copies of its inputs and cotangents, and its results are copied.
    """
    from interop.bridges.wrappers import BridgedFunction

    return BridgedFunction(fn, "tensor", result)
