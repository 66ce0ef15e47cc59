"""What a translation keeps of the torch code, so that it can trace it later as it was."""

import contextlib
import copy
import itertools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch

from autodiff.guards import Guards
from autodiff.guards.generators import is_generator
from interop.bridges.core.errors import describe_function
from interop.bridges.torch.module_state import dense_buffers, trainable_parameters
from interop.bridges.torch.parameters import wait_for
from interop.conversions import to_jax
from interop.modules.translate import private
from interop.modules.translate.errors import refusal, users_line
from interop.overlap import shares_memory
from tensor.nests.reachable import reachable


class Snapshot:
    """A module is copied, with its numbers as JAX arrays. A closure or a global cannot be, so it is guarded."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.name = describe_function(fn)
        module = module_of(fn)
        wait_for(module)
        state = dict(module.named_parameters()) | dense_buffers(module)
        if any(map(torch.nn.parameter.is_lazy, state.values())):
            raise ValueError(f"{self.name} has lazy weights; call it once before translating it")
        for name, tensor in state.items():
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and torch.overrides.has_torch_function((tensor,)):
                raise refusal(self.name, f"{name!r} is a {type(tensor).__name__}, with ops of its own", users_line())
            if private.has_accumulation_hooks(tensor):
                raise refusal(self.name, f"{name!r} has a hook on its `.grad`, which JAX does not have", users_line())
        with jax.core.eval_context():
            self.arrays: dict[str, Any] = jax.block_until_ready(to_jax(state, copy=True))
        self.trainable, self.buffers = list(trainable_parameters(module)), list(dense_buffers(module))
        self._originals = {name: weakref.ref(tensor) for name, tensor in state.items()}
        self.placeholders = {name: _without_numbers(tensor) for name, tensor in state.items()}
        replacements = {id(state[name]): each for name, each in self.placeholders.items()}
        self.aliases: dict[str, str] = {}  # for a weight or a buffer, another one or an attribute in the same memory
        for (name, tensor), (other_name, other) in _overlapping(state, module):
            if other_name not in state and isinstance(tensor, torch.nn.Parameter):
                replacements[id(other)] = _computed_attribute(other_name, other)
            else:
                self.aliases[name] = other_name
        self.module = self._copy(module, replacements)
        self._is_of_module = module is fn or module is getattr(fn, "__self__", None)
        self._fn = _moved_to(self.module, fn) if self._is_of_module else fn
        # Each trace has a copy of the module. These are not copied again, so that the guards see what it does to them.
        self._watched = {id(x): x for x in reachable([self.module]) if is_generator(x) or isinstance(x, np.ndarray)}
        self._settings = _settings()
        # As one of a list, a module is guarded whole, but the code of an installed package is not searched.
        self._guarded: tuple[Any, list[Any]] = (None, [[self._fn]]) if self._is_of_module else (fn, [])
        with torch.enable_grad(), Guards(*self._guarded) as self._guards:
            pass

    def function_on(self, tensors: dict[str, torch.Tensor]) -> Any:
        """The function, or a module of its own for one trace, which has these tensors for its weights and buffers."""
        if not self._is_of_module:
            return self._fn
        replacements = {id(self.placeholders[name]): tensor for name, tensor in tensors.items()}
        return _moved_to(self._copy(self.module, replacements | self._watched), self._fn)

    def guards_of(self, fn: Any, statics: list[Any]) -> Guards:
        """Of all that can change a call's result, for what `function_on` has returned."""
        return Guards(None, [[fn], *statics]) if self._is_of_module else Guards(fn, statics)

    def has_changed(self) -> bool:
        with torch.enable_grad():  # the guard of a tensor tells whether it needs a gradient
            return _settings() != self._settings or not self._guards.hold(self._guarded[1])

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
                "from its closure, globals, class or torch's defaults has changed since it was translated; "
                "translate it again"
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
                replacements[id(value)] = _computed_attribute(name, value)  # torch cannot copy its history
        try:
            with torch.inference_mode(False):
                return copy.deepcopy(module, replacements)
        except Exception as error:
            raise refusal(self.name, f"a snapshot needs `copy.deepcopy` of it, which raised {error!r}", None) from error


def module_of(fn: Any) -> torch.nn.Module:
    """A module itself, or the one whose method this is. A function has an empty one."""
    owner = fn.__self__ if isinstance(fn, types.MethodType) else fn
    return owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()


def _moved_to(module: torch.nn.Module, fn: Any) -> Any:
    return types.MethodType(fn.__func__, module) if isinstance(fn, types.MethodType) else module


def _settings() -> tuple[Any, ...]:
    """What torch reads for the user's code, where no guard looks."""
    return torch.get_default_dtype(), *private.hooks_of_all_modules()


def _overlapping(state: dict[str, torch.Tensor], module: torch.nn.Module) -> Iterator[tuple[Any, Any]]:
    """Pairs of named tensors with memory in common: one of the `state`, and another or a plain attribute."""
    by_storage: dict[int, list[tuple[str, torch.Tensor]]] = {}
    attributes = [(f"{path}.{name}", x) for path, part in module.named_modules() for name, x in vars(part).items()]
    for name, x in [*state.items(), *attributes]:
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided and x.numel():
            by_storage.setdefault(private.address_of(x.untyped_storage()), []).append((name.lstrip("."), x))
    for group in by_storage.values():
        for (name, x), (other_name, other) in itertools.permutations(group, 2):
            if name in state and x is not other and shares_memory(x.detach(), other.detach()):
                yield (name, x), (other_name, other)


def _computed_attribute(name: str, value: torch.Tensor) -> torch.Tensor:
    """A copy that `check_constants` knows, since it would not follow the weights."""
    marked: Any = value.detach().clone()
    marked._computed_attribute = name
    return marked


def _without_numbers(tensor: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode(False):
        placeholder = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    if isinstance(tensor, torch.nn.Parameter):
        placeholder = torch.nn.Parameter(placeholder, tensor.requires_grad)
    vars(placeholder).update(vars(tensor))
    for hook in private.hooks_of(tensor) if placeholder.requires_grad else ():
        placeholder.register_hook(hook)
    return placeholder
