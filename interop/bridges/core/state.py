"""The kinds of state that a function can advance, each of which can be saved and loaded again."""

import array
import ctypes
import pickle
import random
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from autodiff.guards.generators import generator_types, set_state, state_of
from interop.bridges.core.torch_attributes import buffers_of
from interop.conversions import to_numpy, to_tensor, to_torch
from tensor.core.devices import CPU, as_device
from tensor.core.dtypes import DTYPES
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.exchange.frameworks.registry import framework_of
from tensor.nests.specs import Spec

_CONVERSIONS: dict[str, Any] = {"numpy": to_numpy, "torch": to_torch, "tensor": to_tensor}


class StateRef(NamedTuple):
    """Saved values are plain data, which can be compared and pickled. None means that the state no longer exists."""

    key: Hashable  # equal for refs to the same state
    save: Callable[[], Any]
    load: Callable[[Any], object]
    kind: Literal["arrays", "generator", "number", "modes"] = "arrays"


def can_be_rewound(item: Any) -> bool:
    return issubclass(type(item), generator_types()) and not isinstance(item, random.SystemRandom)


def generator_ref(generator: Any) -> StateRef:
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, (random.Random, np.random.RandomState)):
        twister = _Twister(generator)
        return StateRef(id(generator), twister.save, twister.load, "generator")
    return StateRef(id(generator), partial(state_of, generator), partial(set_state, generator), "generator")


class _Twister:
    """Python's generator or NumPy's older one. Asking for its state takes longer than a small call does, so that is
    skipped while the bytes of its words, read in place, are the same as at the last time.
    """

    _BYTES = 625 * 4  # 624 words, and the position in them

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self._is_python = isinstance(generator, random.Random)
        self._seen: Any = None
        self._state = b""
        self._words = self._bits = None
        if not self._is_python and type(bits := generator._bit_generator) is np.random.MT19937:
            self._words, self._bits = (ctypes.c_char * self._BYTES).from_address(bits.ctypes.state_address), bits
        elif self._is_python and random.Random.__basicsize__ >= object.__basicsize__ + self._BYTES:
            words = (ctypes.c_char * self._BYTES).from_address(id(generator) + object.__basicsize__)
            *expected, position = generator.getstate()[1]
            self._words = words if words.raw == array.array("I", [position, *expected]).tobytes() else None

    def save(self) -> bytes:
        generator = self._generator
        seen = self._words and (self._words.raw, generator.gauss_next if self._is_python else generator._bit_generator)
        if seen is None or seen != self._seen:
            state = generator.getstate() if self._is_python else generator.get_state(legacy=False)
            # NumPy uses up a spare normal number without a change to the words.
            is_shown = self._is_python or (generator._bit_generator is self._bits and not state["has_gauss"])
            self._seen, self._state = seen if is_shown else None, pickle.dumps(state)
        return self._state

    def load(self, state: bytes) -> None:
        self._seen = None
        set_state(self._generator, state)


def bytes_of(values: Any) -> bytes | None:
    try:
        return None if values is None else to_numpy(values, device=CPU).tobytes()
    except (BufferError, TypeError):  # sparse, quantised, or no array any more
        return None


def _overwrite(target: Any, state: bytes) -> None:
    """Out of sight of autodiff, which would otherwise take a write that is undone for a change."""
    present = bytes_of(target)
    if present is None or present == state or len(present) != len(state):
        return
    values = np.frombuffer(state, to_numpy(target, device=CPU).dtype).reshape(target.shape)
    if isinstance(target, np.ndarray):
        target[...] = values
    elif isinstance(target, Tensor):
        storage.alias_of(target)[...] = to_tensor(values, device=target.device)
    else:
        target.data.copy_(to_torch(values, copy=True))


def contents_ref(key: Hashable, find: Callable[[], Any]) -> StateRef:
    """The elements of whichever array `find` returns."""
    return StateRef(key, lambda: bytes_of(find()), lambda state: _overwrite(find(), state))


def array_ref(values: Any) -> StateRef:
    return contents_ref(id(values), weakref.ref(values))


def buffer_ref(module: Any, name: str) -> StateRef:
    buffers = buffers_of(module)
    return contents_ref((id(buffers), name), lambda: buffers[name] if name in buffers else None)  # noqa: SIM401


def modes_ref(modules: list[Any]) -> StateRef:
    def load(modes: list[bool]) -> None:
        for module, mode in zip(modules, modes, strict=False):
            module.training = mode

    return StateRef(id(modules), lambda: [module.training for module in modules], load, "modes")


def entry_ref(container: Any, name: Any) -> StateRef:
    """What is under one key of a dict, or at one index of a list: a number, None, an array, or a nest of those."""

    def save() -> Any:
        try:
            return encode(container[name])
        except LookupError:
            return None

    def load(state: Any) -> None:
        container[name] = _decode(state)

    return StateRef((id(container), name), save, load, "number" if is_number(container[name]) else "arrays")


def encode(value: Any) -> Any:
    """Plain data from which `_decode` makes an equal value, or None if there is none."""
    if value is None or is_number(value):
        return "plain", value
    if type(value) in (tuple, list):
        items = list(map(encode, value))
        return None if None in items else (type(value).__name__, items)
    if type(value) is dict and all(type(key) is str for key in value):
        items = encode(list(value.values()))
        return items and ("dict", (list(value), items))
    framework = framework_of(value)
    if framework is None or framework.name not in _CONVERSIONS or (content := bytes_of(value)) is None:
        return None
    return framework.name, (Spec.of(value, as_device(value.device)), content)


def _decode(state: Any) -> Any:
    kind, data = state
    if kind == "plain":
        return data
    if kind in ("tuple", "list"):
        return (tuple if kind == "tuple" else list)(map(_decode, data))
    if kind == "dict":
        return dict(zip(data[0], _decode(data[1]), strict=True))
    spec, content = data
    values = np.frombuffer(content, DTYPES[spec.dtype].numpy).reshape(spec.shape)
    return _CONVERSIONS[kind](values, device=spec.device, copy=True)


def is_number(value: Any) -> bool:
    return type(value) in (bool, int, float)
