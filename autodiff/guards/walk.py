"""The state of a walk over all that a function reads, and the queue of the calls and objects still to be guarded.

An object *escapes* when the code uses it in a way that cannot be followed, as by passing it to a library. It is then
*opened*: all its parts are guarded, and escape in turn.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from types import FunctionType
from typing import Any

from autodiff.guards import lookup
from autodiff.guards.builder import GuardBuilder, Guarded, is_plain, is_plain_type
from autodiff.guards.checks import Check
from autodiff.guards.library import is_installed, is_library, package_of, packages_behind
from autodiff.guards.lookup import Method

Value = Guarded | Method | None  # None is something that the function computed
Values = list[Value]  # all that an expression may be

# Libraries call these methods without the user's code naming them.
_CALLED_BY_LIBRARIES = frozenset({"forward", "call", "setup", "tree_flatten", "tree_unflatten"})


def identity(values: Values) -> tuple[Any, ...]:
    """A key for some values, made of their places. Hashing them would hash the user's objects."""
    return tuple(
        identity([value.function, value.owner]) if isinstance(value, Method) else value and value.place
        for value in values
    )


class Walk:
    """`ObjectWalk` says how each kind of object is called and opened."""

    def __init__(self, builder: GuardBuilder) -> None:
        self.builder = builder
        self.arrays: list[tuple[Guarded, Check]] = []  # each with the check of its contents
        self.compared: set[int] = set()  # the places of objects whose identity the code asks for
        self.packages_called: set[str] = set()
        self.never_repeats = False  # whether the code may advance an iterator, or seed a generator from the system
        roots = [builder.fn.value, *builder.statics.value]
        self._is_own = {package: True for root in roots for package in packages_behind(root)}
        self._done: set[Any] = set()
        self.getter_results: dict[Any, Value] = {}
        self.getters_running = 0
        self._members: dict[int, Values] = {}
        self._tasks: deque[Callable[[], None]] = deque()
        self._last_tasks: deque[Callable[[], None]] = deque()  # these gain from knowing all the names
        self._names_read: set[str] = set(_CALLED_BY_LIBRARIES)
        self._names_written: set[str] = set()
        self._reads_any_name = False
        self._waiting: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)  # until a name is read

    def finish(self) -> None:
        while self._tasks or self._last_tasks:
            (self._tasks or self._last_tasks).popleft()()
        self._waiting.clear()  # they refer to the walk, which would then outlive the trace

    def _is_new(self, *key: Any) -> bool:
        count = len(self._done)
        self._done.add(key)
        return len(self._done) > count

    def _is_users(self, value: Any) -> bool:
        """Whether its code is followed. That of other installed packages can lead to tens of thousands of functions."""
        package = package_of(value)
        if package not in self._is_own:
            self._is_own[package] = not is_installed(package)
        return self._is_own[package] and not is_library(value)

    def is_users_function(self, value: Any) -> bool:
        return isinstance(value, FunctionType) and self._is_users(value)

    def note_names(self, read: Collection[str], written: Iterable[str] = ()) -> None:
        self._names_written.update(written)
        if "__dict__" in read and not self._reads_any_name:
            self.note_any_name()
        for name in read:
            self._names_read.add(name)
            self._tasks.extend(self._waiting.pop(name, ()))

    def note_any_name(self) -> None:
        """Some code computes the name of an attribute."""
        self._reads_any_name = True
        self.note_names(list(self._waiting))

    def _once_named(self, name: str, task: Callable[[], None]) -> None:
        (self._tasks if self._reads_any_name or name in self._names_read else self._waiting[name]).append(task)

    def compare(self, node: Guarded) -> None:
        self.compared.add(node.place)
        self.builder.pin(node)

    def members(self, node: Guarded) -> Values:
        """The values of a container. If all are numbers or strings, as in a history of losses, one check has them."""
        if node.place not in self._members:
            entries = lookup.entries(node.value)
            kinds = set(map(type, entries))
            if type(None) in kinds or not all(map(is_plain_type, kinds)):
                self._members[node.place] = list(lookup.values(self.builder, node))
            else:
                self._members[node.place] = []
                self.builder.compare_all(node, lookup.entries)
                texts = entries[len(entries) // 2 :] if isinstance(node.value, dict) else entries
                self.note_names([name for text in texts if type(text) is str for name in text.split(".")])
        return self._members[node.place]

    def call(self, callee: Value, arguments: list[Values], keywords: dict[str, Values]) -> None:
        key = identity([callee]), *map(identity, arguments), *[(n, identity(v)) for n, v in keywords.items()]
        if self._is_new("call", key):
            self._tasks.append(lambda: self._call(callee, arguments, keywords))

    def escape(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Method):
                self.call(value, [], {})
            elif value is not None and type(value.value) is str:
                self.note_names(value.value.split("."))  # a library may look it up
            elif value is not None and not is_plain(value.value) and self._is_new("escape", value.place):
                self._tasks.append(functools.partial(self._open, value))

    def _call(self, callee: Value, arguments: list[Values], keywords: dict[str, Values]) -> None:
        raise NotImplementedError

    def _open(self, node: Guarded) -> None:
        raise NotImplementedError
