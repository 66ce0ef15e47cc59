"""What is fixed about a call: the shapes and dtypes of its arrays, and the nest around them."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensor import nests
from tensor.frameworks.registry import framework_of

MAX_SIGNATURES = 64  # that a bridge keeps programs for

Arrays = Sequence[Any]
Positions = tuple[int, ...]


class Spec(NamedTuple):
    """An array's shape and the name of its dtype, in any framework."""

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, array: Any) -> "Spec":
        dtype = array.dtype
        return cls(tuple(array.shape), getattr(dtype, "name", None) or str(dtype).removeprefix("torch."))

    @property
    def is_differentiable(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def is_symbolic(self) -> bool:
        """Whether it stands for many shapes, as under `torch.compile`."""
        return not all(isinstance(extent, int) for extent in self.shape)

    def batched(self, size: int) -> "Spec":
        return Spec((size, *self.shape), self.dtype)


class Layout:
    """A nest with its arrays taken out."""

    def __init__(self, structure: Any, leaves: list[Any], positions: Positions) -> None:
        self.structure = structure
        self.positions = positions
        self.statics = replaced(leaves, positions, [None] * len(positions))

    def fill(self, arrays: Arrays) -> Any:
        """The nest, with `arrays` where its own were."""
        if len(self.positions) == len(self.statics):
            return self.structure.unflatten(list(arrays))
        return self.structure.unflatten(replaced(self.statics, self.positions, arrays))

    def path(self, array_index: int) -> str:
        return self.structure.path(self.positions[array_index])

    def matches(self, other: "Layout") -> bool:
        return self.structure == other.structure and self.positions == other.positions and self.statics == other.statics


def take_apart(nest: Any) -> tuple[list[Any], Layout]:
    """A nest's arrays, and the rest of it."""
    leaves, structure = nests.flatten(nest)
    positions = tuple([position for position, leaf in enumerate(leaves) if framework_of(leaf) is not None])
    return selected(leaves, positions), Layout(structure, leaves, positions)


def jax_narrows() -> bool:
    """Whether JAX is in use without x64. It then has int32 where torch's losses and indices need int64."""
    return "jax" in sys.modules and not sys.modules["jax"].config.jax_enable_x64


def selected(items: Sequence[Any], positions: Positions) -> list[Any]:
    return [items[position] for position in positions]


def replaced(items: Sequence[Any], positions: Positions, values: Iterable[Any]) -> list[Any]:
    result = list(items)
    for position, value in zip(positions, values, strict=True):
        result[position] = value
    return result


def present(items: Iterable[Any]) -> Positions:
    """The positions of the items that are not None."""
    return tuple([position for position, item in enumerate(items) if item is not None])
