"""Finds the framework of an array or of a name, and imports its module when it is first needed."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import cython
from cython.cimports.cpython.pycapsule import PyCapsule_CheckExact
from cython.cimports.tensor.nests.walk import set_framework_lookup

from tensor.core import extras
from tensor.core.errors import NotAnArrayError
from tensor.exchange.frameworks import others
from tensor.exchange.frameworks.base import Framework

TARGETS = ("numpy", "torch", "jax", "tensor")
# The base classes of each framework's arrays, by top-level module and name, so that none has to be imported.
_ARRAY_CLASSES = {
    ("numpy", "ndarray"): "numpy",
    ("torch", "Tensor"): "torch",
    ("jax", "Array"): "jax",
    ("jaxlib", "Array"): "jax",
    ("jaxlib", "ArrayImpl"): "jax",
    ("jax", "Tracer"): "jax",
    ("jax", "PRNGKeyArray"): "jax",
    ("jax", "JAXSparse"): "jax",
    ("tensor", "Tensor"): "tensor",
}
_MAX_REMEMBERED_TYPES = 1024  # classes made in a loop must not pile up

_load_tensor: Any = None
_by_name = cython.declare(dict, {})
_by_type = cython.declare(dict, {})
# The last answers are kept too, since the two dict lookups would add an eighth to a small conversion.
_last_named = cython.declare(Framework)
_last_type = cython.declare(object)
_last_found = cython.declare(Framework)


def register_tensor(load: Callable[[], Framework]) -> None:
    """Fills the slot for Tensor, which is defined in a higher layer. `load` is called at the first use."""
    global _load_tensor
    _load_tensor = load


@cython.ccall
def framework_named(name: str) -> Framework:
    """The framework that a conversion can end in."""
    global _last_named
    if _last_named is not None and _last_named.name is name:
        return _last_named
    found = _by_name.get(name)
    if found is None:
        if name not in TARGETS:
            raise ValueError(f"unknown framework {name!r}; use one of {', '.join(TARGETS)}")
        if name in extras.REQUIREMENTS:
            extras.require(name)
        module = f"tensor.exchange.frameworks.{name}"
        found = _by_name[name] = _load_tensor() if name == "tensor" else importlib.import_module(module).FRAMEWORK
    _last_named = found
    return found


@cython.ccall
def framework_of(candidate: Any) -> Framework | None:
    """The framework that reads `candidate`, or None if it is no array."""
    global _last_type, _last_found
    if type(candidate) is _last_type:
        return _last_found
    found = _by_type.get(type(candidate), False)
    if found is False:
        if len(_by_type) >= _MAX_REMEMBERED_TYPES:
            _by_type.clear()
        found = _by_type[type(candidate)] = _classify(candidate)
    _last_type, _last_found = type(candidate), found
    return found


@cython.cfunc
def _framework_in_a_nest(candidate: Any) -> Any:
    return framework_of(candidate)


set_framework_lookup(_framework_in_a_nest)  # nests stand below this module, and must know which leaves are arrays


@cython.cfunc
def source_of(x: Any) -> Framework:
    """The same, for an argument that must be an array."""
    source: Framework = framework_of(x)
    if source is None:
        raise NotAnArrayError(f"{type(x).__name__} is not an array: it has no __dlpack__, __array__ or buffer")
    return source


def _classify(candidate: Any) -> Framework | None:
    kind = type(candidate)
    for base in kind.__mro__:
        name = _ARRAY_CLASSES.get((str(base.__module__).partition(".")[0], base.__name__))
        if name is not None:
            return framework_named(name)
    if issubclass(kind, (str, bytes)):
        return None
    if PyCapsule_CheckExact(candidate):
        return others.CAPSULES
    if hasattr(kind, "todense") or hasattr(kind, "dense_shape") or hasattr(kind, "row_splits"):
        return others.SPARSE_ARRAYS
    if hasattr(kind, "__dlpack__") and str(kind.__module__) != "numpy":  # NumPy's scalars may have one that copies
        return others.PRODUCERS
    if hasattr(kind, "__cuda_array_interface__"):
        return importlib.import_module("tensor.exchange.frameworks.cuda_arrays").CUDA_ARRAYS
    if issubclass(kind, Mapping):
        return None
    if others.is_array_like(candidate):
        return others.table_reader(kind) or others.ARRAY_LIKES
    return None
