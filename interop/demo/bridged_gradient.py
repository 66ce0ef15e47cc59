"""One gradient that passes through torch, JAX and the tape."""

import jax.numpy as jnp
import torch
from rich.console import Console

import interop
import tensor as xp


@interop.tensor_function
def energy(position: xp.Tensor) -> xp.Tensor:
    return xp.sum(position**2)


@interop.jax_function
def simulate(velocity: jnp.ndarray) -> jnp.ndarray:
    return energy(jnp.sin(velocity))


def show(console: Console) -> None:
    weights = torch.tensor([0.1, 0.2, 0.3], requires_grad=True)
    (bridged,) = torch.autograd.grad(simulate(2 * weights), weights)
    (native,) = torch.autograd.grad(torch.sum(torch.sin(2 * weights) ** 2), weights)
    console.print("The gradient of sum(sin(2w)²), with 2w in torch, the sine in JAX and the sum on the tape:")
    for name, gradient in [("through the bridges", bridged), ("in torch alone", native)]:
        console.print(f"  {name:<20} {'  '.join(f'{value:.6f}' for value in gradient.tolist())}")
