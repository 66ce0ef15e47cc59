"""Python's rules for attributes and items, which guard what they read, and run none of the user's code."""

import collections
import contextvars
import functools
import gc
import sys
import threading
import weakref
from types import ClassMethodDescriptorType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from autodiff.guards.builder import GuardBuilder, Guarded, is_plain
from autodiff.guards.checks import (
    MISSING,
    read_attribute,
    read_by,
    read_class_attribute,
    read_element,
    read_entry,
    read_native_attribute,
)
from autodiff.guards.library import is_library

DICTS = (dict, collections.OrderedDict, collections.defaultdict)
SEQUENCES = (list, tuple, collections.deque)
_FIELDS = (MemberDescriptorType, GetSetDescriptorType, type(vars(Guarded)["place"]))  # the last: a named tuple's
_TORCH_TABLES = ("_parameters", "_buffers", "_modules")


class Method(NamedTuple):
    """A function bound to `owner`. If `is_getter`, reading the attribute calls it."""

    function: Guarded
    owner: Guarded | None
    name: str
    is_getter: bool = False


def is_torch_module(value: Any, *kinds: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, tuple(getattr(torch.nn, kind) for kind in kinds or ["Module"]))


def class_of(builder: GuardBuilder, node: Guarded) -> Guarded:
    return builder.constant(type(node.value))


def instance_dict(builder: GuardBuilder, node: Guarded) -> Guarded | None:
    if isinstance(node.value, threading.local):
        return builder.read(node, read_native_attribute, "__dict__")
    if not isinstance(read_attribute(node.value, "__dict__"), dict):
        return None
    return builder.read(node, read_attribute, "__dict__")


def attribute(builder: GuardBuilder, node: Guarded, name: str) -> Guarded | Method:
    value, kind = node.value, type(node.value)
    if issubclass(kind, ModuleType) and is_library(value):
        return builder.constant(_library_attribute(value, name))
    if issubclass(kind, type):
        if is_library(value):
            return builder.constant(_library_attribute(value, name))
        return bind(builder, builder.read(node, read_class_attribute, name), None, node, name)

    member = read_class_attribute(kind, name)
    if isinstance(member, _FIELDS) or not hasattr(type(member), "__get__"):
        return _stored_attribute(builder, node, name)
    members = None if hasattr(type(member), "__set__") else instance_dict(builder, node)
    if members is not None and (own := builder.read(members, read_entry, name)).value is not MISSING:
        return own
    owner = class_of(builder, node)
    return bind(builder, builder.read(owner, read_class_attribute, name), node, owner, name)


def _library_attribute(namespace: Any, name: str) -> Any:
    try:
        return getattr(namespace, name)
    except Exception:  # `torch.classes` raises RuntimeError, and the function may name it on a branch never taken
        return MISSING


def _stored_attribute(builder: GuardBuilder, node: Guarded, name: str) -> Guarded | Method:
    kind = type(node.value)
    if issubclass(kind, threading.local):
        return builder.read(node, read_native_attribute, name)
    if is_torch_module(node.value) and (members := instance_dict(builder, node)):
        for table in _TORCH_TABLES:  # assigning to such a name updates or deletes its entry
            if name in members.value.get(table, ()):
                return builder.read(builder.read(members, read_entry, table), read_entry, name)
    found = builder.read(node, read_attribute, name)
    interceptor = read_class_attribute(kind, "__getattribute__")
    hook = "__getattribute__" if isinstance(interceptor, FunctionType) and not is_library(interceptor) else ""
    if not hook and found.value is MISSING:
        fallback = read_class_attribute(kind, "__getattr__")
        is_torchs = is_torch_module(node.value) and is_library(fallback)
        if is_torchs and (members := instance_dict(builder, node)):
            for table in _TORCH_TABLES:
                builder.read(builder.read(members, read_entry, table), read_entry, name)
        elif fallback is not MISSING:
            hook = "__getattr__"
    if hook:
        return Method(builder.read(class_of(builder, node), read_class_attribute, hook), node, hook, is_getter=True)
    return found


def bind(
    builder: GuardBuilder, member: Guarded, instance: Guarded | None, owner: Guarded, name: str
) -> Guarded | Method:
    """What reading `member` of the class `owner` gives, through `instance` or through the class itself."""
    value = member.value
    if isinstance(value, staticmethod):
        return builder.read(member, read_attribute, "__func__")
    if isinstance(value, classmethod):
        return Method(builder.read(member, read_attribute, "__func__"), owner, name)
    if isinstance(value, ClassMethodDescriptorType):  # one written in C, as `autograd.Function.apply` from torch 2.14
        return Method(member, owner, name)
    if isinstance(value, property | functools.cached_property):
        getter = builder.read(member, read_attribute, "fget" if isinstance(value, property) else "func")
        return Method(getter, instance, name, is_getter=True)
    if instance is None or not hasattr(type(value), "__get__"):
        return member
    return Method(member, instance, name, is_getter=not callable(value))


def overridden(builder: GuardBuilder, kind: type, name: str) -> list[Guarded]:
    """Every definition of `name` in the class and its bases, any of which `super()` may reach."""
    bases = [base for base in kind.__mro__ if name in vars(base)]
    return [builder.read(builder.constant(base), read_class_attribute, name) for base in bases]


def item(builder: GuardBuilder, node: Guarded, key: Any) -> list[Guarded] | None:
    """What `node[key]` may be, or None if `node` is no plain container."""
    if type(node.value) in DICTS and not isinstance(key, slice):
        return [builder.read(node, read_entry, key)]
    if type(node.value) in SEQUENCES:
        return [builder.read(node, read_element, key)] if isinstance(key, int) else None
    return submodules(builder, node) if isinstance(key, int | str) else None


def submodules(builder: GuardBuilder, node: Guarded) -> list[Guarded] | None:
    """The members of one of torch's containers of modules."""
    if not (is_torch_module(node.value, "ModuleList", "ModuleDict", "Sequential") and is_library(node.value)):
        return None
    return values(builder, builder.read(node, read_attribute, "_modules"))


def values(builder: GuardBuilder, node: Guarded) -> list[Guarded]:
    """The values of a dict or the elements of a sequence, whose keys or length are then guarded."""
    if isinstance(node.value, dict):
        builder.summarise(node, _keys)
        return [builder.read(node, read_entry, key) for key in dict.keys(node.value)]
    if type(node.value) not in SEQUENCES:
        node = builder.read(node, read_by, _elements)
    builder.summarise(node, len)
    return [builder.read(node, read_element, place) for place in range(len(node.value))]


def entries(container: Any) -> list[Any]:
    """The keys and then the values of a dict, or the elements of another container."""
    if type(container) is list:
        return container
    return [*_keys(container), *_values(container)] if isinstance(container, dict) else _elements(container)


def _values(mapping: dict) -> Any:
    return mapping.values() if type(mapping) in DICTS else dict.values(mapping)


def _keys(mapping: dict) -> list[Any]:
    return list(mapping if type(mapping) in DICTS else dict.keys(mapping))


def _elements(collection: Any) -> list[Any]:
    """Past any `__iter__` of a subclass."""
    base = next(base for base in (*SEQUENCES, set, frozenset) if isinstance(collection, base))
    return list(base.__iter__(collection))


def fields(builder: GuardBuilder, node: Guarded) -> list[Guarded]:
    """What an object keeps in slots."""
    members = [entry for base in type(node.value).__mro__ for entry in vars(base).items()]
    names = [name for name, member in members if type(member) is MemberDescriptorType and not name.startswith("__")]
    return [builder.read(node, read_attribute, name) for name in names]


def held_natively(builder: GuardBuilder, node: Guarded) -> list[Guarded]:
    """What an object that is written in C refers to, such as the dict behind a view of it."""
    if isinstance(node.value, weakref.ref):
        return [builder.read(node, read_by, weakref.ref.__call__)]
    if isinstance(node.value, contextvars.ContextVar):
        return [builder.read(node, read_by, _value_in_context)]
    return values(builder, builder.read(node, read_by, gc.get_referents))


def _value_in_context(variable: Any) -> Any:
    return variable.get(MISSING)


def keys(builder: GuardBuilder, node: Guarded) -> list[Guarded]:
    """The keys of a dict that have parts of their own."""
    return [builder.constant(key) for key in dict.keys(node.value) if not is_plain(key)]


def read_measure(value: Any, builtin: str) -> Any:
    """The one reader that may run a user's code: `__len__` or `__bool__`."""
    try:
        return len(value) if builtin == "len" else bool(value)
    except Exception:  # the function may ask only on a branch that it does not take
        return MISSING


def read_metadata(array: Any, name: str) -> str:
    return str(getattr(array, name, None))
