"""The `nn.Module` that `torch_module` returns."""

import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils.module_tracker import ModuleTracker

from interop.conversions import to_jax, to_torch
from interop.modules.torch_module.adapter import Path, Role, without_key
from interop.modules.torch_module.function import ModelFunction

_TRACKER = ModuleTracker()  # never entered: it is torch's public way to ask whether a backward pass is running


class _Holder(nn.Module):
    __iter__ = None  # a layer without arrays is left out, so counting up from 0 would stop early

    def __getitem__(self, key: int | str) -> Any:
        """`layers[0]` is `layers.0`."""
        if not hasattr(self, str(key)):
            raise KeyError(f"there is no {key!r} here, only {[name for name, _ in self.named_children()]}")
        return getattr(self, str(key))


class Submodule(_Holder):
    """Holds the tensors and the mode of one part of a JAX model."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "a JAX model runs as a whole, so its submodules cannot be called, and their hooks would never run. Pass "
            "`call=` to torch_module to run a part, or use torch.nn.utils.parametrize to compute a weight."
        )

    forward = register_forward_hook = register_forward_pre_hook = _refuse
    register_backward_hook = register_full_backward_hook = register_full_backward_pre_hook = _refuse


class JaxModule(_Holder):
    """A JAX model whose arrays are torch's parameters and buffers."""

    def __init__(self, function: ModelFunction, arrays: Sequence[Any]) -> None:
        super().__init__()
        self._function = function
        # Each submodule and tensor is looked up at every call, since `functional_call` and others replace them. It is
        # known by its holder's position among the submodules, its name there, and its dotted name.
        self._submodule_places: list[tuple[int, str, str]] = []
        self._state_names: list[str] = []
        self.training = function.adapter.first_mode(())
        holders: list[nn.Module] = [self]
        prefixes = [""]
        positions = {path: position for position, path in enumerate(function.submodules)}

        def place_for(path: Path) -> tuple[int, str, str]:
            position = positions[path[:-1]]
            name = _free_name(holders[position], path[-1])
            return position, name, prefixes[position] + name

        for path in function.submodules[1:]:
            self._submodule_places.append(place := place_for(path))
            holders.append(Submodule().train(function.adapter.first_mode(path)))
            holders[place[0]].add_module(place[1], holders[-1])
            prefixes.append(f"{place[2]}.")
        # Parameters come first, so that one keeps its name where another linen collection has the same.
        leaves, places = function.adapter.leaves, {}
        for number, leaf in sorted(enumerate(leaves), key=lambda item: item[1].role is not Role.PARAMETER):
            places[number] = place = place_for(leaf.path)
            tensor = to_torch(without_key(arrays[number]), copy=True)
            if leaf.role is Role.PARAMETER:
                holders[place[0]].register_parameter(place[1], nn.Parameter(tensor))
            else:
                holders[place[0]].register_buffer(place[1], tensor)
            if leaf.role is Role.STATE:
                self._state_names.append(place[2])
        self._tensor_places = [places[number] for number in range(len(leaves))]

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        modes, tensors = self._modes_and_tensors()
        run, seed = self._function.run, None
        operands = _with_clones(tensors, self._state_names)
        if torch.compiler.is_compiling() or _TRACKER.is_bw:
            operands = self._refusing_reruns(modes, operands, args, kwargs)
        returned = run(modes, operands, seed, *args, **kwargs)
        if returned is None:  # only a call that is random moves torch's generator
            seed = torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32, device=_device_of(tensors))
            returned = run(modes, operands, seed, *args, **kwargs)
        result, updates = returned
        if updates:
            if torch.is_grad_enabled() and any(operands[name] is tensors[name] for name in updates):
                # The model has assigned to a parameter. That is too rare to clone them all in advance.
                result, updates = run(modes, _with_clones(operands, list(updates)), seed, *args, **kwargs)
            choose = _opaque_next_state if torch.compiler.is_compiling() else _next_state
            with torch.no_grad():
                for name, update in updates.items():
                    tensors[name].copy_(choose(tensors[name].detach(), update.detach()))
        return result

    def jax_model(self) -> Any:
        """A new JAX model in this module's modes, with copies of its tensors.

        For linen that is `(model, variables)`, and for an Equinox model with state `(model, state)`.
        """
        modes, tensors = self._modes_and_tensors()
        return self._function.put_together(modes, [to_jax(tensor.detach(), copy=True) for tensor in tensors.values()])

    def extra_repr(self) -> str:
        return self._function.name

    def _refusing_reruns(self, modes: str, operands: dict[str, Any], args: Any, kwargs: Any) -> dict[str, Any]:
        """A call during a backward pass is usually `torch.utils.checkpoint`'s, which relies on the same result.

        A compiled graph runs again without this code, so the check is an op that the result depends on.
        """
        with torch.no_grad():
            carried = list(self._function.carried_weights(modes, operands, *args, **kwargs))
        if not carried:
            return operands
        name = carried[0]
        refusal = (
            f"{self._function.name} cannot run again in a backward pass, as under torch.utils.checkpoint: its "
            f"result depends on {name}, which each call changes. Use jax.checkpoint in `call` instead."
        )
        return {**operands, name: _opaque_clone(operands[name], refusal)}

    def _modes_and_tensors(self) -> tuple[str, dict[str, torch.Tensor]]:
        holders: list[nn.Module] = [self]
        for position, name, dotted in self._submodule_places:
            holders.append(getattr(holders[position], name))
            if not isinstance(holders[-1], Submodule):
                raise TypeError(
                    f"{dotted} has been replaced by a {type(holders[-1]).__name__}, which the JAX model cannot call; "
                    "change the model before torch_module"
                )
        modes = "".join(["1" if holder.training else "0" for holder in holders])
        return modes, {dotted: getattr(holders[position], name) for position, name, dotted in self._tensor_places}


def _free_name(holder: nn.Module, name: str) -> str:
    """torch allows no dot in a name, and none that a module has already, such as `type`."""
    name = name.replace(".", "_")
    while not name or hasattr(holder, name):
        name += "_"
    return name


def _with_clones(tensors: dict[str, torch.Tensor], names: list[str]) -> dict[str, torch.Tensor]:
    """The backward pass needs the values that the forward pass found, so it cannot share a tensor that is updated."""
    if not names or not torch.is_grad_enabled():
        return tensors
    clone = _opaque_clone if torch.compiler.is_compiling() else torch.clone
    return {**tensors, **{name: clone(tensors[name]) for name in names}}


@torch.library.custom_op("tensorferry::opaque_clone", mutates_args=())
def _opaque_clone(tensor: torch.Tensor, refusal: str = "") -> torch.Tensor:
    """Inductor would drop a plain clone, and the backward pass would then read the updated tensor.

    Given a `refusal`, it raises that during a backward pass.
    """
    if refusal and _TRACKER.is_bw:
        raise RuntimeError(refusal)
    return tensor.clone()


_opaque_clone.register_fake(lambda tensor, refusal="": torch.empty_like(tensor))
_opaque_clone.register_autograd(lambda _, gradient: (gradient, None))


def _next_state(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """When `torch.utils.checkpoint` repeats a call, the first one has made the update already."""
    frames = traceback.walk_stack(None) if _TRACKER.is_bw else ()
    return old if any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in frames) else new


@torch.library.custom_op("tensorferry::next_state", mutates_args=())
def _opaque_next_state(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """A compiled graph runs again without the module's code."""
    return _next_state(old, new).to(old.dtype, memory_format=torch.contiguous_format, copy=True)


_opaque_next_state.register_fake(lambda old, new: old.new_empty(old.shape))


def _device_of(tensors: dict[str, torch.Tensor]) -> torch.device | None:
    return next(iter(tensors.values())).device if tensors else None
