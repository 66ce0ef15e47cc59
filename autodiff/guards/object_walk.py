"""For each kind of object, guards what a call of it reads, or all that it holds if it escapes."""

import functools
import queue
import sys
import threading
import weakref
from collections import deque
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from autodiff.guards import lookup
from autodiff.guards.builder import Guarded
from autodiff.guards.bytecode import WRITING_METHODS
from autodiff.guards.checks import MISSING, read_attribute, read_by, read_cell, read_class_attribute, read_entry
from autodiff.guards.code_walk import Frame
from autodiff.guards.fingerprints import contents_of, is_mutable_array
from autodiff.guards.generators import is_generator
from autodiff.guards.library import is_library, package_of
from autodiff.guards.lookup import Method
from autodiff.guards.walk import Value, Values, Walk

_CONTAINERS = (dict, list, tuple, deque, set, frozenset)
# The objects of these packages take output or keep books, and change all the time.
_NOT_OPENED = frozenset(
    {"logging", "io", "_io", "threading", "_thread", "queue", "concurrent", "multiprocessing", "asyncio", "typing"}
    | {"unittest", "tqdm", "rich", "loguru", "wandb", "matplotlib", "IPython", "_pytest", "jax", "jaxlib"}
    | {"tensor", "autodiff", "interop"}
)
# Python calls a class's special methods without the user's code naming them, except for these.
_NOT_CALLED = frozenset(
    {"__init__", "__new__", "__post_init__", "__del__", "__init_subclass__"}
    | {"__repr__", "__str__", "__getstate__", "__setstate__"}
)
# Where `jax.custom_vjp`, `jax.custom_jvp` and `functools.singledispatch` keep more of the user's functions.
_RULES = ("fwd", "bwd", "jvp", "registry")


class ObjectWalk(Walk):
    def _call(self, callee: Value, arguments: list[Values], keywords: dict[str, Values]) -> None:
        if isinstance(callee, Method):
            if self._call_method(callee, arguments, keywords):
                return
        elif callee is not None and self._call_object(callee, arguments, keywords):
            return
        for values in (*arguments, *keywords.values()):
            self.escape(values)

    def _call_method(self, method: Method, arguments: list[Values], keywords: dict[str, Values]) -> bool:
        """Returns whether the arguments were followed into the callee."""
        function, owner = method.function, method.owner
        if self.is_users_function(function.value):
            self.call(function, [[owner], *arguments], keywords)
            return True
        if owner and isinstance(owner.value, threading.Event):
            self.builder.read(owner, read_by, threading.Event.is_set)
        elif owner and isinstance(owner.value, queue.Queue | queue.SimpleQueue):
            self.never_repeats |= not method.name.startswith("put")  # taking from it is like `next`
        if (wrapped := self._wrapped(function)) is not None:  # a decorator passes `self` on as it is
            if wrapped.value is not None:
                self.call(Method(wrapped, owner, method.name), [], {})
        elif not (method.name in WRITING_METHODS and owner and isinstance(owner.value, _CONTAINERS)):
            self.escape([function, owner])
        return False

    def _call_object(self, callee: Guarded, arguments: list[Values], keywords: dict[str, Values]) -> bool:
        value, read = callee.value, self.builder.read
        self.packages_called.add(str(getattr(value, "__module__", "")) if is_library(value) else "")
        if self.is_users_function(value):
            self.escape(Frame(self, callee, arguments, keywords).run())
        elif type(value) is MethodType:
            function, owner = read(callee, read_attribute, "__func__"), read(callee, read_attribute, "__self__")
            self.call(Method(function, owner, ""), arguments, keywords)
        elif isinstance(value, functools.partial):
            given = lookup.values(self.builder, read(callee, read_attribute, "args"))
            nodes = lookup.values(self.builder, read(callee, read_attribute, "keywords"))
            named = {name: [node, *keywords.get(name, ())] for name, node in zip(value.keywords, nodes, strict=True)}
            first: list[Values] = [[node] for node in given]
            self.call(read(callee, read_attribute, "func"), first + arguments, keywords | named)
        elif not isinstance(value, type) and self.is_users_function(read_class_attribute(type(value), "__call__")):
            kind = lookup.class_of(self.builder, callee)
            self.call(Method(read(kind, read_class_attribute, "__call__"), callee, ""), arguments, keywords)
        elif callee is self.builder.fn and package_of(value) == "autodiff" and (wrapped := self._wrapped(callee)):
            self.call(wrapped, arguments, keywords)  # statics are leaves, which our transforms pass on unopened
        elif lookup.is_torch_module(value) and not is_library(value):
            self.call(lookup.attribute(self.builder, callee, "forward"), arguments, keywords)
            for table in ("_forward_pre_hooks", "_forward_hooks"):
                hooks = read(callee, read_attribute, table)
                self.escape([hooks, callee] if hooks.value else [hooks])
                if hooks.value:
                    return False
        else:
            self.escape([callee])
            return False
        return True

    def _wrapped(self, node: Guarded) -> Guarded | None:
        """What a library's wrapper calls. One that runs its function afresh at each call says so in `__unguarded__`."""
        if isinstance(node.value, type | ModuleType) or not is_library(node.value):
            return None
        wrapped = read_attribute(node.value, "__wrapped__")
        if wrapped is MISSING:
            return None
        if wrapped is read_attribute(node.value, "__unguarded__"):
            return self.builder.constant(None)
        return self.builder.read(node, read_attribute, "__wrapped__")

    def _open(self, node: Guarded) -> None:
        value = node.value
        if value is sys.modules:  # it leads to all the code in the process
            return
        if read_class_attribute(type(value), "__eq__") is object.__eq__:  # for others, an equal one is as good
            self.builder.pin(node)
        if is_mutable_array(value):
            self.builder.pin(node)  # a trace may keep the array itself
            self.arrays.append((node, self.builder.summarise(node, contents_of)))
        elif isinstance(value, type | ModuleType):
            self.open_namespace(node, is_constructed=True)
        elif self.is_users_function(value):
            self.call(node, [], {})
            for name in vars(value).keys() - {"__wrapped__"}:
                self._once_named(name, functools.partial(self._open_member, node, read_attribute, name))
        elif type(value) is MethodType or isinstance(value, functools.partial):
            self.call(node, [], {})
        elif isinstance(value, BuiltinMethodType):
            if not isinstance(value.__self__, ModuleType) and value.__name__ not in WRITING_METHODS:
                self.escape([self.builder.read(node, read_attribute, "__self__")])
        elif _is_library_function(read_attribute(value, "__wrapped__")):
            self.builder.pin(node)
        elif (wrapped := self._wrapped(node)) is not None:
            self.builder.pin(node)
            self.escape([wrapped])
            members = read_attribute(value, "__dict__")
            rules = [name for name in _RULES if members is not MISSING and name in members]
            self.escape([self.builder.read(node, read_attribute, name) for name in rules])
        elif isinstance(value, FunctionType):
            for place in range(len(value.__closure__ or ())):
                held = read_cell(value, place)
                if callable(held) or isinstance(held, tuple) or is_mutable_array(held) or not is_library(held):
                    self.escape([self.builder.read(node, read_cell, place)])
        elif _is_closed(value):
            self.builder.pin_or_compare(node)
        elif _is_opaque_iterator(value):
            self.never_repeats = True
        elif not is_generator(value):
            self._open_instance(node)

    def _open_instance(self, node: Guarded) -> None:
        is_container = isinstance(node.value, _CONTAINERS)
        self.escape([*lookup.fields(self.builder, node), *(self.members(node) if is_container else ())])
        if isinstance(node.value, dict):
            self.escape(lookup.keys(self.builder, node))
        if not is_library(node.value):
            self.open_namespace(lookup.class_of(self.builder, node), is_constructed=False)
        members = lookup.instance_dict(self.builder, node)
        if members is not None:
            self._last_tasks.append(lambda: self._open_attributes(members))
        if isinstance(node.value, weakref.ref) or (members is None and not is_container and is_library(node.value)):
            self.builder.pin_or_compare(node)
            self.escape(lookup.held_natively(self.builder, node))

    def _open_attributes(self, members: Guarded) -> None:
        """All of them, except those that the code writes and never reads by name, such as a count of its calls."""
        self.builder.summarise(members, len)
        for name, value in list(members.value.items()):
            task = functools.partial(self._open_member, members, read_entry, name)
            if name in self._names_written or _is_opaque_iterator(value):
                self._once_named(name, task)
            else:
                task()

    def open_namespace(self, node: Guarded, is_constructed: bool) -> None:
        """The members of a user's class or module that any code names, or that Python calls by itself."""
        if not self._is_users(node.value) or not self._is_new("namespace", node.place, is_constructed):
            return
        is_class = isinstance(node.value, type)
        for base in node.value.__mro__ if is_class else [node.value]:
            if not self._is_users(base):
                if not is_library(base) or base.__module__ == "torch.autograd.function":
                    self.note_names(list(vars(base)))  # it may call what overrides its methods
                continue
            owner, reader = (self.builder.constant(base), read_class_attribute) if is_class else (node, read_attribute)
            for name, member in list(vars(base).items()):
                task = functools.partial(self._open_member, owner, reader, name)
                if name.startswith("__") and isinstance(member, FunctionType | staticmethod | classmethod):
                    if is_constructed or name not in _NOT_CALLED:
                        task()
                elif isinstance(member, property) and member.fset:  # a read that follows a write has no name
                    task()
                elif not name.startswith("__"):
                    self._once_named(name, task)

    def _open_member(self, owner: Guarded, reader: Any, name: str) -> None:
        member = self.builder.read(owner, reader, name)
        if isinstance(member.value, staticmethod | classmethod | property | functools.cached_property):
            self.escape([lookup.bind(self.builder, member, None, owner, name)])
        else:
            self.escape([member])


def _is_library_function(value: Any) -> bool:
    """One that holds nothing of the user's."""
    is_bare = isinstance(value, FunctionType) and not value.__closure__ and "__wrapped__" not in vars(value)
    return is_bare and is_library(value)


def _is_closed(value: Any) -> bool:
    if type(value).__module__ == "torch._ops":  # an op fills its caches as it is used
        return True
    package = package_of(value)
    return (package in _NOT_OPENED or package.startswith("_cython")) and not isinstance(value, threading.local)


def _is_opaque_iterator(value: Any) -> bool:
    """Its position cannot be read, so a function that may advance it has to run at every call."""
    return hasattr(type(value), "__next__") and is_library(value)
