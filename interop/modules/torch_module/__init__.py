"""A JAX model as an `nn.Module`.

module.py                      the torch side: holds the tensors and the modes, draws seeds, and writes updates
function.py                    the JAX side: the model as a pure function of those, behind a bridge
forwarding.py                  which of the model's arrays a call leaves as they were
equinox.py, nnx.py, linen.py   how each library's model is taken apart, put together and called
adapter.py                     what those three have in common
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensor.core.extras import require

if TYPE_CHECKING:
    from interop.modules.torch_module.module import JaxModule


def torch_module(model: Any, variables: Any = None, call: Callable[..., Any] | None = None) -> JaxModule:
    """Makes an `nn.Module` of an Equinox, Flax NNX or Flax linen model, with copies of its arrays.

    `variables` is what a linen model's `init` returned, or an Equinox model's `State`. `call(model, *args, **kwargs)`
    replaces the plain call.

    >>> import equinox as eqx, jax, torch
    >>> mlp = eqx.nn.MLP(3, 1, 8, depth=1, key=jax.random.key(0))
    >>> module = torch_module(mlp, call=lambda mlp, x: jax.vmap(mlp)(x))
    >>> list(module.state_dict())
    ['layers.0.weight', 'layers.0.bias', 'layers.1.weight', 'layers.1.bias']
    >>> module(torch.ones(5, 3)).sum().backward()
    >>> module.layers[1].bias.grad
    tensor([5.])

    `call` gets a linen model bound. An Equinox model with state returns `(result, state)`. An optional `key` or `rngs`
    is left out in eval mode, and a call that uses no random numbers leaves torch's generator alone. The model that you
    pass is never written to.

    `module.norm.eval()` switches one layer. It raises where the mode is an argument, or for a linen layer that is made
    during the call. A name that torch forbids, such as `type`, gets a trailing underscore. To load a whole saved
    module, the model's class must be defined or importable.

    The rerun of `torch.utils.checkpoint` does not update the state again. It raises if the result depends on state that
    the call changes, as with spectral normalization or Equinox's `BatchNorm(mode="ema")`, also under `torch.compile`.
    """
    require("torch")
    require("jax")
    from interop.modules.torch_module.function import ModelFunction
    from interop.modules.torch_module.module import JaxModule

    if call is not None and not callable(call):
        raise TypeError(f"`call` takes a function of the model and its arguments, not {type(call).__name__}")
    if _is_module_of("equinox", model):
        from interop.modules.torch_module.equinox import take_apart
    elif _is_module_of("flax.nnx", model):
        from interop.modules.torch_module.nnx import take_apart
    elif _is_module_of("flax.linen", model):
        from interop.modules.torch_module.linen import take_apart
    else:
        given = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise TypeError(
            f"torch_module takes an Equinox, Flax NNX or Flax linen model, not {given}. Pass the model itself, with "
            "any transform of it in `call`, or use jax_function for a function."
        )
    adapter, arrays = take_apart(model, variables)
    return JaxModule(ModelFunction(adapter, call), arrays)


def _is_module_of(library: str, model: Any) -> bool:
    """A library that has not been imported has no models."""
    return isinstance(model, getattr(sys.modules.get(library), "Module", ()))
