"""Two gradients, each beside torch's own: one on the tape, and one through the bridges."""

from typing import Any

import torch
from rich.console import Console
from torch.nn import functional

import autodiff
import interop
import tensor as xp

_BATCH = 16
_TOLERANCE = 1e-4  # of the gradient's largest element: float32 sums differ with their order


def show_on_the_tape(console: Console, weight: torch.Tensor) -> bool:
    """Prints the comparison for a float32 matrix that torch owns. Returns whether the gradients agree."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(_BATCH, weight.shape[1], generator=generator)
    labels = torch.randint(weight.shape[0], (_BATCH,), generator=generator)

    borrowed = interop.to_tensor(weight, copy=False)
    with autodiff.GradientTape() as tape:
        tape.watch(borrowed)
        loss = xp.nn.cross_entropy(xp.nn.gelu(xp.matmul(inputs, borrowed.T)), labels)
    ours = interop.to_torch(tape.gradient(loss, borrowed))

    leaf = weight.detach().requires_grad_()
    (theirs,) = torch.autograd.grad(functional.cross_entropy(functional.gelu(inputs @ leaf.T), labels), leaf)
    return _compare(console, "cross_entropy(gelu(x @ w.T)), on the tape with torch's own memory as w", ours, theirs)


def show_through_bridges(console: Console) -> bool:
    """Prints the comparison for a function that spans three frameworks. Returns whether the gradients agree."""
    import jax.numpy as jnp

    @interop.tensor_function
    def energy(position: xp.Tensor) -> xp.Tensor:
        return xp.sum(position**2)

    @interop.jax_function
    def simulate(velocity: Any) -> Any:
        return energy(jnp.sin(velocity))

    weights = torch.tensor([0.1, 0.2, 0.3], requires_grad=True)
    (ours,) = torch.autograd.grad(simulate(2 * weights), weights)
    (theirs,) = torch.autograd.grad(torch.sum(torch.sin(2 * weights) ** 2), weights)
    return _compare(console, "sum(sin(2w)²), with 2w in torch, the sine in JAX and the sum on the tape", ours, theirs)


def _compare(console: Console, subject: str, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    difference, largest = (ours - theirs).abs().max().item(), theirs.abs().max().item()
    agrees = difference <= _TOLERANCE * largest
    console.print(f"\nThe gradient of {subject},")
    console.print(
        f"{'equals' if agrees else 'DIFFERS FROM'} torch's "
        f"(largest difference {difference:.1e}, largest element {largest:.1e}).",
        style="green" if agrees else "red",
    )
    return agrees
