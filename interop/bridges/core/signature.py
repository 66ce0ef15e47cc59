"""What is fixed about a call: the shapes, dtypes and devices of its arrays, and the nest around them."""

import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.autodiff.compilation.signatures import static_key
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.nests.walk import flatten

from tensor.core.devices import CPU, Device
from tensor.exchange.frameworks.base import Framework

MAX_SIGNATURES = 64  # that a bridge keeps programs for
_FLOAT64 = cython.declare(object, np.float64)

Arrays = Sequence[Any]
Positions = tuple[int, ...]


class Spec(NamedTuple):
    """An array's shape, the name of its dtype, and its device, in any framework."""

    shape: tuple[int, ...]
    dtype: str
    device: Device = CPU

    @classmethod
    def of(cls, array: Any, device: Device = CPU) -> "Spec":
        dtype = array.dtype
        return cls(tuple(array.shape), getattr(dtype, "name", None) or str(dtype).removeprefix("torch."), device)

    @property
    def is_differentiable(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def is_symbolic(self) -> bool:
        """Whether it stands for many shapes, as under `torch.compile`."""
        return not all(isinstance(extent, int) for extent in self.shape)

    def batched(self, size: int) -> "Spec":
        return self._replace(shape=(size, *self.shape))


class _AnyArray:
    def __repr__(self) -> str:
        return "<array>"


_ANY_ARRAY = _AnyArray()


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

    def others(self) -> list[Any]:
        """The leaves that are not arrays."""
        arrays = set(self.positions)
        return [leaf for position, leaf in enumerate(self.statics) if position not in arrays]

    def others_by_path(self) -> dict[str, Any]:
        arrays = set(self.positions)
        return {path: self.statics[at] for at, path in enumerate(self.structure.paths()) if at not in arrays}

    def is_flat_call(self) -> bool:
        """Of `(args, kwargs)`: whether those are arrays alone, passed by position."""
        return self.structure == flatten(((0,) * len(self.positions), {}))[1] and not self.others()

    def __repr__(self) -> str:
        return repr(self.fill([_ANY_ARRAY] * len(self.positions)))

    def with_statics(self, positions: Positions, values: Iterable[Any]) -> "Layout":
        return Layout(self.structure, replaced(self.statics, positions, values), self.positions)

    def matches(self, other: "Layout", ignored: Positions = ()) -> bool:
        if self.structure != other.structure or self.positions != other.positions:
            return False
        statics = replaced(self.statics, ignored, selected(other.statics, ignored)) if ignored else self.statics
        return statics == other.statics


def take_apart(nest: Any, callee: Any = None) -> tuple[list[Any], Layout]:
    """A nest's arrays, and the rest of it. The rest includes the arrays that a `callee` takes as constants."""
    leaves, structure = flatten(nest)
    if callee is not None:
        leaves = [float(leaf) if _is_float(leaf, callee) else leaf for leaf in leaves]
    positions = tuple([position for position, leaf in enumerate(leaves) if _crosses(leaf, framework_of(leaf), callee)])
    return selected(leaves, positions), Layout(structure, leaves, positions)


@cython.cfunc
def _is_float(leaf: Any, callee: Any) -> cython.bint:
    """For JAX without x64, so is the np.float64 that a NumPy schedule gives."""
    return (type(leaf) is float or (type(leaf) is _FLOAT64 and jax_narrows())) and callee.is_traced


@cython.cfunc
def _crosses(leaf: Any, framework: Framework | None, callee: Any) -> cython.bint:
    return framework is not None and (callee is None or framework.name != callee.name or not callee.is_constant(leaf))


def signature_of(args: tuple, kwargs: dict, callee: Any) -> tuple:
    """A call's arrays, its other leaves, its floats, and a key for all but the values of the arrays and the floats.

    The key is None if each array is the callee's own. Only a traced callee has its floats set apart.
    """
    leaves: Any = args
    structure = None
    if kwargs or not _are_arrays(args):
        leaves, structure = flatten((args, kwargs))
    if not _has_other_arrays(leaves, callee.name):
        return (), (), (), None
    arrays: list = []
    statics: list = []
    floats: list = []
    signature: list = [structure, callee.settings(), jax_narrows()]
    for leaf in leaves:
        framework: Framework = framework_of(leaf)
        if _is_float(leaf, callee):
            statics.append(float(leaf))
            floats.append(float(leaf))
            signature.append(float)
        elif _crosses(leaf, framework, callee):
            arrays.append(leaf)
            signature.append(framework)
            signature.append(getattr(leaf, "shape", None))
            signature.append(getattr(leaf, "dtype", None))
            signature.append(getattr(leaf, "device", None))
        else:
            statics.append(leaf)
            signature.append(key_of(leaf))
    return arrays, statics, floats, tuple(signature)


@cython.ccall
def key_of(static: Any) -> Any:
    """What stands for a static argument in a signature: its value if it has one that hashes, or else its identity."""
    kind = type(static)
    if kind.__hash__ is object.__hash__ and kind.__weakrefoffset__:
        return weakref.ref(static)  # such as a method's `self`, which the signature should not keep alive
    if kind.__hash__ is not None and framework_of(static) is None:
        key = static_key(static)
        try:
            hash(key)
        except TypeError:  # it holds something that does not hash
            pass
        else:
            return key
    return _Identity(static)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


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
