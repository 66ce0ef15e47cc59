"""Finds what a torch or Tensor function could change: the objects, arrays, modules and generators that it can reach.

The search starts at the function and its static arguments. It follows closures, items, and the globals, attributes and
methods whose names occur in the code that it has found. So it covers the branches that one run does not take, but not
the rest of `self`, which another thread may be changing.
"""

import contextlib
import dis
import functools
import random
import sys
from collections import UserDict, UserList, defaultdict, deque
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.guards import is_library, references
from interop.bridges.core.state import can_be_rewound
from interop.bridges.core.torch_attributes import ATTRIBUTES_USED_BY_TORCH, global_forward_hooks
from tensor.exchange.frameworks.registry import framework_of

MAX_OBJECTS = 200_000
MAX_ITEMS = 10_000  # the items of a longer container are a data set, and are not searched
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_MUTABLE = (dict, list, set, deque)
_NOT_CALLED = frozenset({"__init__", "__new__", "__post_init__", "__del__", "__repr__", "__getstate__", "__setstate__"})
_COMPUTED = "<a computed name>"
_COMPUTING = frozenset({"BUILD_STRING", "FOR_ITER"})  # an f-string, or a loop over names


class Reach:
    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self.containers: list[Any] = []  # dicts, lists, sets, deques and cells
        self.instances: list[Any] = []  # objects with attributes
        self.arrays: list[Any] = []  # that can be written to
        self.modules: list[Any] = []
        self.named_modules: dict[int, Any] = {}  # by id, those that the code refers to directly or gets as arguments
        self.generators: list[Any] = []
        self.names = {"forward"}  # that the code mentions, also as strings
        self.assigned: set[str] = set()  # the attributes that it assigns or deletes
        self.loaded: set[str] = set()  # and those that it reads
        self._open_classes: set[tuple[str, str]] = set()  # with a method that computes an attribute's name
        self._waiting: defaultdict[str, list[Any]] = defaultdict(list)  # attributes whose name has not come up yet
        self._pending: deque[Any] = deque()

    def extend(self, roots: Iterable[Any]) -> None:
        torch = sys.modules.get("torch")
        self._module_type = torch.nn.Module if torch else ()
        self._follow_named(roots)
        if torch and roots:
            self._pending += [hook for hooks in global_forward_hooks() for hook in hooks.values()]
        while self._pending and len(self.objects) < MAX_OBJECTS:
            item = self._pending.popleft()
            if type(item) not in _ATOMS and id(item) not in self.objects:
                self.objects[id(item)] = item
                self._visit(item)

    def may_assign(self, instance: Any, name: str) -> bool:
        """Whether the code, or torch's, may be what gives this attribute a new value."""
        return name in self.assigned or self._is_torchs(instance, name) or self._is_open(instance)

    def _is_open(self, instance: Any) -> bool:
        return any((base.__module__, base.__qualname__) in self._open_classes for base in type(instance).__mro__)

    def _is_torchs(self, instance: Any, name: str) -> bool:
        is_module_state = name in ATTRIBUTES_USED_BY_TORCH and issubclass(type(instance), self._module_type)
        return is_module_state or type(instance).__module__.startswith("torch.")

    def _follow_named(self, items: Iterable[Any]) -> None:
        for item in items:
            if issubclass(type(item), self._module_type):
                self.named_modules[id(item)] = item
            self._pending.append(item)

    def _follow_if_mentioned(self, name: str, value: Any) -> None:
        (self._pending if name in self.names else self._waiting[name]).append(value)

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if issubclass(kind, (*_MUTABLE, tuple, frozenset)):
            if issubclass(kind, _MUTABLE):
                self.containers.append(item)
            if len(item) <= MAX_ITEMS:
                self._pending += list(dict.values(item) if isinstance(item, dict) else item)
            if kind.__module__ not in ("builtins", "collections"):
                self._visit_instance(item)
        elif kind is CellType:
            self.containers.append(item)
        elif issubclass(kind, self._module_type):
            self.modules.append(item)
            self._visit_instance(item)
        elif issubclass(kind, type):
            self._visit_class(item)
        elif can_be_rewound(item):
            self.generators.append(item)
        elif (framework := framework_of(item)) is not None and framework.name in ("numpy", "torch", "tensor"):
            self.arrays.append(item)
        elif not issubclass(kind, ModuleType):
            if kind is property:
                self._pending += item.fget, item.fset, item.fdel
            elif callable(item) or kind is classmethod:
                self._follow_named(references(item))
            if kind is FunctionType:
                self._visit_function(item)
            elif _has_plain_state(kind):
                self._visit_instance(item)

    def _visit_class(self, kind: type) -> None:
        if not is_library(kind):
            self._pending += kind.__bases__
            libraries = [base for base in kind.__mro__ if is_library(base) and base is not self._module_type]
            for name, member in vars(kind).items():
                # Python and torch call a special method, or one that overrides theirs, without a mention.
                is_implicit = name.startswith("__") or any(name in vars(base) for base in libraries)
                if is_implicit and type(member) is FunctionType and name not in _NOT_CALLED:
                    self._pending.append(member)
                elif not name.startswith("__"):
                    self._follow_if_mentioned(name, member)

    def _visit_function(self, function: FunctionType) -> None:
        if is_library(function):
            return
        self._pending += function.__closure__ or ()
        names, assigned, loaded = _names_in(function.__code__)
        self.loaded |= loaded
        owner = function.__module__, function.__qualname__.partition(".<locals>.<")[0].rpartition(".")[0]
        if function.__code__.co_varnames[:1] != ("self",):  # no method, so it may do that to any module
            owner = "torch.nn.modules.module", "Module"
        if _COMPUTED in names and owner not in self._open_classes:
            self._open_classes.add(owner)
            for instance in filter(self._is_open, self.instances):
                self._pending += attributes_of(instance).values()
        self.assigned |= assigned
        if any(value is random or value is np.random for value in map(function.__globals__.get, names)):
            self.names.add("random")  # under an alias
        for name in names - self.names:
            self.names.add(name)
            self._pending += self._waiting.pop(name, ())

    def _visit_instance(self, instance: Any) -> None:
        self.instances.append(instance)
        self._pending.append(type(instance))
        is_open = isinstance(instance, (UserDict, UserList)) or self._is_open(instance)
        for name, value in attributes_of(instance).items():
            if type(value) not in _ATOMS:
                if is_open or self._is_torchs(instance, name):
                    self._pending.append(value)
                else:
                    self._follow_if_mentioned(name, value)


def attributes_of(instance: Any) -> dict[str, Any]:
    """A copy, with those in `__slots__`. It runs none of the user's code."""
    found = dict(object.__getattribute__(instance, "__dict__")) if type(instance).__dictoffset__ else {}
    for name, field in fields_of(type(instance)).items():
        with contextlib.suppress(AttributeError):
            found[name] = field.__get__(instance)
    return found


def fields_of(kind: type) -> dict[str, MemberDescriptorType]:
    if not hasattr(kind, "__slots__"):
        return {}
    members = [member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).items()]
    return {name: member for name, member in members if type(member) is MemberDescriptorType}


def _has_plain_state(kind: type) -> bool:
    """Whether its attributes are all of its state. A library's may go with a file, a thread or compiled code."""
    is_in_torch = kind.__module__.startswith(("torch.nn.", "torch.optim.", "torch.distributions.", "torch.ao."))
    return kind is SimpleNamespace or kind.__module__ == "collections" or is_in_torch or not is_library(kind)


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """All the names in some code and the code nested in it, those that it assigns, and those that it reads."""
    strings = {constant for constant in code.co_consts if type(constant) is str}
    names, steps = {*code.co_names, *strings}, list(dis.get_instructions(code))
    assigned = {step.argval for step in steps if step.opname in ("STORE_ATTR", "DELETE_ATTR")}
    loaded = {step.argval for step in steps if step.opname == "LOAD_ATTR"} | strings
    if names & {"setattr", "__setattr__", "delattr"} or any(step.opname == "STORE_SUBSCR" for step in steps):
        assigned |= strings
    if names & {"getattr", "setattr", "vars", "__dict__"} and any(step.opname in _COMPUTING for step in steps):
        names.add(_COMPUTED)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            for found, nested in zip((names, assigned, loaded), _names_in(constant), strict=True):
                found.update(nested)
    return names, assigned, loaded
