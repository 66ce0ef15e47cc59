"""Derivatives of a torch function, in forms that can be differentiated and batched again."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from interop.bridges.core.callee import Flat, Retry
from interop.bridges.core.effects import Effects
from interop.bridges.core.signature import Arrays
from interop.bridges.torch.graph import autograd_nodes, require_connected
from interop.bridges.torch.parameters import noting_swaps, without_swapped_weights
from interop.bridges.torch.private import is_transformed
from tensor.nests.splitting import selected

_SCALE = -0.25  # a power of two, by which a linear backward pass scales exactly


def vjp(function: Flat, effects: Effects, primals: Arrays, cotangents: Arrays) -> list[Any]:
    if any(map(is_transformed, [*primals, *cotangents])):
        with _twice_differentiable():
            (_, pull_back, *_), swaps = noting_swaps(torch.func.vjp, function, *primals)
            return list(without_swapped_weights(swaps, partial(pull_back, [x.clone() for x in cotangents])))
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad(), _twice_differentiable() if is_differentiated else nullcontext():
        inputs, outputs, swaps = _forward(function, effects, primals)
        return without_swapped_weights(swaps, partial(_gradients, outputs, inputs, cotangents, is_differentiated))


def jvp(function: Flat, effects: Effects, primals: Arrays, tangents: Arrays) -> list[Any]:
    """The transpose of the vjp. More ops have a second derivative than a forward one, and it nests freely."""
    if any(map(is_transformed, [*primals, *tangents])):
        with _twice_differentiable():
            return list(torch.func.jvp(function, tuple(primals), tuple(tangents))[1])
    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad(), _twice_differentiable():
        if not effects.has_linear_backward:
            with forward_ad.dual_level():
                duals = map(forward_ad.unpack_dual, function(*map(forward_ad.make_dual, primals, tangents)))
                return [torch.zeros_like(value) if tangent is None else tangent for value, tangent in duals]
        inputs, outputs, swaps = _forward(function, effects, primals)
        push = partial(_transposed, inputs, outputs, tangents, effects, is_differentiated)
        return without_swapped_weights(swaps, push)


def _transposed(inputs: Arrays, outputs: Arrays, tangents: Arrays, effects: Effects, create_graph: bool) -> list[Any]:
    """A hook or a Function that clips its gradient has no transpose. Then we start again, in torch's forward mode."""
    cotangents = [torch.ones_like(output, requires_grad=True) for output in outputs]
    gradients = _gradients(outputs, inputs, cotangents, True)
    scaled = _gradients(outputs, inputs, [_SCALE * each.detach() for each in cotangents], False, retains=True)
    tolerance = 5e-2 if effects.has_short_floats else 1e-3
    with torch.no_grad():
        for gradient, other in zip(gradients, scaled, strict=True):
            if torch.linalg.vector_norm(other / _SCALE - gradient) > tolerance * torch.linalg.vector_norm(gradient):
                effects.has_linear_backward = False
                raise Retry
    return _gradients(gradients, cotangents, tangents, create_graph)


def _twice_differentiable() -> Any:
    """Fused attention has no second derivative."""
    return sdpa_kernel(SDPBackend.MATH)


def _forward(function: Flat, effects: Effects, primals: Arrays) -> tuple[list[Any], list[Any], list[Any]]:
    inputs = [_as_variable(primal) for primal in primals]
    outputs, swaps = noting_swaps(function, *inputs)
    require_connected([output for output in outputs if output.requires_grad], effects)
    return inputs, outputs, swaps


def _as_variable(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor to differentiate with respect to, apart from other uses of the same one."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def _gradients(
    outputs: Arrays, inputs: Arrays, cotangents: Arrays, create_graph: bool, retains: bool | None = None
) -> list[torch.Tensor]:
    connected = tuple(position for position, output in enumerate(outputs) if output.requires_grad)
    roots, vectors = selected(outputs, connected), selected(cotangents, connected)
    if create_graph:
        for node in autograd_nodes(roots):
            if issubclass(type(node), torch.autograd.function.BackwardCFunction):
                node.register_hook(partial(_check_custom_backward, node.name()))
        vectors = [_as_variable(vector) for vector in vectors]
    gradients: Arrays = [None] * len(inputs)
    if roots:
        vectors = [vector.clone() for vector in vectors]  # a backward pass may write to its gradient
        gradients = torch.autograd.grad(roots, inputs, vectors, retains, create_graph, allow_unused=True)
    return [
        torch.zeros_like(like) if gradient is None else (gradient.to_dense() if gradient.is_sparse else gradient)
        for gradient, like in zip(gradients, inputs, strict=True)
    ]


def _check_custom_backward(name: str, gradients: Arrays, cotangents: Arrays) -> None:
    """torch takes a backward pass that leaves autograd, or is `once_differentiable`, for a constant."""
    if not any(cotangent is not None and cotangent.requires_grad for cotangent in cotangents):
        return
    for gradient in gradients:
        if gradient is None:
            continue
        is_cut = gradient.grad_fn.name().endswith("Error") if gradient.grad_fn else not gradient.requires_grad
        if is_cut and gradient.any():
            raise RuntimeError(f"{name} cannot be differentiated, which forward mode and second derivatives need")
