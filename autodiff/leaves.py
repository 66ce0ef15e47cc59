"""The checks and conversions at the edge of a derivative: what goes in as a source or a seed, and what comes out."""

from collections.abc import Sequence
from typing import Any

from tensor.array import Tensor
from tensor.engine import storage
from tensor.engine.dispatch import as_operand
from tensor.engine.promotion import is_floating
from tensor.frameworks.registry import framework_of
from tensor.nests import Structure, flatten
from tensor.ops.casting import ASTYPE, astype
from tensor.ops.filling import FULL_LIKE


def place_of(role: str, structure: Structure, index: int) -> str:
    """How an error names a leaf."""
    return f"the {role}" if structure.is_leaf else f"the {role} at {structure.path(index)}"


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf is an array or a number, rather than something that only rides along in a nest."""
    return isinstance(leaf, (Tensor, float, int, complex)) or framework_of(leaf) is not None


def flatten_tensors(nest: Any, role: str, floats_only: bool) -> tuple[list[Any], Structure]:
    """The leaves of a nest whose arrays must be known by identity, and so must be Tensors."""
    leaves, structure = flatten(nest)
    for index, leaf in enumerate(leaves):
        if type(leaf) is not Tensor:
            if structure.is_leaf or is_numeric(leaf):
                raise TypeError(
                    f"{place_of(role, structure, index)} must be a Tensor, not {type(leaf).__name__}; "
                    "convert it with tensor.asarray, and compute with the Tensor that it returns"
                )
        elif floats_only and not is_floating(leaf.dtype):
            raise TypeError(
                f"{place_of(role, structure, index)} has dtype {leaf.dtype}, and an integer or a bool has no gradient; "
                "cast it to a float with astype, or leave it out"
            )
    return leaves, structure


def matching_leaves(nest: Any, structure: Structure, role: str) -> list[Any]:
    """The leaves of a nest that pairs up with one of `structure`, in that one's order."""
    leaves, given = flatten(nest)
    if given == structure:
        return leaves
    by_path = dict(zip(given.paths(), leaves, strict=True))  # a list may stand for a tuple, and keys may be reordered
    paths = structure.paths()
    if set(by_path) != set(paths):
        raise ValueError(f"the {role}s must be a nest like {structure}, not {given}")
    return [by_path[path] for path in paths]


def as_seed(value: Any, model: Tensor, role: str, structure: Structure, index: int) -> Tensor:
    """An output gradient or a tangent for `model`. A Python scalar stands for itself in every element."""
    value = as_operand(value)
    if type(value) is not Tensor:
        return FULL_LIKE(model, model.shape, value, model.dtype)
    if value.shape != model.shape:
        raise ValueError(f"{place_of(role, structure, index)} has shape {value.shape}, but must have {model.shape}")
    return astype(value, model.dtype, copy=False)


def wants_zeros(unconnected_gradients: str) -> bool:
    if unconnected_gradients not in ("none", "zero"):
        raise ValueError(f"unconnected_gradients must be 'none' or 'zero', not {unconnected_gradients!r}")
    return unconnected_gradients == "zero"


def hand_over(derivatives: list[Any], models: list[Any], zeros: bool, held: Sequence[Any]) -> list[Any]:
    """Derivatives that the caller may write to and share: none is a broadcast, or an alias of another or of `held`."""
    taken = {storage.memory_of(value) for value in held if value is not None}
    results = []
    for derivative, model in zip(derivatives, models, strict=True):
        if derivative is not None:
            memory = storage.memory_of(derivative)
            if memory in taken or not storage.is_shareable(derivative):
                derivative = ASTYPE(derivative, derivative.dtype)
            taken.add(memory)
        elif zeros and type(model) is Tensor:
            derivative = FULL_LIKE(model, model.shape, 0, model.dtype)
        results.append(derivative)
    return results
