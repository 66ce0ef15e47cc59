"""How each kind of container is opened, and how a new one like it is made.

`open` gives the keys, the items, and a blueprint: whatever else `rebuild` needs.
"""

import copy
import functools
import sys
from collections import OrderedDict, UserDict, UserList
from collections.abc import Callable, Mapping
from typing import Any

from cython.cimports.cpython.object import PyObject_GenericSetAttr

Opened = tuple[tuple[Any, ...], list[Any], Any]


class Kind:
    """Lists and tuples of any class. Their keys are their positions, and are left out."""

    blueprint_is_static = False  # whether nests with different blueprints have different structures

    def open(self, container: Any) -> Opened:
        return (), list(container), dict(vars(container)) if type(container).__dictoffset__ else None

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        if issubclass(container_type, list):
            rebuilt: Any = list.__new__(container_type)
            list.extend(rebuilt, items)
        elif not hasattr(container_type, "_make") and _is_written_in_c(container_type):
            rebuilt = container_type(items)
        else:  # past a constructor that may take other arguments, as a namedtuple's does
            rebuilt = tuple.__new__(container_type, items)
        if blueprint:
            vars(rebuilt).update(blueprint)
        return rebuilt

    def step(self, key: Any) -> str:
        return f"[{key!r}]"


def _is_written_in_c(tuple_type: type) -> bool:
    return hasattr(tuple_type, "n_fields") or tuple_type.__module__ == "torch"


class _Dicts(Kind):
    """Subclasses of dict and UserDict, whose shallow copies keep a default factory and other attributes."""

    def open(self, container: Any) -> Opened:
        keys, items = tuple(container), list(container.values())
        return keys, items, self._copy_with(container, keys, [None] * len(keys))

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        return self._copy_with(blueprint, keys, items)

    def _copy_with(self, original: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        try:
            duplicate = copy.copy(original)
            for key, item in zip(keys, items, strict=True):
                duplicate[key] = item
        except (TypeError, KeyError):  # it is frozen, or its `__getattr__` takes every name for a key
            return type(original)(dict(zip(keys, items, strict=True)))
        if duplicate is original:
            raise TypeError(f"a {type(original).__name__} cannot be copied; pass dict(x)")
        if getattr(original, "__dict__", None) is original:  # its keys double as attributes
            duplicate.__dict__ = duplicate
        for key in getattr(original, "__dict__", {}).keys() & keys:
            if vars(original)[key] is original[key]:  # or are mirrored in them
                vars(duplicate)[key] = duplicate[key]
        return duplicate


class _OrderedDicts(Kind):
    """The class of state dicts, which is several times quicker to build anew than to copy."""

    def open(self, container: Any) -> Opened:
        return tuple(container), list(container.values()), dict(vars(container))

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        rebuilt = OrderedDict(zip(keys, items, strict=True))
        vars(rebuilt).update(blueprint)
        return rebuilt


class _Mappings(Kind):
    """Any other mapping. A shallow copy might share its insides with the input, so it is made anew."""

    def open(self, container: Any) -> Opened:
        items = list(container.values())
        return tuple(container), items, (container, items)

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        original, old_items = blueprint
        replacements = {id(old): new for old, new in zip(old_items, items, strict=True)}
        contents = dict(zip(keys, items, strict=True))
        for make in (lambda: copy.deepcopy(original, replacements), lambda: container_type(contents)):
            try:
                rebuilt = make()
                if all(rebuilt[key] is item for key, item in contents.items()):
                    return rebuilt
            except (TypeError, ValueError, AttributeError, KeyError):
                continue
        return contents  # it is a view of something else, as an open .npz file is


class _Groups(Kind):
    """zarr's groups. They are dataclasses, whose fields only say where the arrays are stored."""

    def open(self, container: Any) -> Opened:
        members = dict(container.members())
        keys = tuple(sorted(members))  # they come in the order that the store answers in
        return keys, [members[key] for key in keys], None

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        return dict(zip(keys, items, strict=True))


class _Dataclasses(Kind):
    """Rebuilt without `__init__`, so frozen classes, `init=False` fields and `__post_init__` need no care."""

    def open(self, container: Any) -> Opened:
        dataclass: Any = type(container)
        names = tuple([name for name in _field_names(dataclass) if hasattr(container, name)])
        attributes = getattr(container, "__dict__", {}).items()
        others = {name: value for name, value in attributes if name not in names and not _is_cached(container, name)}
        return names, [getattr(container, name) for name in names], others

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        rebuilt = object.__new__(container_type)
        for position in range(len(keys)):
            PyObject_GenericSetAttr(rebuilt, keys[position], items[position])
        for name, value in blueprint.items():
            PyObject_GenericSetAttr(rebuilt, name, value)
        return rebuilt

    def step(self, key: Any) -> str:
        return f".{key}"


@functools.lru_cache(maxsize=256)
def _field_names(dataclass: Any) -> tuple[str, ...]:
    import dataclasses

    return tuple(field.name for field in dataclasses.fields(dataclass))


def _is_cached(container: Any, name: str) -> bool:
    """Whether the attribute was computed from the old fields, and will be computed again."""
    return isinstance(getattr(type(container), name, None), functools.cached_property)


class _UserLists(Kind):
    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        rebuilt = object.__new__(container_type)
        vars(rebuilt).update(blueprint, data=items)
        return rebuilt


class _Pytrees(Kind):
    """A class registered with JAX or torch, opened one level deep by that framework."""

    blueprint_is_static = True

    def __init__(self, module_name: str, is_leaf: Callable[[Any, Any], bool]) -> None:
        self.module_name = module_name
        self.is_leaf = is_leaf

    def is_registered(self, container: Any) -> bool:
        library = sys.modules.get(self.module_name)  # if it has not been imported, nothing can have been registered
        return library is not None and not self.is_leaf(library, container)

    def open(self, container: Any) -> Opened:
        try:
            return self._open(sys.modules[self.module_name], container, _all_but(id(container)))
        except RecursionError:
            raise ValueError(f"this nest has a cycle: a {type(container).__name__} contains itself") from None

    def _open(self, library: Any, container: Any, is_leaf: Any) -> Opened:
        try:
            entries, definition = library.tree_flatten_with_path(container, is_leaf=is_leaf)
        except ValueError:  # torch lets a class register without keys
            items, definition = library.tree_flatten(container, is_leaf=is_leaf)
            return (), items, definition
        return tuple(library.keystr(path) for path, _ in entries), [item for _, item in entries], definition

    def rebuild(self, container_type: Any, blueprint: Any, keys: tuple[Any, ...], items: list[Any]) -> Any:
        return blueprint.unflatten(items)

    def step(self, key: Any) -> str:
        return key if isinstance(key, str) else f"[{key}]"


def _all_but(root_id: int) -> Any:
    """An `is_leaf` that opens the root alone. It must not hold the root, since torch leaves it in a reference cycle."""
    return lambda node: id(node) != root_id


SEQUENCE = Kind()
DICT = _Dicts()
_ORDERED_DICT = _OrderedDicts()
_MAPPING = _Mappings()
_GROUP = _Groups()
_USER_LIST = _UserLists()
_DATACLASS = _Dataclasses()
_PYTREES = (
    _Pytrees("jax.tree_util", lambda library, node: library.all_leaves([node])),
    _Pytrees("torch.utils._pytree", lambda library, node: library.tree_is_leaf(node)),
)


def kind_of(node: Any) -> Kind | None:
    """The kind of container that `node` is, or None for a leaf."""
    if isinstance(node, dict) and type(node).__module__ == "collections":  # the frameworks would sort or strip these
        return _ORDERED_DICT if type(node) is OrderedDict else DICT
    if isinstance(node, tuple) and (hasattr(node, "_fields") or type(node).__module__.startswith("torch")):
        return SEQUENCE
    if isinstance(node, UserDict) and type(node).__module__.startswith("transformers."):
        return DICT  # the bridges register a tokenizer's batch with JAX by its keys alone, which drops its encodings
    for pytrees in _PYTREES:
        if pytrees.is_registered(node):
            return pytrees
    if isinstance(node, (dict, UserDict)):
        return DICT
    if isinstance(node, Mapping):
        return _MAPPING
    if isinstance(node, (list, tuple)):
        return SEQUENCE
    if isinstance(node, UserList):
        return _USER_LIST
    if hasattr(type(node), "__dataclass_fields__"):
        return _GROUP if isinstance(node, getattr(sys.modules.get("zarr"), "Group", ())) else _DATACLASS
    return None
