"""What a translation keeps of the torch code, so that it can trace it later as it was."""

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import torch

from autodiff.guards import Guards
from interop.bridges.core.errors import describe_function
from interop.bridges.torch.module_state import dense_buffers, trainable_parameters
from interop.bridges.torch.parameters import wait_for
from interop.conversions import to_jax
from interop.modules.translate import private
from interop.modules.translate.errors import refusal, users_line


class Snapshot:
    """A module is copied, with its numbers as JAX arrays. A closure or a global cannot be, so it is guarded."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.name = describe_function(fn)
        module = fn if isinstance(fn, torch.nn.Module) else torch.nn.Module()
        wait_for(module)
        state = dict(module.named_parameters()) | dense_buffers(module)
        if any(map(torch.nn.parameter.is_lazy, state.values())):
            raise ValueError(f"{self.name} has lazy weights; call it once before translating it")
        for name, tensor in state.items():
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and torch.overrides.has_torch_function((tensor,)):
                raise refusal(self.name, f"{name!r} is a {type(tensor).__name__}, with ops of its own", users_line())
        with jax.core.eval_context():
            self.arrays: dict[str, Any] = jax.block_until_ready(to_jax(state, copy=True))
        self.trainable, self.buffers = list(trainable_parameters(module)), list(dense_buffers(module))
        self._originals = {name: weakref.ref(tensor) for name, tensor in state.items()}
        self.placeholders = {name: _without_numbers(tensor) for name, tensor in state.items()}
        self.module = self._copy(module, {id(state[name]): each for name, each in self.placeholders.items()})
        self._fn = self.module if module is fn else fn
        # As one of a list, a module is guarded whole, but the code of an installed package is not searched.
        self._guarded: tuple[Any, list[Any]] = (None, [[self.module]]) if module is fn else (fn, [])
        with torch.enable_grad(), Guards(*self._guarded) as self._guards:
            pass

    def function_on(self, tensors: dict[str, torch.Tensor]) -> Any:
        """The function, or a module of its own for one trace, which has these tensors for its weights and buffers."""
        if self._fn is not self.module:
            return self._fn
        return self._copy(self.module, {id(self.placeholders[name]): tensor for name, tensor in tensors.items()})

    def has_changed(self) -> bool:
        with torch.enable_grad():  # the guard of a tensor tells whether it needs a gradient
            return not self._guards.hold(self._guarded[1])

    def check_constants(self, tensors: list[torch.Tensor]) -> None:
        """Raises if a tensor that a trace took for a constant should follow the weights that it is given."""
        names = {id(original()): name for name, original in self._originals.items()}
        for tensor in tensors:
            if id(tensor) in names:
                reason = f"it reads its own {names[id(tensor)]!r} through a closure or a global, not from its module"
            elif hasattr(tensor, "_computed_attribute"):
                reason = f"its attribute {tensor._computed_attribute!r} was computed from weights before the call"
            else:
                continue
            raise refusal(self.name, reason, users_line())

    @contextlib.contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Around each run of the user's code."""
        if self._guards.have_expired:
            reason = "it may advance an iterator, or draw from a generator that it makes without a seed"
            raise refusal(self.name, reason, users_line())
        if self.has_changed():
            raise RuntimeError(
                f"{self.name} has to be traced for new arguments or a new derivative, but something that it reads "
                "from its closure, globals or class has changed since it was translated; translate it again"
            )
        with torch.enable_grad():
            guards = Guards(*self._guarded)
        with contextlib.ExitStack() as watching:
            watching.enter_context(guards)
            yield
            with contextlib.suppress(TypeError):
                watching.close()
        if guards.have_expired:  # a generator has moved
            reason = "it uses a generator of NumPy or Python, or seeds torch's, and a translation only has its key"
            raise refusal(self.name, reason, users_line())

    def _copy(self, module: torch.nn.Module, replacements: dict[int, Any]) -> torch.nn.Module:
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise refusal(self.name, "TorchScript keeps its weights where they cannot be replaced", users_line())
        for name, value in [item for part in module.modules() for item in vars(part).items()]:
            if isinstance(value, torch.Tensor) and value.grad_fn is not None:  # as `weight_norm` leaves one
                replacements[id(value)] = value.detach().clone()  # torch cannot copy its history
                replacements[id(value)]._computed_attribute = name
        try:
            with torch.inference_mode(False):
                return copy.deepcopy(module, replacements)
        except Exception as error:
            raise refusal(self.name, f"a snapshot needs `copy.deepcopy` of it, which raised {error!r}", None) from error


def _without_numbers(tensor: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode(False):
        placeholder = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    if isinstance(tensor, torch.nn.Parameter):
        placeholder = torch.nn.Parameter(placeholder, tensor.requires_grad)
    vars(placeholder).update(vars(tensor))
    for hook in private.hooks_of(tensor) if placeholder.requires_grad else ():
        placeholder.register_hook(hook)
    return placeholder
