"""The random generators of NumPy, Python and torch, whose draws a compiled program would repeat."""

import pickle
import random
import sys
from typing import Any

import numpy as np

from tensor.engine.array import values_of
from tensor.engine.dispatch import as_values


def generator_types() -> tuple[type, ...]:
    kinds = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
    return (*kinds, sys.modules["torch"].Generator) if "torch" in sys.modules else kinds


def is_generator(value: Any) -> bool:
    return isinstance(value, (*generator_types(), np.random.SeedSequence))


def makes_generators(value: Any) -> bool:
    """Whether `value` is a constructor that takes entropy from the system if it gets no seed."""
    kinds = np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence, random.Random
    return value is np.random.default_rng or (isinstance(value, type) and issubclass(value, kinds))


def numpy_and_python_generators() -> list[Any]:
    """The global ones. The functions of `np.random` and `random` are their bound methods."""
    return [np.random.random.__self__, random.random.__self__]  # type: ignore[attr-defined]


def global_generators() -> list[Any]:
    found = numpy_and_python_generators()
    torch = sys.modules.get("torch")
    return found if torch is None else [*found, torch.default_generator, *torch.cuda.default_generators]


def state_of(generator: Any) -> bytes:
    """What `set_state` takes to put a generator back where it is now."""
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if isinstance(generator, np.random.Generator):
        return state_of(generator.bit_generator)
    if isinstance(generator, np.random.BitGenerator):
        return pickle.dumps(generator.state)
    return values_of(as_values(generator.get_state())).tobytes()


def set_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(pickle.loads(state))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(pickle.loads(state))
    elif isinstance(generator, np.random.Generator):
        set_state(generator.bit_generator, state)
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = pickle.loads(state)
    else:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def position_of(generator: Any) -> Any:
    """Changes at each draw, and also when one of NumPy's generators or seed sequences spawns others."""
    if isinstance(generator, random.SystemRandom):  # it has no state, so it always counts as having drawn
        return object()
    spawning = np.random.Generator, np.random.BitGenerator, np.random.SeedSequence
    return pickle.dumps(generator) if isinstance(generator, spawning) else state_of(generator)


def refusal(fn: Any, generator: Any) -> TypeError:
    kind = type(generator)
    name = "the function" if fn is None else getattr(fn, "__qualname__", type(fn).__qualname__)
    return TypeError(
        f"{name} drew from a random generator "
        f"({kind.__module__.partition('.')[0]}'s {kind.__name__}) while it was traced, so every compiled call would "
        "repeat the same numbers; draw them outside and pass them in, or pass a key of jax.random to a JAX function"
    )
