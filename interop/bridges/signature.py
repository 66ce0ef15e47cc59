"""What is fixed about a call: the shapes and dtypes of its arrays, and the nest around them."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cython
from cython.cimports.autodiff.compilation.signatures import static_key
from cython.cimports.tensor.frameworks.registry import framework_of
from cython.cimports.tensor.nests import flatten

from tensor.frameworks.base import Framework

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

    def with_statics(self, positions: Positions, values: Iterable[Any]) -> "Layout":
        return Layout(self.structure, replaced(self.statics, positions, values), self.positions)

    def matches(self, other: "Layout", ignored: Positions = ()) -> bool:
        if self.structure != other.structure or self.positions != other.positions:
            return False
        statics = replaced(self.statics, ignored, selected(other.statics, ignored)) if ignored else self.statics
        return statics == other.statics


def take_apart(nest: Any) -> tuple[list[Any], Layout]:
    """A nest's arrays, and the rest of it."""
    leaves, structure = flatten(nest)
    positions = tuple([position for position, leaf in enumerate(leaves) if framework_of(leaf) is not None])
    return selected(leaves, positions), Layout(structure, leaves, positions)


def signature_of(args: tuple, kwargs: dict, callee: Any) -> tuple:
    """A call's arrays, and all that its program depends on. That is None if each array is the callee's own."""
    leaves: Any = args
    structure = None
    if kwargs or not _are_arrays(args):
        leaves, structure = flatten((args, kwargs))
    if not _has_other_arrays(leaves, callee.name):
        return (), None
    arrays: list = []
    signature: list = [structure, callee.settings(), jax_narrows()]
    for leaf in leaves:
        framework: Framework = framework_of(leaf)
        if framework is None:
            signature.append(static_key(leaf))
        else:
            arrays.append(leaf)
            signature.append(framework)
            signature.append(getattr(leaf, "shape", None))
            signature.append(getattr(leaf, "dtype", None))
    return arrays, tuple(signature)


@cython.cfunc
def _are_arrays(items: tuple) -> cython.bint:
    for item in items:  # noqa: SIM110 (a generator would cost more than the loop)
        if framework_of(item) is None:
            return False
    return True


@cython.cfunc
def _has_other_arrays(leaves: Any, name: str) -> cython.bint:
    for leaf in leaves:
        framework: Framework = framework_of(leaf)
        if framework is not None and framework.name != name:
            return True
    return False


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
