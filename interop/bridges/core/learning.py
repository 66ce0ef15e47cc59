"""Fills in a function's Effects from an observed run: a probe, or its first real one."""

import pickle
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, TypeVar

from autodiff.guards import is_library
from interop.bridges.core.effects import Effects
from interop.bridges.core.observation import Observation, WeakIdentitySet
from interop.bridges.core.receipts import State
from interop.bridges.core.state import StateRef, encode, entry_ref, is_number, modes_ref
from interop.bridges.core.torch_attributes import buffers_of

Result = TypeVar("Result")
MAX_NUMBERS = 256  # attributes that are saved in case they are counters
COPIED_BYTES = 256 << 20  # of the NumPy arrays and Tensors that a function can reach


def before_first_run(effects: Effects, is_made_up: bool = False) -> Observation:
    """A snapshot from before the run that `learn` will be told of."""
    observation = Observation(effects, COPIED_BYTES, is_made_up=is_made_up)
    observation.cover(effects.roots)
    return observation


def assume_the_worst(effects: Effects) -> None:
    """For a function that has to be compiled for before it has run. Its first run will add what it shows."""
    observation = before_first_run(effects)
    observation.reads_values = True
    learn(effects, observation)
    effects.is_observed = effects.may_seem_pure = False


def run_first(effects: Effects, work: Callable[..., Result], *arguments: Any) -> tuple[Result, State]:
    """Learns from `work`, which runs the function for real. Also returns the state that it started from."""
    observation = before_first_run(effects)
    result = observation.run(work, *arguments)
    if not effects.is_observed:  # another thread may have been quicker, while a nested bridge let go of the lock
        learn(effects, observation)
    before = observation.before
    return result, {at: before[ref.key][1] if ref.key in before else ref.save() for at, ref in effects.rewound}


def learn(effects: Effects, observation: Observation) -> None:
    """Call after the run, and before it is undone."""
    inner: list[Effects] = observation.inner
    advanced = observation.changed_refs() + list(_replaced_state(observation))
    effects.advanced |= {ref.key for ref in advanced}.union(*[each.advanced for each in inner])
    is_quiet = not (advanced or observation.has_changed_objects() or observation.reads_values)
    effects.seems_pure = is_quiet and effects.may_seem_pure and all(each.seems_pure for each in inner)
    _learn_modes(effects, observation)
    _learn_state(effects, observation, advanced)
    _learn_weights(effects, observation)
    effects.is_observed = True
    effects.leaves_torch = observation.leaves_torch
    effects.uses_autograd = observation.uses_autograd
    effects.has_short_floats = observation.has_short_floats or any(each.has_short_floats for each in inner)
    effects.graph_bytes = observation.graph_bytes + sum(each.graph_bytes for each in inner)
    effects.roots = _distinct(effects.roots, observation.called_modules, *[each.roots for each in inner])
    effects.are_possible = bool(effects.roots)


def _distinct(*groups: Iterable[Any]) -> list[Any]:
    return list({id(item): item for group in groups for item in group}.values())


def _replaced_state(observation: Observation) -> Iterable[StateRef]:
    """Entries that are state although they are never written in place. One that is not read is only a log."""
    for container, key, old in observation.replaced_entries():
        is_read = key in observation.reach.loaded or is_number(old) or old in observation.read
        if is_read and (id(container), key) not in observation.before and encode(container[key]) is not None:
            ref = entry_ref(container, key)
            observation.before[ref.key] = ref, encode(old)
            yield ref


def _learn_modes(effects: Effects, observation: Observation) -> None:
    reach, modules = observation.reach, effects.modules
    found = reach.modules if observation.reads_values else reach.named_modules.values()
    modules[:] = _distinct(modules, found, observation.called_modules, *[each.modules for each in observation.inner])
    # A function may set the mode itself, so both the modes before and those after the run are as expected.
    before = {id(container): old for container, key, old in observation.replaced_entries() if key == "training"}
    after = [module.training for module in modules]
    effects.modes = [after, [before.get(id(vars(module)), module.training) for module in modules]]


def _learn_state(effects: Effects, observation: Observation, advanced: list[StateRef]) -> None:
    generators = [ref for ref, _ in observation.before.values() if ref.kind == "generator"]
    modes = [modes_ref(effects.modules)] if effects.modules else []
    counters = _learn_numbers(effects, observation)
    of_inner = [ref for each in observation.inner for ref in each.state]
    found = [*effects.state, *generators, *observation.buffers, *modes, *counters, *advanced, *of_inner]
    state = effects.state = list({ref.key: ref for ref in found}.values())
    kinds = ("generator", "modes") if effects.seems_pure else ("generator", "modes", "number", "arrays")
    effects.rewound = [(position, ref) for position, ref in enumerate(state) if ref.kind in kinds]
    effects.generators_and_arrays = [ref for ref in state if ref.kind in ("generator", "arrays")]
    if not (effects.seems_pure or effects.state_bytes):
        effects.state_bytes = len(pickle.dumps(effects.save_state())) * 9 // 8 + 32 * len(state)  # pickles vary


def _learn_numbers(effects: Effects, observation: Observation) -> list[StateRef]:
    """Notes the Python numbers that the code only reads, and returns those that it may assign."""
    reach, counters, only_read = observation.reach, [], []
    changed = {id(container) for container, _ in observation.snapshot.changed_containers()}
    instances = [each for each in reach.instances if type(each) is SimpleNamespace or not is_library(type(each))]
    holders = [vars(each) for each in instances if hasattr(each, "__dict__")]
    holders += [each for each in reach.containers if type(each) is dict and id(each) not in changed]
    for holder in holders:
        for name in [name for name in reach.names.intersection(holder) if is_number(holder[name])]:
            if name in reach.assigned and not effects.seems_pure:
                counters.append(entry_ref(holder, name))
            elif name != "training":
                only_read.append((holder, name))
    effects.numbers = [*only_read[:MAX_NUMBERS], *[place for each in observation.inner for place in each.numbers]]
    return counters[:MAX_NUMBERS]


def _learn_weights(effects: Effects, observation: Observation) -> None:
    read = list(observation.read)  # without sparse tensors, which are not hashed, so the graph has to copy them
    effects.may_read_outside = bool(read) or observation.reads_sparse or not effects.seems_pure
    saved = WeakIdentitySet()  # the buffers that each pass saves, which may therefore change
    if not effects.seems_pure:
        for buffers in map(buffers_of, observation.reach.modules):
            for name, buffer in buffers.items():
                if (id(buffers), name) in observation.before:
                    saved.add(buffer)
    for array in read:
        if array not in saved and id(array) not in effects.advanced and array not in observation.written:
            effects.weights.add(array)
    effects.weights.follow_parameters(observation.reach.modules)
    for each in observation.inner:
        effects.weights.update(each.weights)
    for array in _distinct(observation.captured, observation.converted, *[each.captured for each in observation.inner]):
        effects.captured.add(array)
        effects.has_captured = True
