"""Checks and converts the nests that go into a derivative, as sources or seeds, and those that come out.

A *seed* is an output gradient or a tangent. A `role`, such as "source", is what an error calls the nest.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.engine.dispatch import as_operand, as_values
from cython.cimports.tensor.engine.kinds import REAL, kind_of
from cython.cimports.tensor.engine.storage import is_shareable
from cython.cimports.tensor.nests.walk import flatten, is_array

from tensor.engine.array import Tensor
from tensor.nests.reachable import hides_weights
from tensor.nests.walk import Structure
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import ASTYPE, astype

_ONE_LEAF = cython.declare(object, flatten(None)[1])


def place_of(role: str, structure: Structure, index: int) -> str:
    """How an error names a leaf."""
    return f"the {role}" if structure.is_leaf else f"the {role} at {structure.path(index)}"


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf is an array or a number, rather than a setting, such as a string, that has no derivative."""
    return isinstance(leaf, (Tensor, float, int, complex)) or is_array(leaf)


@cython.ccall
def refuse_hidden_weights(leaves: list, structure: Structure, role: str) -> Any:
    """Raises for arrays that are inside a nest but are not its leaves, and so would get no gradient."""
    index: cython.Py_ssize_t
    for index, leaf in enumerate(leaves):
        if type(leaf) is not Tensor and not is_numeric(leaf) and hides_weights(leaf):
            raise TypeError(
                f"{place_of(role, structure, index)} is a {type(leaf).__name__} that holds arrays, and a nest does not "
                "open it; make it a dataclass, register it as a pytree, or pass its arrays in a dict"
            )
    _refuse_weights_in_attributes(structure, leaves, role)


@cython.cfunc
def _refuse_weights_in_attributes(structure: Structure, leaves: list, role: str) -> Any:
    if structure.blueprint is not None and not structure.kind.blueprint_is_static:
        # Other containers keep their items in their attributes too.
        is_dataclass = hasattr(structure.container_type, "__dataclass_fields__")
        if hides_weights(structure.blueprint, () if is_dataclass else leaves):
            raise TypeError(
                f"a {structure.container_type.__name__} in the {role} holds arrays in attributes that a nest does not "
                "open; make each of them a field or an item"
            )
    child: Structure
    for child in structure.children or ():
        if child.children is not None:
            _refuse_weights_in_attributes(child, leaves, role)


@cython.ccall
def flatten_tensors(nest: Any, role: str, floats_only: cython.bint) -> tuple:
    """The leaves of a nest whose arrays must be known by identity, and so must be Tensors."""
    leaves: list
    index: cython.Py_ssize_t
    if type(nest) is Tensor and kind_of(cython.cast(Tensor, nest).element_type) >= REAL:
        return [nest], _ONE_LEAF
    leaves, structure = flatten(nest)
    for index, leaf in enumerate(leaves):
        if type(leaf) is not Tensor:
            if structure.is_leaf or is_numeric(leaf):
                raise TypeError(
                    f"{place_of(role, structure, index)} must be a Tensor, not {type(leaf).__name__}; "
                    "convert it with tensor.asarray, and compute with the Tensor that it returns"
                )
        elif floats_only and kind_of(cython.cast(Tensor, leaf).element_type) < REAL:
            raise TypeError(
                f"{place_of(role, structure, index)} has dtype {leaf.dtype}, and an integer or a bool has no gradient; "
                "cast it to a float with astype, or leave it out"
            )
    refuse_hidden_weights(leaves, structure, role)
    return leaves, structure


@cython.cfunc
def leaf_keys(structure: Structure, key: Any, keys: list) -> list:
    """Appends to `keys` the innermost key above each leaf, or None."""
    if structure.kind is None:
        keys.append(key)
        return keys
    place: cython.Py_ssize_t
    for place in range(len(structure.children)):
        leaf_keys(structure.children[place], structure.keys[place] if structure.keys else key, keys)
    return keys


def spread_over(prefix: Any, structure: Structure, role: str) -> list[Any]:
    """For each leaf of a nest of `structure`, the leaf above it in `prefix`, a nest that it begins with."""
    values, given = flatten(prefix)
    spread: list = []
    _spread(values, given, structure, role, spread)
    return spread


@cython.cfunc
def _spread(values: list, given: Structure, structure: Structure, role: str, spread: list) -> Any:
    if given.children is None:
        spread += values * structure.leaf_count
        return
    if (
        structure.children is None
        or len(given.children) != len(structure.children)
        or {*given.keys} != {*structure.keys}
    ):
        wanted = "one array" if structure.children is None else f"a nest like {structure}"
        raise ValueError(f"{role} has {given.unflatten(values)!r} for {wanted}")
    starts: list = [0]
    child: Structure
    for child in given.children:
        starts.append(starts[-1] + child.leaf_count)
    for place in range(len(structure.children)):
        own = given.keys.index(structure.keys[place]) if given.keys else place
        _spread(values[starts[own] : starts[own + 1]], given.children[own], structure.children[place], role, spread)


def matching_leaves(nest: Any, structure: Structure, role: str) -> list[Any]:
    """The leaves of a nest that pairs up with one of `structure`, in that one's order."""
    try:
        return structure.leaves_of(nest)
    except ValueError as error:
        raise ValueError(f"the {role}s must be a nest like {structure}, not {flatten(nest)[1]}") from error


@cython.ccall
def as_seed(value: Any, primal: Tensor, role: str, structure: Any, index: cython.Py_ssize_t) -> Tensor:
    """An output gradient or a tangent for `primal`. A Python scalar stands for itself in every element."""
    value = as_operand(value) if isinstance(value, (float, int, complex, np.generic)) else as_values(value)
    if type(value) is not Tensor:
        return FULL_LIKE(primal, primal.extents(), value, primal.element_type)
    if value.shape != primal.shape:
        raise ValueError(f"{place_of(role, structure, index)} has shape {value.shape}, but must have {primal.shape}")
    return astype(value, primal.dtype, copy=False)


@cython.ccall
def wants_zeros(unconnected_gradients: Any) -> cython.bint:
    if unconnected_gradients not in ("none", "zero"):
        raise ValueError(f"unconnected_gradients must be 'none' or 'zero', not {unconnected_gradients!r}")
    return unconnected_gradients == "zero"


@cython.ccall
def unshared(derivatives: list, primals: list, zeros: cython.bint, held: list) -> list:
    """Derivatives that the caller may write to and share: none is a broadcast, or an alias of another or of `held`."""
    taken = {cython.cast(Tensor, value).memory() for value in held if value is not None}
    results = []
    place: cython.Py_ssize_t
    for place in range(len(primals)):
        derivative, primal = derivatives[place], primals[place]
        if derivative is not None:
            memory = cython.cast(Tensor, derivative).memory()
            if memory in taken or not is_shareable(derivative):
                derivative = ASTYPE(derivative, derivative.dtype)
            taken.add(memory)
            cython.cast(Tensor, derivative)._is_scalar = False  # whichever op made it, `gradient *= 2` changes it
        elif zeros and type(primal) is Tensor:
            derivative = FULL_LIKE(primal, primal.shape, 0, primal.dtype)
        results.append(derivative)
    return results
