"""Finds the framework that a conversion ends in, from a library's name, its module, or one of its arrays."""

import importlib
import sys
from types import ModuleType
from typing import Any

import cython
from cython.cimports.tensor.exchange.frameworks.registry import framework_named

from tensor.exchange.frameworks.base import Framework
from tensor.exchange.frameworks.registry import TARGETS
from tensor.exchange.libraries import known

_MAX_REMEMBERED = 256
# By name, or by the id of an object, which is kept beside its framework so that the id stays its own.
_found = cython.declare(dict, {})
_last_library = cython.declare(object)
_last_target = cython.declare(Framework)


@cython.ccall
def target_of(library: Any) -> Framework:
    """The framework for a module's name, or for a module, class or other object that has `from_dlpack`."""
    global _last_library, _last_target
    if library is _last_library and _last_target is not None:
        return _last_target
    key = library if isinstance(library, str) else id(library)
    entry: tuple = _found.get(key)
    if entry is None:
        if len(_found) >= _MAX_REMEMBERED:
            _found.clear()
        entry = _found[key] = (library, _named(library) if isinstance(library, str) else _framework_for(library))
    _last_library, _last_target = entry
    return entry[1]


def target_like(array: Any) -> Framework:
    """The framework that makes arrays like this one, which is of none of the TARGETS."""
    for base in type(array).__mro__:
        if "from_dlpack" in vars(base):
            return target_of(base)
    if hasattr(array, "__array_namespace__") and not known.is_known(_package_of(type(array))):
        namespace = array.__array_namespace__()
        if hasattr(namespace, "from_dlpack"):
            return target_of(namespace)
    for package in map(_package_of, type(array).__mro__):
        module = sys.modules.get(package)
        if hasattr(module, "from_dlpack") or (known.is_known(package) and package != "pyarrow"):
            return target_of(module)
    raise TypeError(f"the reference must be an array of a library that has from_dlpack, not {type(array).__name__}")


def _package_of(kind: Any) -> str:
    return str(kind.__module__).partition(".")[0]


def _named(name: str) -> Framework:
    if name in TARGETS:
        return framework_named(name)
    name = known.ALIASES.get(name, name)
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if known.is_known(name.partition(".")[0]) or not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ValueError(
            f"unknown framework {name!r}; use one of {', '.join(TARGETS)}, or the name of a module with from_dlpack"
        ) from None
    return target_of(module)


def _framework_for(library: Any) -> Framework:
    if isinstance(library, ModuleType):
        name = library.__name__
        if name.startswith("array_api_compat."):  # it wraps functions, and makes the wrapped library's own arrays
            return target_of(name.split(".")[1])
        if name.partition(".")[0] in TARGETS:
            return framework_named(name.partition(".")[0])
        owner = known.entry_point(library)
        if owner is not library:
            return _generic(name, owner) if isinstance(owner, type) else target_of(owner)
    elif isinstance(library, type):
        name = f"{_package_of(library)}.{library.__name__}"
    else:
        name = f"a {type(library).__name__}"
    if not hasattr(library, "from_dlpack"):
        hint = "; pass an array to to_like" if hasattr(type(library), "__dlpack__") else ""
        raise TypeError(f"{name} has no from_dlpack, so nothing can be converted to it{hint}")
    return _generic(name, library)


def _generic(name: str, owner: Any) -> Framework:
    from tensor.exchange.libraries.generic import Generic

    qualified_name = f"{owner.__module__}.{owner.__name__}" if isinstance(owner, type) else name
    package = name.partition(".")[0]
    is_whole_package = known.is_known(package) and isinstance(owner, ModuleType)
    return Generic(package if is_whole_package else name, owner, known.traits_of(qualified_name))
