"""The objects that a callable refers to, through its closure and the globals that it names."""

import contextlib
import dis
import functools
import inspect
from collections.abc import Iterator
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from autodiff.guards.library import is_library
from tensor.nests.reachable import parts_of, reachable


def reached_by(root: Any) -> Iterator[Any]:
    """Each object that can be reached from `root`, also through the user's classes and functions."""
    return reachable([root], _parts_with_code)


def _parts_with_code(value: Any) -> list[Any]:
    if isinstance(value, type):
        return [] if is_library(value) else [*vars(value).values(), *value.__bases__]
    if type(value) is FunctionType:
        return [*parts_of(value), *references(value), *vars(value).values()]
    return parts_of(value)


def references(fn: Any) -> list[Any]:
    """What `fn` holds, wraps or names, each once, without modules and without the functions and classes of libraries.

    A library's function is listed, and listed from, only for what it wraps or holds in its closure.
    """
    found = {id(value): value for value in _referents(fn) if _may_lead_to_user_state(value)}
    return list(found.values())


def _may_lead_to_user_state(value: Any) -> bool:
    if value is None or isinstance(value, ModuleType):
        return False
    if isinstance(value, BuiltinMethodType):
        return _may_lead_to_user_state(value.__self__)
    if isinstance(value, FunctionType) and is_library(value):
        return bool(value.__closure__) or "__wrapped__" in vars(value)
    return not (isinstance(value, type) and is_library(value))


def _referents(fn: Any) -> Iterator[Any]:
    wrapped = inspect.getattr_static(fn, "__wrapped__", None)
    yield wrapped
    if isinstance(fn, MethodType):
        yield from (fn.__self__, fn.__func__)
    elif isinstance(fn, BuiltinMethodType):
        yield fn.__self__
    elif isinstance(fn, functools.partial):
        yield from (fn.func, *fn.args, *fn.keywords.values())
    elif isinstance(fn, staticmethod | classmethod):
        yield fn.__func__
    elif isinstance(fn, property):
        yield fn.fget
    elif not isinstance(fn, FunctionType):
        for owner in (fn if isinstance(fn, type) else type(fn)).__mro__:
            if not is_library(owner):
                yield from (vars(owner).get(name) for name in ("__call__", "forward"))
    elif not is_library(fn):
        yield from (*_cell_contents(fn), *(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values())
        yield from _named_by(fn)
    elif wrapped is None:
        yield from filter(callable, _cell_contents(fn))


def _cell_contents(fn: FunctionType) -> Iterator[Any]:
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _named_by(fn: FunctionType) -> list[Any]:
    """The globals that the code loads, and whatever it could name on the user's modules among them."""
    codes = list(_with_nested(fn.__code__))
    loads = (step for code in codes for step in dis.get_instructions(code))
    found = [fn.__globals__.get(step.argval) for step in loads if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    found += _cell_contents(fn)
    names, opened = [name for code in codes for name in code.co_names], set()
    for value in found:  # which grows
        if isinstance(value, ModuleType) and not is_library(value) and value not in opened:
            opened.add(value)
            found += map(vars(value).get, names)
    return found


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
