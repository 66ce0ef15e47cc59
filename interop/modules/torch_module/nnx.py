"""Flax NNX models."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from interop.modules.torch_module.adapter import (
    Adapter,
    Invocation,
    Leaf,
    Modes,
    Path,
    Role,
    as_array,
    flags_among,
    is_inexact,
    needs_randomness,
    path_of,
    placeholder_for,
)

_SET_BY_NNX = {"deterministic", "use_running_average"}  # in `nnx.Module.train` and `eval`


def take_apart(model: Any, variables: Any) -> tuple[Adapter, list[Any]]:
    if not hasattr(nnx, "iter_modules"):
        raise ImportError("torch_module needs Flax 0.12.1 or later for an NNX model; upgrade flax")
    if variables is not None:
        raise TypeError("an NNX model holds its own variables; pass no `variables`, or nnx.merge them into it first")
    graph, streams, state = _split(nnx.clone(model))
    leaves, arrays = [], []
    for keys, variable in jax.tree.leaves_with_path(state, is_leaf=lambda node: isinstance(node, nnx.Variable)):
        for inner, leaf in jax.tree.leaves_with_path(variable):
            place = path_of(keys + inner[1:])  # the first key leads to the variable's value
            arrays.append(array := as_array(leaf, place))
            is_parameter = isinstance(variable, nnx.Param) and is_inexact(array)
            leaves.append(Leaf.of(array, place, Role.PARAMETER if is_parameter else Role.STATE))
    flags = {_names(path): flags_among(vars(module)) for path, module in nnx.iter_modules(model)}
    flagged = {path: any(found.values()) for path, found in flags.items() if found}
    placeholders = jax.tree.unflatten(jax.tree.structure(state), map(placeholder_for, arrays))
    skeleton = nnx.merge(graph, streams, placeholders)
    return _Nnx(skeleton, leaves, flagged, graph, streams, placeholders, _number_keys(skeleton)), arrays


@dataclass(eq=False)
class _Nnx(Adapter):
    graph: Any
    streams: Any  # the keys and counts that the model came with
    state: Any  # all else, with a shape and a dtype in place of each array
    key_numbers: list[np.ndarray]  # for each random stream

    def put_together(self, arrays: Sequence[Any], modes: Modes) -> Any:
        state = jax.tree.unflatten(jax.tree.structure(self.state), arrays)
        model = nnx.merge(self.graph, self.streams, state, copy=True)
        modules = {_names(path): module for path, module in nnx.iter_modules(model)}
        for path, module in modules.items():
            for name, value in self.switched_flags(vars(module), path, modes).items():
                if name not in _SET_BY_NNX:
                    setattr(module, name, value)
        # Those go through the model's own methods, which it may have overridden.
        for path, is_training in modes.items():
            if not path or is_training != modes[path[:-1]]:
                for module in _outermost(modules, path):
                    (module.train if is_training else module.eval)()
        return model

    def run(self, arrays: Sequence[Any], modes: Modes, key: Any, invoke: Invocation) -> tuple[Any, Sequence[Any]]:
        model = self.put_together(arrays, modes)
        own_key, argument_key = jax.random.split(key)
        for stream, numbers in zip(_streams_in(model), self.key_numbers, strict=True):
            stream.key.set_value(jnp.vectorize(functools.partial(jax.random.fold_in, own_key))(numbers))
            stream.count.set_value(jnp.zeros_like(stream.count.get_value()))
        _, missing = invoke.arguments(model)
        supplied: dict[str, Any] = self.flag_arguments(missing, modes)
        if needs_randomness("rngs", missing, modes):
            supplied["rngs"] = nnx.Rngs(argument_key)
        graph = nnx.graphdef(model)
        result = invoke(model, **supplied)
        graph_after, _, state = _split(model)
        if graph_after != graph:
            raise NotImplementedError(
                f"a call of this {type(model).__name__} adds a variable or changes a Python attribute, which would be "
                "lost. Keep what changes in an nnx.Variable, and create it before torch_module."
            )
        return result, jax.tree.leaves(state)


def _names(path: Sequence[Any]) -> Path:
    return tuple(map(str, path))


def _split(model: nnx.Module) -> Any:
    """The graph, the random streams and the other state. What `sow` recorded belongs to one call, and is removed."""
    nnx.pop(model, nnx.Intermediate)
    return nnx.split(model, nnx.RngState, ...)


def _outermost(modules: dict[Path, nnx.Module], path: Path) -> list[nnx.Module]:
    """The module at a path, or those inside a plain container there."""
    inside = [other for other in modules if other[: len(path)] == path]
    return [modules[other] for other in inside if not any(other[:n] in modules for n in range(len(path), len(other)))]


def _streams_in(model: nnx.Module) -> list[nnx.RngStream]:
    return [node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.RngStream)]


def _number_keys(model: nnx.Module) -> list[np.ndarray]:
    """A number for each key. Equal keys get the same, as where one is broadcast so that layers share a mask."""
    numbers: dict[tuple[bytes, int], int] = {}
    result = []
    for stream in _streams_in(model):
        keys, counts = np.asarray(jax.random.key_data(stream.key[...])), np.asarray(stream.count[...])
        states = [(keys[index].tobytes(), int(counts[index])) for index in np.ndindex(counts.shape)]
        result.append(np.reshape([numbers.setdefault(state, len(numbers)) for state in states], counts.shape))
    return result
