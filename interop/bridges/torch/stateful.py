"""Runs an `nn.Module` as a pure function: its buffers go in and come out, and its random numbers follow a key.

torch's generator is seeded from the key, of which the CPU's takes 32 bits.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from xxhash import xxh3_64_intdigest

from interop.bridges.core.observation import current
from interop.bridges.torch import private
from interop.bridges.torch.parameters import BUFFERS, PARAMETERS, call_in_places, places_for, wait_for
from interop.conversions import to_numpy


def call_with_state(module: Any, parameters: Any, buffers: Any, key: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The module's result and its new buffers. The caller holds the lock."""
    wait_for(module)
    places, values = places_for(module, PARAMETERS, parameters)
    buffer_places, given = places_for(module, BUFFERS, buffers)
    # As in torch, a buffer has no gradient. Without x64, JAX holds integers in another dtype than the module does.
    pairs = zip(buffer_places, given, strict=True)
    copies = {id(own): new.detach().to(own.dtype, copy=True) for (_, _, own), new in pairs}
    draws = _KeyedDraws(key)

    def run() -> tuple[Any, Mapping[str, Any]]:
        result = private.in_mode(draws, module, *args, **kwargs)
        return result, {name: module.get_buffer(name).detach() for name in buffers}

    values += [copies[id(own)] for _, _, own in buffer_places]
    return call_in_places(module, places + buffer_places, values, run, (), {}, draws.run_backward)


class _KeyedDraws(private.DispatchMode):
    """Gives each random op a generator of our own. Seeding torch's would let other threads draw from it meanwhile."""

    def __init__(self, key: torch.Tensor) -> None:
        super().__init__()
        self._key = key
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _draws(op):
            return op(*args, **kwargs)
        if any(isinstance(value, torch.Generator) for value in (*args, *kwargs.values())):
            return op(*args, **kwargs)  # the module's own, whose draws are refused as an effect
        first = next((value for value in args if isinstance(value, torch.Tensor)), None)
        device = torch.empty(0, device=kwargs.get("device") or getattr(first, "device", "cpu")).device
        if any(argument.name == "generator" for argument in private.schema_of(op).arguments):
            return op(*args, **kwargs | {"generator": self._generator_on(device)})
        if "generator" in op.overloadpacket.overloads():
            return op.overloadpacket(*args, **kwargs, generator=self._generator_on(device))
        return _with_default_generator(self._generator_on(device), op, args, kwargs)

    def run_backward(self, work: Callable[[], Any]) -> Any:
        return private.in_mode(_NoDraws(), work) if self._generators else work()

    def _generator_on(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            if (observation := current.observation) is None:
                seed = _seed_of(self._key)
            else:
                observation.own_seeds.add(seed := observation.outside_function(_seed_of, self._key))
            self._generators[device] = torch.Generator(device).manual_seed(seed)
        return self._generators[device]


class _NoDraws(private.DispatchMode):
    """A backward pass that repeats a draw rewinds torch's generator for it, which the forward pass did not use."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _draws(op):
            raise RuntimeError(
                f"the backward pass draws random numbers ({op}), as torch.utils.checkpoint does, and they would not "
                "follow the key passed to `apply_stateful`; turn that off, and checkpoint on the caller's side instead"
            )
        return op(*args, **(kwargs or {}))


def _draws(op: Any) -> bool:
    """Fused attention is tagged as random, but has no dropout on the CPU, and its backward pass is given the seed."""
    is_fixed = "attention" in op.__name__ and ("for_cpu" in op.__name__ or "backward" in op.__name__)
    return torch.Tag.nondeterministic_seeded in op.tags and not is_fixed


def _seed_of(key: torch.Tensor) -> int:
    return xxh3_64_intdigest(to_numpy(key, device="cpu").astype("<u8").tobytes())


def _with_default_generator(generator: torch.Generator, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """For an op that takes no generator: a fused one, or in inference mode a composite such as `dropout`."""
    device = generator.device
    is_on_host = device.type == "cpu"
    default = torch.default_generator if is_on_host else getattr(torch, device.type).default_generators[device.index]
    before = default.get_state()
    try:
        default.set_state(generator.get_state())
        return op(*args, **kwargs)
    finally:
        generator.set_state(default.get_state())
        default.set_state(before)
