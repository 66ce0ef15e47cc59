"""The list of checks that guards run at each call. Each reads one value from an earlier one, and tests it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.cpython.object import PyObject_GenericGetAttr
from cython.cimports.tensor.nests.splitting import static_key

MISSING = object()  # what reading an absent attribute or item gives

# The tests, by what `expected` is.
TYPE, OBJECT, WEAK_REFERENCE, VALUE, SUMMARY, EARLIER_PLACE = range(6)
_TYPE = cython.declare(cython.int, TYPE)
_OBJECT = cython.declare(cython.int, OBJECT)
_WEAK_REFERENCE = cython.declare(cython.int, WEAK_REFERENCE)
_SUMMARY = cython.declare(cython.int, SUMMARY)
_EARLIER_PLACE = cython.declare(cython.int, EARLIER_PLACE)
_MISSING = cython.declare(object, MISSING)


@cython.final
@cython.cclass
class Check:
    """Tests `reader(values[source], key)`, and appends it to `values`, which start with the function and statics."""

    source = cython.declare(cython.Py_ssize_t, visibility="public")
    reader = cython.declare(object, visibility="readonly")
    key = cython.declare(object, visibility="public")
    test = cython.declare(cython.int, visibility="public")
    expected = cython.declare(object, visibility="public")

    def __init__(self, source: int, reader: Callable[[Any, Any], Any], key: Any, test: int, expected: Any) -> None:
        self.source, self.reader, self.key, self.test, self.expected = source, reader, key, test, expected


@cython.cclass
class Checklist:
    _fn = cython.declare(object, visibility="public")
    _checks = cython.declare(list, visibility="public")

    def hold(self, statics: list) -> bool:
        """Whether the trace is still valid, for a call whose statics are equal to the first ones."""
        return self.read(statics) is not None

    @cython.ccall
    def read(self, statics: list) -> list | None:
        """All the values that were read, or None if a test fails."""
        values: list = [self._fn, statics]
        check: Check
        for check in self._checks:
            value = check.reader(values[check.source], check.key)
            if check.test == _TYPE:
                if type(value) is not check.expected:
                    return None
            elif check.test == _WEAK_REFERENCE:
                if value is None or value is not check.expected():
                    return None
            elif check.test == _EARLIER_PLACE:
                if value is not values[check.expected]:
                    return None
            elif check.test == _OBJECT:
                if value is not check.expected:
                    return None
            elif check.test == _SUMMARY:
                if value != check.expected:
                    return None
            elif value is not check.expected and not _are_equal(value, check.expected):
                return None
            values.append(value)
        return values


@cython.cfunc
def _are_equal(value: Any, expected: Any) -> Any:
    if type(value) is not type(expected):
        return False
    if type(value) is not list:
        return static_key(value) == static_key(expected)
    items: list = value
    expected_items: list = expected
    if len(items) != len(expected_items):
        return False
    place: cython.Py_ssize_t
    for place in range(len(items)):
        if items[place] is not expected_items[place] and not _are_equal(items[place], expected_items[place]):
            return False
    return True


# The readers. None of them runs a user's code.


def read_global(function: Any, name: str) -> Any:
    return dict.get(function.__globals__, name, _MISSING)


def read_cell(function: Any, place: int) -> Any:
    try:
        return function.__closure__[place].cell_contents
    except ValueError:
        return _MISSING


def read_attribute(owner: Any, name: str) -> Any:
    """Skips `__getattr__` and `__getattribute__`."""
    try:
        return PyObject_GenericGetAttr(owner, name)
    except AttributeError:
        return _MISSING


def read_native_attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, _MISSING)


def read_class_attribute(kind: Any, name: str) -> Any:
    """As it is stored: a function is not bound, nor a property called."""
    for base in kind.__mro__:
        members = base.__dict__
        if name in members:
            return members[name]
    return _MISSING


def read_entry(mapping: Any, key: Any) -> Any:
    return dict.get(mapping, key, _MISSING)


def read_element(sequence: Any, place: Any) -> Any:
    try:
        return sequence[place]
    except (IndexError, TypeError):
        return _MISSING


def read_by(value: Any, function: Any) -> Any:
    return function(value)
