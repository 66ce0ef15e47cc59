"""Checks at each call that what a traced function read from outside is still what it was.

    with Guards(fn, statics, args, kwargs) as guards:
        trace(fn)
    ...
    if not guards.hold(statics):
        ...  # trace again, under new guards

`statics` are the call's leaves that are not arrays, a method's `self` among them. The values are first read before
the trace. So a function that changes what it reads is traced again at its next call, as it must be to see the change.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from types import FunctionType
from typing import Any, Self

from autodiff.guards import checks, generators
from autodiff.guards.builder import GuardBuilder, Guarded, is_plain
from autodiff.guards.checks import read_attribute, read_element
from autodiff.guards.fingerprints import metadata_of
from autodiff.guards.object_walk import ObjectWalk
from autodiff.guards.walk import Values
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_values
from tensor.nests.walk import is_array


class Guards(checks.Checklist):
    """A static that is itself one of `args` or `kwargs` is guarded on what is read from it, and any other whole."""

    def __init__(
        self, fn: Any, statics: list[Any], args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> None:
        builder = GuardBuilder(fn, statics)
        walk = ObjectWalk(builder)
        unplaced = [builder.read(builder.statics, read_element, n) for n, s in enumerate(statics) if not is_plain(s)]
        arguments = [_guarded_as(walk, argument, unplaced) for argument in args]
        walk.call(builder.fn, arguments, {name: _guarded_as(walk, v, unplaced) for name, v in (kwargs or {}).items()})
        walk.escape(unplaced)
        walk.finish()
        needed = builder.needed_checks()
        self._fn, self._checks = fn, list(needed.values())
        self._places = {old: new for new, old in enumerate(needed, 2)}  # after the function and the statics
        self._walk: Any = walk  # holds the objects themselves, so it goes when the trace ends
        self.have_expired = False
        if walk.never_repeats:
            self.expire()

    def __enter__(self) -> Self:
        found = [*self._walk.builder.generators, *generators.global_generators()]
        self._states = [(generator, generators.position_of(generator)) for generator in found]
        self._module_count = len(sys.modules)
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        walk, states = self._walk, self._states
        del self._walk, self._states, self._places
        for generator, state in states if error_type is None else ():
            if generators.position_of(generator) == state:
                continue
            # A generator that the code can reach is taken to have been drawn from by it.
            is_named = generator in walk.builder.generators or (
                type(generator).__module__.startswith("torch") and "torch" in walk.packages_called
            )
            self.expire()
            may_be_innocent = threading.active_count() > 1 or len(sys.modules) != self._module_count
            if is_named or not may_be_innocent:  # another thread, or a module being imported, may have drawn
                raise generators.refusal(self._fn, generator)

    def expire(self) -> None:
        """From now on they never hold."""
        self.have_expired = True
        self._checks = [checks.Check(1, read_element, 0, checks.OBJECT, object())]

    def tensors(self) -> dict[int, Tensor]:
        """The Tensors that are guarded, by their places in what `read` returns. Only inside the `with` block."""
        return {self._places[node.place]: node.value for node, _ in self._walk.arrays if type(node.value) is Tensor}

    def outline(self, describe: Callable[[Any], Any]) -> list[Any]:
        """What is guarded, such that a like object may stand for another. Only inside the `with` block.

        An array stands for what `describe` gives.
        """
        arrays = {id(contents): node.value for node, contents in self._walk.arrays}

        def expectation(check: checks.Check) -> Any:
            if id(check) in arrays:
                return describe(arrays[id(check)])
            if check.test not in (checks.OBJECT, checks.WEAK_REFERENCE):
                return _comparable(check.expected)
            value = check.expected if check.test == checks.OBJECT else check.expected()
            return value if isinstance(value, type) else value.__code__ if type(value) is FunctionType else type(value)

        return [
            (check.source, check.key if is_plain(check.key) else None, expectation(check)) for check in self._checks
        ]

    def reach_memory_of(self, tensors: Sequence[Tensor]) -> bool:
        """Whether any of these lies in an array that was there before the trace. Only inside the `with` block."""
        for node, _ in self._walk.arrays if tensors else ():
            with contextlib.suppress(BufferError, TypeError):  # no Tensor can be made of it, so none lies in it
                array = as_values(node.value)
                if any(storage.starts_within(x, array) for x in tensors):
                    return True
        return False

    def allow_other_values(self, places: Container[int]) -> None:
        """Guards only the shape, dtype and device of some Tensors, which the program takes as inputs or not at all."""
        for node, contents in self._walk.arrays:
            if self._places[node.place] in places and node.place not in self._walk.compared:
                contents.key, contents.expected = metadata_of, metadata_of(node.value)
                identity = self._walk.builder.check_of(node)
                identity.test, identity.expected = checks.TYPE, Tensor


def _comparable(value: Any) -> Any:
    """As text, a NaN equals itself."""
    return list(map(_comparable, value)) if type(value) is list else repr(value) if is_plain(value) else value


def _guarded_as(walk: ObjectWalk, argument: Any, unplaced: list[Guarded]) -> Values:
    """What the walk knows of an argument. If it is one of the `unplaced` statics, that is taken from the list."""
    if argument is None:
        return [walk.builder.constant(None)]
    for number, node in enumerate(unplaced):
        if node.value is argument:
            return [unplaced.pop(number)]
    for kind in _classes_in(argument, {id(node.value) for node in unplaced}):
        walk.open_namespace(walk.builder.constant(kind), is_constructed=False)
    return [None]


def _classes_in(nest: Any, seen: set[int]) -> set[type]:
    """The classes of the containers of a nest, whose methods the function may call."""
    if id(nest) in seen or is_plain(nest) or is_array(nest):
        return set()
    seen.add(id(nest))
    members = read_attribute(nest, "__dict__")
    parts = [*nest.values()] if isinstance(nest, dict) else [*nest] if isinstance(nest, list | tuple) else []
    parts += members.values() if type(members) is dict else ()
    return {type(nest)}.union(*[_classes_in(part, seen) for part in parts])
