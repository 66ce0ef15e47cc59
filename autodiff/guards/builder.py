"""Reads values for the first time, and writes down the checks that will find them unchanged."""

import datetime
import decimal
import numbers
import pathlib
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autodiff.guards import checks
from autodiff.guards.checks import MISSING, Check, read_by
from autodiff.guards.generators import is_generator
from autodiff.guards.library import is_library

_PLAIN_VALUES = (
    *(type(None), str, bytes, range, numbers.Number, decimal.Decimal, np.bool_, np.datetime64, np.dtype),
    *(pathlib.PurePath, datetime.date, datetime.timedelta),
)
_COMMON_PLAIN_TYPES = (str, int, float, bool)


class Guarded(NamedTuple):
    """A value, and its place among those that the checks read."""

    place: int
    value: Any


def is_plain(value: Any) -> bool:
    """Whether `value` is immutable and has no parts, so that an equal one is as good."""
    return value is MISSING or is_plain_type(type(value))


def is_plain_type(kind: type) -> bool:
    return kind in _COMMON_PLAIN_TYPES or (issubclass(kind, _PLAIN_VALUES) and is_library(kind))


class GuardBuilder:
    """Places 0 and 1 are the function and its statics, and each check adds one.

    The checks hold an object only by a weak reference, wherever it has one, or not at all.
    """

    def __init__(self, fn: Any, statics: list[Any]) -> None:
        self.checks: list[Check] = []
        self.generators: list[Any] = []
        self.fn, self.statics = Guarded(0, fn), Guarded(1, statics)
        self._objects: dict[int, Guarded] = {id(fn): self.fn}
        self._reads: dict[tuple[Any, ...], Guarded] = {}

    def read(self, owner: Guarded, reader: Callable[[Any, Any], Any], key: Any) -> Guarded:
        """Guards a plain value, or the type of an object. An object that is reached twice must stay one object."""
        identity = owner.place, reader, type(key), key if is_plain(key) else id(key)
        if identity in self._reads:
            return self._reads[identity]
        value = reader(owner.value, key)
        if is_plain(value):
            node = self._add(owner, reader, key, checks.VALUE, value, value)
        elif id(value) in self._objects:
            node = self._objects[id(value)]
            self._add(owner, reader, key, checks.EARLIER_PLACE, node.place, value)
        else:
            node = self._objects[id(value)] = self._add(owner, reader, key, checks.TYPE, type(value), value)
            if issubclass(type(value), FunctionType | ModuleType | type):
                self.pin(node)
            elif type(value) not in weakref.ProxyTypes and is_generator(value):
                self.generators.append(value)
        if type(value) in weakref.ProxyTypes:
            node = self.read(node, read_by, _referent)
        self._reads[identity] = node
        return node

    def constant(self, value: Any) -> Guarded:
        """A part of a library, which is trusted to stay, or the class of an object whose type is guarded."""
        return self.read(self.fn, _read_key, value)

    def summarise(self, owner: Guarded, summary: Callable[[Any], Any]) -> Check:
        """Guards that `summary(owner)` stays equal."""
        self._add(owner, read_by, summary, checks.SUMMARY, summary(owner.value), None)
        return self.checks[-1]

    def compare_all(self, owner: Guarded, entries: Callable[[Any], list[Any]]) -> None:
        """Guards a list of plain values with one check."""
        self._add(owner, read_by, entries, checks.VALUE, list(entries(owner.value)), None)

    def pin(self, node: Guarded) -> None:
        """Guards the identity of an object."""
        check = self.check_of(node)
        if check is not None and check.test == checks.TYPE:
            try:
                check.test, check.expected = checks.WEAK_REFERENCE, weakref.ref(node.value)
            except TypeError:
                check.test, check.expected = checks.OBJECT, node.value

    def pin_or_compare(self, node: Guarded) -> None:
        """Guards a library's object by equality if it is a value, as a `torch.device` is, and otherwise by identity."""
        check, kind = self.check_of(node), type(node.value)
        is_value = kind is slice or kind.__hash__ not in (None, object.__hash__)
        if check is not None and check.test == checks.TYPE and is_value:
            check.test, check.expected = checks.VALUE, node.value
        self.pin(node)

    def needed_checks(self) -> dict[int, Check]:
        """By their old places. Those that only hold a constant are left out, and the others are renumbered."""
        used: set[int] = set()
        needed = {}
        for place, check in reversed(list(enumerate(self.checks, 2))):
            is_alias = check.test == checks.EARLIER_PLACE
            if check.reader is not _read_key or is_alias or place in used:
                needed[place] = check
                used.update([check.source, check.expected] if is_alias else [check.source])
        places = {old: new for new, old in enumerate([0, 1, *reversed(needed)])}
        for check in needed.values():
            check.source = places[check.source]
            if check.test == checks.EARLIER_PLACE:
                check.expected = places[check.expected]
        return dict(reversed(needed.items()))

    def check_of(self, node: Guarded) -> Check | None:
        return self.checks[node.place - 2] if node.place >= 2 else None

    def _add(self, owner: Guarded, reader: Any, key: Any, test: int, expected: Any, value: Any) -> Guarded:
        self.checks.append(Check(owner.place, reader, key, test, expected))
        return Guarded(len(self.checks) + 1, value)


def _referent(proxy: Any) -> Any:
    try:
        return proxy.__repr__.__self__
    except ReferenceError:
        return MISSING


def _read_key(_owner: Any, key: Any) -> Any:
    return key
