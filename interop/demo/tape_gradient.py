"""Takes a gradient on the tape from a weight that torch owns, and compares it with torch's own."""

from typing import Any

from rich.console import Console

import autodiff
import interop
import tensor as xp
from tensor.formatting import printable

_MOST_ROWS, _MOST_COLUMNS, _BATCH = 1024, 1024, 16  # a corner of a huge weight shows as much, and stays quick
_TOLERANCE = 1e-4  # of the gradient's largest element: float32 sums differ with their order


def show(console: Console, state: dict[str, Any]) -> bool:
    """Prints the comparison for the first float matrix in `state`. Returns False if the gradients differ."""
    import torch

    usable = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
    corners = (
        (name, weight.detach()[:_MOST_ROWS, :_MOST_COLUMNS])
        for name, weight in state.items()
        if isinstance(weight, torch.Tensor) and weight.ndim == 2 and weight.dtype in usable and min(weight.shape) > 1
    )
    name, weight = next(((name, corner) for name, corner in corners if corner.isfinite().all()), ("", None))
    if weight is None:
        console.print("There is no float matrix here to take a gradient of.")
        return True

    generator = torch.Generator().manual_seed(0)
    dtype = torch.promote_types(weight.dtype, torch.float32)
    inputs = torch.randn(_BATCH, weight.shape[1], dtype=dtype, generator=generator)
    labels = torch.randint(weight.shape[0], (_BATCH,), generator=generator)

    imported = interop.to_tensor(weight)
    with autodiff.GradientTape() as tape:
        tape.watch(imported)
        wide = xp.astype(imported, dtype, copy=False)
        loss = xp.nn.cross_entropy(xp.nn.gelu(xp.matmul(inputs, wide.T)), labels)
    ours = interop.to_torch(tape.gradient(loss, wide))

    leaf = weight.to(dtype, copy=True).requires_grad_()
    functional = torch.nn.functional
    (theirs,) = torch.autograd.grad(functional.cross_entropy(functional.gelu(inputs @ leaf.T), labels), leaf)

    difference, largest = (ours - theirs).abs().max().item(), theirs.abs().max().item()
    agrees = difference <= _TOLERANCE * largest
    memory = "torch's own memory" if interop.shares_memory(imported, weight) else "a copy"
    rows, columns = weight.shape
    console.print(
        f"Gradient of cross_entropy(gelu(x @ w.T)) on the tape, for w = {printable(name)}[:{rows}, :{columns}], "
        f"on {memory}:\nit {'equals' if agrees else 'DIFFERS FROM'} torch's "
        f"(largest difference {difference:.1e}, largest element {largest:.1e}).",
        markup=False,
        highlight=False,
    )
    return agrees
