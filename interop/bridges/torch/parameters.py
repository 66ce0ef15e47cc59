"""Runs an `nn.Module` on other weights than its own, by putting them in its places for a while."""

import threading
import time
from collections.abc import Callable, Mapping
from threading import get_ident
from typing import Any, TypeVar

import cython
import torch

from interop.bridges.core.locks import unlocked
from interop.bridges.core.observation import current
from interop.bridges.core.torch_attributes import children_of, parameters_of

Result = TypeVar("Result")

swapped_modules: dict[int, int] = {}  # for the id of each module whose weights are swapped, the thread that did it


class _Swaps(threading.local):
    made: list[Any] | None = None  # each module with its places


_swaps = _Swaps()
_Tensor = cython.declare(object, torch.Tensor)
_Uninitialized = cython.declare(object, torch.nn.UninitializedParameter)


def call_swapped(module: Any, parameters: Any, args: tuple, kwargs: dict) -> Any:
    """Those that are left out of `parameters` stay the module's. The caller holds the lock."""
    if swapped_modules:
        wait_for(module)
    if type(parameters) is not dict and not isinstance(parameters, Mapping):
        raise TypeError(f"apply takes a dict of parameters first, not {type(parameters).__name__}")
    own: dict = {}
    _find_parameters(module, "", own)
    given: dict = {}
    for name, value in parameters.items():
        if name not in own:
            raise KeyError(f"{type(module).__name__} has no parameter {name!r}")
        weight = own[name][2]
        if type(value) is not _Tensor and not isinstance(value, _Tensor):
            raise TypeError(f"{_title(module, name)} must be an array, not {type(value).__name__}")
        if type(weight) is not _Uninitialized and value.shape != weight.shape:
            raise ValueError(f"{_title(module, name)} has shape {tuple(weight.shape)}, not {tuple(value.shape)}")
        if given.setdefault(id(weight), value) is not value:
            raise ValueError(f"{_title(module, name)} is tied to another one; pass only one of them")
    places: list = [place for place in own.values() if id(place[2]) in given]  # a tied weight has several
    if (made := _swaps.made) is not None:
        made.append((module, places))
    observation: Any = current.observation
    unread = [] if observation is None else [place for place in places if place[2] not in observation.read]
    result = _with_swapped(module, places, [given[id(place[2])] for place in places], module, args, kwargs)
    for _, name, weight in unread:
        if weight in observation.read and given[id(weight)] is not weight:
            raise RuntimeError(
                f"{type(module).__name__} reads its own {name!r} through another reference, such as a list, so the "
                "one passed to `apply` would have no effect there; read it as an attribute of its module"
            )
    return result


def _title(module: Any, name: str) -> str:
    return f"parameter {name!r} of {type(module).__name__}"


@cython.cfunc
def _find_parameters(module: Any, prefix: str, found: dict) -> cython.int:
    """As `named_parameters(remove_duplicate=False)`, in a tenth of the time. A place is a dict, a key and its value."""
    parameters = parameters_of(module)
    for name, weight in parameters.items():
        if weight is not None:
            found[prefix + name] = parameters, name, weight
    for name, child in children_of(module).items():
        if child is not None:
            _find_parameters(child, prefix + name + ".", found)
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
    places = [
        (holder, name, holder[name]) for _, swapped in swaps for holder, name, _ in swapped if type(holder) is dict
    ]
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
