"""torch code as a pure JAX function.

    translation.py      what the user holds; snapshot.py is what it keeps of the torch code
    tracing.py          one call on tensors without numbers, through recorder.py and interception.py, gives a graph.py
    memory.py           turns views and writes into new values
    draws.py            gives random ops their keys; checks.py makes torch's checks of values, for enforcing.py
    bounds.py           spares the check of an index that cannot be out of range
    devices.py          stops all devices at a failed check together
    marks.py            finds the programs whose results could hide a failed check
    backward.py         traces torch's backward pass, where JAX's derivative would be another
    interpreter.py      runs a graph in JAX; x64.py, sharding.py, linearity.py and reverse_only.py serve it
    ops/                ATen's ops in JAX; torch decomposes the others (decompositions.py)

docs/architecture.md follows a call through them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensor.core.extras import require

if TYPE_CHECKING:
    from interop.modules.translate.translation import Translation


def translate(fn: Callable[..., Any]) -> Translation:
    """Turns a torch function or `nn.Module`, as it is now, into a pure JAX function that never calls back into torch.

    >>> import jax, jax.numpy as jnp, torch
    >>> jax.grad(translate(lambda x: x.abs().sum()))(jnp.array([-2.0, 0.0]))
    Array([-1.,  0.], dtype=float32)

    A module's weights are explicit in `apply`, and its buffers and random key too in `apply_stateful`.

    >>> layer = translate(torch.nn.Linear(2, 1, bias=False))
    >>> jax.grad(lambda parameters: layer.apply(parameters, jnp.ones(2))[0])(layer.parameters())
    {'weight': Array([[1., 1.]], dtype=float32)}

    Gradients are torch's. What cannot be translated raises `NotImplementedError` at the first call.

    These derivatives raise when they are asked for:

    - any, if the backward pass cannot be translated, as a reentrant `checkpoint`'s cannot, or if it keeps state;
    - that of a weight with a hook that is not linear, since JAX could not hand the hook the sum over several calls;
    - forward mode, which is the transpose of the backward pass, if that is not linear; also through a Function that has
      a `jvp` of its own, or that has several outputs in a translation with several results;
    - the second, through `once_differentiable`.

    An inner `autograd.grad` works, as does a reversible layer that calls `backward` itself. `fork_rng` and `checkpoint`
    repeat their draws. Recurrent layers become a `scan`. 16-bit floats are computed in float32 within an op, and 64-bit
    intermediates keep all their bits even without x64.

    Arguments and results are nests. A call is torch's on clones, and a floating-point one requires grad. Leaves that
    are no arrays are static, and the 64 most recent signatures are kept. Hugging Face's `BatchEncoding` and
    `ModelOutput` get through `jax.jit`; a language model's cache does not. A translated method, such as
    `translate(module.encode)`, has its module's weights and buffers. The guards on closures and globals also cover
    torch's default dtype and its global module hooks.
    """
    require("torch")
    require("jax")
    from interop.modules.translate.translation import Translation

    return Translation(fn)
