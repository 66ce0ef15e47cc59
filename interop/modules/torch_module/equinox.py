"""Equinox models.

State is kept in the `init` of each `StateIndex`, where Equinox has it before `make_with_state` moves it out. So the
model is one tree, and its state is named by its place there.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax

from interop.modules.torch_module.adapter import (
    REQUIRED,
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
from tensor.nests.walk import is_array


def take_apart(model: Any, variables: Any) -> tuple[Adapter, list[Any]]:
    if hasattr(model, "__wrapped__"):  # it would hide the arguments and attributes that set the mode
        raise TypeError(
            "torch_module takes the model itself, not a transform of it. Put that in `call`, as in "
            "call=lambda model, x: jax.vmap(model)(x)."
        )
    if variables is not None and not isinstance(variables, eqx.nn.State):
        raise TypeError(f"an Equinox model's `variables` are an eqx.nn.State, not a {type(variables).__name__}")
    if variables is None and any(isinstance(index.init, _DELETED) for index in _indices_in(model)):
        raise TypeError(
            "this model has state; pass what eqx.nn.make_with_state returned, as torch_module(model, state)"
        )
    model = _with_state(model, eqx.nn.State(model) if variables is None else variables)
    indices = {path for path, node in _modules_in(model) if _is_index(node)}
    leaves, arrays = [], []

    def take(keys: Any, leaf: Any) -> Any:
        if not (is_array(leaf) or eqx.is_array(leaf) or _is_placeholder(leaf)):
            return leaf
        path = path_of(keys)
        array = as_array(leaf, path)
        role = Role.PARAMETER if is_inexact(array) else Role.CONSTANT
        for depth in range(len(path)):
            if path[:depth] in indices:
                path, role = path[:depth] + path[depth + 1 :], Role.STATE  # without "init"
                break
        leaves.append(Leaf.of(array, path or ("state",), role))
        arrays.append(array)
        return placeholder_for(array)

    skeleton = jax.tree.map_with_path(take, model)
    flags = {path: flags_among(vars(module)) for path, module in _modules_in(skeleton)}
    flagged = {path: any(found.values()) for path, found in flags.items() if found}
    return _Equinox(skeleton, leaves, flagged), arrays


class _Equinox(Adapter):
    def put_together(self, arrays: Sequence[Any], modes: Modes) -> Any:
        model = self._filled(arrays, modes)
        return (eqx.nn.delete_init_state(model), eqx.nn.State(model)) if _indices_in(model) else model

    def run(self, arrays: Sequence[Any], modes: Modes, key: Any, invoke: Invocation) -> tuple[Any, Sequence[Any]]:
        model = self._filled(arrays, modes)
        given, missing = invoke.arguments(model)
        supplied: dict[str, Any] = self.flag_arguments(missing, modes)
        if needs_randomness("key", missing, modes):
            supplied["key"] = key
        if not _indices_in(model):
            return invoke(model, **supplied), arrays
        supplied[_state_parameter(given, missing, supplied)] = eqx.nn.State(model)
        returned = invoke(eqx.nn.delete_init_state(model), **supplied)
        if not (isinstance(returned, tuple) and len(returned) > 1 and isinstance(returned[-1], eqx.nn.State)):
            raise TypeError("this model has state, so its call must return (result, state)")
        before, after = jax.tree.leaves(self.skeleton), jax.tree.leaves(_with_state(model, returned[-1]))
        updated = [new for old, new in zip(before, after, strict=True) if _is_placeholder(old)]
        return returned[0] if len(returned) == 2 else returned[:-1], updated

    def _filled(self, arrays: Sequence[Any], modes: Modes) -> Any:
        remaining = iter(arrays)
        model = jax.tree.map(lambda leaf: next(remaining) if _is_placeholder(leaf) else leaf, self.skeleton)
        # Each module is new, so it can be written to. `eqx.nn.inference_mode` would fail on a flag that is static.
        for path, module in _modules_in(model):
            for name, value in self.switched_flags(vars(module), path, modes).items():
                object.__setattr__(module, name, value)
        return model


def _state_parameter(given: dict[str, Any], missing: dict[str, Any], supplied: dict[str, Any]) -> str:
    """The one called `state`, or else the only one that still needs a value."""
    if "state" in missing:
        return "state"
    if "state" in given:
        raise TypeError("the module supplies `state`, so leave it out, and pass the arguments after it by keyword")
    required = [name for name in missing if missing[name] is REQUIRED and name not in supplied]
    if not required:
        raise TypeError("this model has state, so its call must take `state`, which the module supplies")
    if len(required) > 1:
        raise TypeError(f"the call lacks {' and '.join(required)}, and the module supplies only the state")
    return required[0]


def _modules_in(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, eqx.Module):
        yield path, node
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=_all_but(node)):
        if keys:
            yield from _modules_in(child, path + path_of(keys))


def _all_but(root: Any) -> Callable[[Any], bool]:
    return lambda node: node is not root


def _is_placeholder(leaf: Any) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _is_index(node: Any) -> bool:
    return isinstance(node, eqx.nn.StateIndex)


def _indices_in(model: Any) -> list[Any]:
    return list(filter(_is_index, jax.tree.leaves(model, is_leaf=_is_index)))


def _with_state(model: Any, state: eqx.nn.State) -> Any:
    def fill(keys: Any, node: Any) -> Any:
        if not _is_index(node):
            return node
        try:
            value = state.get(node)
        except KeyError:
            raise ValueError(f"the state has no entry for {'.'.join(path_of(keys))}; is it another model's?") from None
        index = eqx.nn.StateIndex(value)
        object.__setattr__(index, "marker", node.marker)
        return index

    return jax.tree.map_with_path(fill, model, is_leaf=_is_index)


_DELETED = type(eqx.nn.delete_init_state(eqx.nn.StateIndex(0)).init)
