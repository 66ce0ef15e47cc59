"""Flax linen models."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.errors
import jax
from flax import linen

from interop.modules.torch_module.adapter import (
    FLAGS,
    Adapter,
    Invocation,
    Leaf,
    Modes,
    Path,
    Role,
    as_array,
    flag_parameters,
    flags_among,
    is_inexact,
    path_of,
    placeholder_for,
)

FlagsFor = Callable[[dict[str, Any], Path], dict[str, bool]]  # from attributes and their module's path to new flags


def take_apart(model: Any, variables: Any) -> tuple[Adapter, list[Any]]:
    if model.scope is not None:
        model, own = model.unbind()
        variables = own if variables is None else variables
    if not isinstance(variables, Mapping) or (variables and not variables.keys() & {"params", "batch_stats", "cache"}):
        raise TypeError(
            'a linen model needs `variables`: what its `init` returned, a dict of collections with one called "params"'
        )
    variables = {name: variables[name] for name in sorted(variables)}
    leaves, arrays = [], []
    for keys, box in jax.tree.leaves_with_path(
        variables, is_leaf=lambda node: isinstance(node, linen.meta.AxisMetadata)
    ):
        collection, path = keys[0].key, path_of(keys[1:] or keys)
        for inner, leaf in jax.tree.leaves_with_path(box):
            place = path + path_of(inner[1:])  # the first key leads into the box
            arrays.append(array := as_array(leaf, place))
            if collection == "params":
                leaves.append(Leaf.of(array, place, Role.PARAMETER if is_inexact(array) else Role.CONSTANT))
            else:
                leaves.append(Leaf.of(array, place, Role.STATE))
    flagged: dict[Path, bool] = {}

    def note(attributes: dict[str, Any], path: Path) -> dict[str, bool]:
        for is_training in flags_among(attributes).values():
            flagged[path] = flagged.get(path, False) or is_training
        return {}

    _with_flags(model, note, (), (), {})
    placeholders = jax.tree.unflatten(jax.tree.structure(variables), map(placeholder_for, arrays))
    return _Linen(model, leaves, flagged, placeholders), arrays


@dataclasses.dataclass(eq=False)
class _Linen(Adapter):
    variables: dict[str, Any]  # with a shape and a dtype in place of each array

    def put_together(self, arrays: Sequence[Any], modes: Modes) -> Any:
        model = _with_flags(self.skeleton, functools.partial(self.switched_flags, modes=modes), (), (), {})
        return model, jax.tree.unflatten(jax.tree.structure(self.variables), arrays)

    def run(self, arrays: Sequence[Any], modes: Modes, key: Any, invoke: Invocation) -> tuple[Any, Sequence[Any]]:
        self._require_flags_for(modes)
        model, variables = self.put_together(arrays, modes)
        kwargs = dict(invoke.kwargs)
        rngs = kwargs.pop("rngs", None)
        invoke = dataclasses.replace(invoke, kwargs=kwargs)
        given, missing = invoke.arguments(model)
        supplied = {name: FLAGS[name] == modes[()] for name in flag_parameters(missing)}
        # Linen wants a flag as an attribute or as an argument, and refuses both.
        attributes = {name: value for name, value in _attributes_of(model).items() if name in FLAGS}
        if invoke.call is None:
            supplied = {name: value for name, value in supplied.items() if attributes.get(name) is None}
        if supplied and invoke.call is None and _needs_flags_by_position(model):
            name = next(iter(supplied))
            raise TypeError(
                f"{type(model).__name__} cannot take `{name}` as a keyword, so pass it on by position, as in "
                f"call=lambda model, x, {name}: model(x, {name})"
            )
        if supplied:
            self.require_one_mode(modes, next(iter(supplied)))
        arguments = inspect.signature(model.__call__).parameters if callable(model) else ()
        unset = [name for name, value in attributes.items() if value is None and name not in arguments]
        model = model.clone(**{name: FLAGS[name] == modes[()] for name in unset})
        # Some models take their mode from whether there is a "dropout" key, or whether "batch_stats" is mutable.
        is_training = any(modes.values()) or any(flags_among(given).values())
        mutable = [name for name in variables if name != "params" and (is_training or name != "batch_stats")]
        apply = linen.apply(lambda bound: invoke(bound, **supplied), model, mutable=mutable)
        if rngs is None:
            result, updated = _with_streams(lambda rngs: apply(variables, rngs=rngs), key, ["dropout"] * is_training)
        else:
            result, updated = apply(variables, rngs=rngs)
        for name, collection in updated.items():
            if _paths_in(collection) != _paths_in(variables[name]):
                raise NotImplementedError(
                    f"a call of this {type(model).__name__} adds variables to the collection {name!r}. Leave one that "
                    "`sow` fills out of `variables`; for any other, pass the variables that `init` made."
                )
        return result, jax.tree.leaves({**variables, **updated})

    def _require_flags_for(self, modes: Modes) -> None:
        """A submodule that is made during the call cannot be reached, so it has the mode that its parent gives it."""
        for path, is_training in modes.items():
            if is_training != modes[path[:-1]] and not any(other[: len(path)] == path for other in self.flagged):
                raise NotImplementedError(
                    f"{'.'.join(path)} is in another mode than its parent, but has no attribute that sets its mode; "
                    "call train() or eval() on the whole module"
                )


def _needs_flags_by_position(model: Any) -> bool:
    """A class that `linen.vmap` or `linen.scan` has made ignores keywords, and one of `linen.remat` traces them."""
    lifted = [kind for kind in type(model).__mro__ if kind.__module__ == "flax.linen.transforms"]
    return any(kind.__name__.startswith(("Vmap", "Scan", "Checkpoint")) for kind in lifted)


def _paths_in(collection: Any) -> list[Path]:
    return [path_of(keys) for keys, _ in jax.tree.leaves_with_path(collection)]


def _with_streams(apply: Callable[[dict[str, Any]], Any], key: Any, names: list[str]) -> Any:
    """Calls `apply` with a key for each random stream, and adds those that it turns out to need.

    One key for "params" would serve them all, but `nn.scan` and `nn.vmap` split each stream by its name.
    """
    while True:
        try:
            return apply({name: jax.random.fold_in(key, number) for number, name in enumerate(names)})
        except flax.errors.InvalidRngError as error:
            needed = re.search('needs PRNG for "(.*?)"', str(error))
            if needed is None or needed[1] in names:
                raise
            names = [*names, needed[1]]


def _attributes_of(node: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(node) if field.init and field.name != "parent"]
    return {name: getattr(node, name) for name in names}


def _with_flags(node: Any, flags_for: FlagsFor, owner: Path, path: Path, done: dict[int, Any]) -> Any:
    """A model, or an attribute of one, with new flags: also in submodules that are attributes, and in its settings.

    `owner` is the path of the module that holds `node`. `done` keeps a module that is used twice shared.
    """
    if type(node) in (list, tuple, dict, flax.core.FrozenDict):
        items = dict(node if isinstance(node, Mapping) else enumerate(node))
        mapped = {  # linen calls the module at `layers[0]` "layers_0"
            key: _with_flags(item, flags_for, owner, (*path[:-1], f"{path[-1]}_{key}"), done)
            for key, item in items.items()
        }
        if all(mapped[key] is item for key, item in items.items()):
            return node
        return type(node)(mapped if isinstance(node, Mapping) else mapped.values())
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return node
    if id(node) in done:
        return done[id(node)]
    attributes = _attributes_of(node)
    owner = path if isinstance(node, linen.Module) else owner
    new = {name: _with_flags(value, flags_for, owner, (*path, name), done) for name, value in attributes.items()}
    changes = {name: value for name, value in new.items() if value is not attributes[name]}
    changes |= flags_for(attributes, owner)
    if not isinstance(node, linen.Module):
        return dataclasses.replace(node, **changes) if changes else node
    done[id(node)] = node.clone(**changes) if changes else node
    return done[id(node)]
