"""Runs an `nn.Module` on other weights than its own, by putting them in its places for a while."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

import cython
import torch

from interop.bridges.core.locks import unlocked
from interop.bridges.core.observation import current
from interop.bridges.core.torch_attributes import Table, buffers_of, children_of, parameters_of
from interop.bridges.torch.checkpoints import refusing_checkpoints

Result = TypeVar("Result")

swapped_modules: dict[int, int] = {}  # for the id of each module whose weights are swapped, the thread that did it


class _Swaps(threading.local):
    made: list[Any] | None = None  # each module, with its places and what runs its backward pass


_swaps = _Swaps()
_Tensor = cython.declare(object, torch.Tensor)
_Uninitialized = cython.declare(object, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer))


class Kind(NamedTuple):
    name: str
    table_of: Table


PARAMETERS, BUFFERS = Kind("parameter", parameters_of), Kind("buffer", buffers_of)


def call_with_parameters(module: Any, parameters: Any, args: tuple, kwargs: dict) -> Any:
    """Those that are left out of `parameters` stay the module's. The caller holds the lock."""
    if swapped_modules:
        wait_for(module)
    places, values = places_for(module, PARAMETERS, parameters)
    return call_in_places(module, places, values, module, args, kwargs, None)


@cython.ccall
def places_for(module: Any, kind: Any, tensors: Any) -> tuple:
    """Checks a dict of tensors by name, and returns the places that they go in, and the tensor for each.

    A place is one of the module's dicts, a key and its present value. A tied weight has several.
    """
    if type(tensors) is not dict and not isinstance(tensors, Mapping):
        raise TypeError(f"expected a dict of {kind.name}s by name, not {type(tensors).__name__}")
    places: dict = {}
    _find_places(module, kind.table_of, "", places)
    given: dict = {}
    for name, value in tensors.items():
        if name not in places:
            raise KeyError(f"{type(module).__name__} has no {kind.name} {name!r}")
        own = places[name][2]
        if type(value) is not _Tensor and not isinstance(value, _Tensor):
            raise TypeError(f"{_title(module, kind, name)} must be an array, not {type(value).__name__}")
        if not isinstance(own, _Uninitialized) and value.shape != own.shape:
            raise ValueError(f"{_title(module, kind, name)} has shape {tuple(own.shape)}, not {tuple(value.shape)}")
        if given.setdefault(id(own), value) is not value:
            raise ValueError(f"{_title(module, kind, name)} is tied to another one; pass only one of them")
    filled = [place for place in places.values() if id(place[2]) in given]
    return filled, [given[id(place[2])] for place in filled]


@cython.ccall
def call_in_places(module: Any, places: list, values: list, work: Any, args: tuple, kwargs: dict, backward: Any) -> Any:
    """Calls `work` while the values are in their places. Unless it is None, `backward(run)` does the backward pass."""
    if (made := _swaps.made) is not None:
        made.append((module, places, backward))
    observation: Any = current.observation
    if observation is None:
        if made is None and (places or backward) and torch.is_grad_enabled():
            work = partial(refusing_checkpoints, work)
        return _with_swapped(module, places, values, work, args, kwargs)
    unread = [place for place, value in zip(places, values, strict=True) if place[2] is not value]
    unread = [place for place in unread if place[2] not in observation.read]
    result = _with_swapped(module, places, values, work, args, kwargs)
    for _, name, own in unread:
        if own in observation.read:
            raise RuntimeError(
                f"{type(module).__name__} reads its own {name!r} through another reference, such as a list, so the "
                "one passed to `apply` would have no effect there; read it as an attribute of its module"
            )
    return result


def _title(module: Any, kind: Kind, name: str) -> str:
    return f"{kind.name} {name!r} of {type(module).__name__}"


@cython.cfunc
def _find_places(module: Any, table_of: Any, prefix: str, found: dict) -> cython.int:
    """As `named_parameters(remove_duplicate=False)` or `named_buffers`, in a tenth of the time."""
    table = table_of(module)
    for name, tensor in table.items():
        if tensor is not None:
            found[prefix + name] = table, name, tensor
    for name, child in children_of(module).items():
        if child is not None:
            _find_places(child, table_of, prefix + name + ".", found)
    return 0


def wait_for(*modules: Any) -> None:
    """A module that calls a JAX function lets go of the lock meanwhile, with the other weights still in place."""
    while swapped_modules and {swapped_modules.get(id(module)) for module in modules} - {None, get_ident()}:
        unlocked(time.sleep, 1e-4)


@cython.cfunc
def _with_swapped(module: Any, places: list, values: list, work: Any, args: tuple, kwargs: dict) -> Any:
    """Compiled code sees no Ctrl-C, so the swap and its undoing cannot stop half way."""
    key = id(module)
    was_free = key not in swapped_modules
    try:
        swapped_modules[key] = get_ident()
        for position in range(len(places)):
            places[position][0][places[position][1]] = values[position]
        return work(*args, **kwargs)
    finally:
        for holder, name, weight in places:
            holder[name] = weight
        if was_free:
            del swapped_modules[key]


def noting_swaps(work: Callable[..., Result], *arguments: Any) -> tuple[Result, list[Any]]:
    """The result of a forward pass, and what `without_swapped_weights` needs for its backward pass."""
    enclosing = _swaps.made
    made: list[Any] = []
    try:
        _swaps.made = made
        return work(*arguments), made
    finally:
        _swaps.made = enclosing
        if enclosing is not None:
            enclosing += made


def without_swapped_weights(swaps: list[Any], work: Callable[[], Result]) -> Result:
    """A backward pass that reads a module again would get its own weights, where the forward pass had others."""
    if not swaps:
        return work()
    wait_for(swaps[0][0])
    places = []
    for _, swapped, backward in swaps:
        places += [(holder, name, holder[name]) for holder, name, _ in swapped if type(holder) is dict]
        work = work if backward is None else partial(backward, work)
    return _with_swapped(swaps[0][0], places, [_Unavailable(place[2]) for place in places], work, (), {})


class _Unavailable:
    """Stands for a weight whose values must not be read."""

    __slots__ = ("_weight",)

    def __init__(self, weight: Any) -> None:
        self._weight = weight

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "device", "ndim", "requires_grad", "size", "dim", "numel"):
            return getattr(self._weight, name)
        return self.__torch_function__()

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise RuntimeError(
            "the backward pass reads the module again, as torch.utils.checkpoint does, and would get its own weights "
            "in place of those passed to `apply`; turn that off, and checkpoint on the caller's side instead"
        )
