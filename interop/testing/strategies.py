"""Hypothesis strategies for arrays, nests and raw descriptors. They shrink towards small, plain float32 arrays."""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack, overload

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from interop.testing import abi
from interop.testing.descriptors import Descriptor, compact_strides
from interop.testing.elements import (
    Elements,
    bits_of_numbers,
    draw_any_bits,
    draw_numbers,
    draw_ordinary_bits,
    dtypes_that_hold,
)
from interop.testing.elements import bit_patterns as bit_patterns
from interop.testing.recipe import SHAPE_LAYOUTS, SMALLEST_SHAPES, Recipe, dtype_names, layout_names

if TYPE_CHECKING:
    import jax
    import torch

    from tensor import Tensor

Choice = str | Sequence[str] | st.SearchStrategy[str]
Shape = tuple[int, ...]
_NAMED_ELEMENTS = ("ordinary", "bits")


class Constraints(TypedDict, total=False):
    """The keywords of `recipes`."""

    dtype: Choice | None
    shape: Shape | st.SearchStrategy[Shape] | None
    layout: Choice | None
    elements: Elements


def _one_of(choice: Choice) -> st.SearchStrategy[str]:
    if isinstance(choice, st.SearchStrategy):
        return choice
    if not isinstance(choice, Sequence):
        raise TypeError(f"expected a name, such as 'float32', a list of names or a strategy, not {choice!r}")
    return st.sampled_from([choice] if isinstance(choice, str) else choice)


def dtypes(framework: str = "numpy") -> st.SearchStrategy[str]:
    """The names of the dtypes that a framework has."""
    return st.sampled_from(dtype_names(framework))


def _shapes(layouts: Sequence[str]) -> st.SearchStrategy[Shape]:
    if "0-d" in layouts:
        return st.just(())
    min_dims = max((len(SMALLEST_SHAPES[name]) for name in layouts), default=1)
    min_side = 1 if set(layouts) <= set(SHAPE_LAYOUTS) else 2
    shapes = numpy_strategies.array_shapes(min_dims=min_dims, max_dims=4, min_side=min_side, max_side=4)
    if "empty" in layouts:
        return st.builds(lambda shape, axis: (*shape[:axis], 0, *shape[axis + 1 :]), shapes, st.integers(0, 3))
    return shapes


@st.composite
def recipes(
    draw: st.DrawFn,
    framework: str = "numpy",
    *,
    dtype: Choice | None = None,
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    layout: Choice | None = None,
    elements: Elements = "ordinary",
) -> Recipe:
    """Recipes that `framework` can build. Each keyword is one value, a strategy, or for names a sequence of them.

    `elements` is a strategy of numbers, or "ordinary" for mostly numbers between 0.01 and 100 in size, or "bits" for
    any bit patterns.

    A large array repeats its numbers: after 251 ordinary ones, 7 bit patterns or 61 of a strategy's at most. A
    strategy's float is rounded to the dtype, and a number that does not fit raises ValueError. Without `dtype`, the
    array has a standard dtype of the numbers' kind.

    An array has up to three of these layouts at once:

    - "contiguous", "0-d", "empty": C order, at a 64-byte aligned address. JAX has only these.
    - "transposed", "broadcast": the first axis varies fastest; it has a zero stride.
    - "stepped", "sliced": every second element of the last axis; all columns but the last.
    - "offset", "unaligned": one element, or one byte, past an aligned address. torch gets no unaligned complex128.
    - "reversed", "read-only": a negative stride; not writable. torch has neither.
    """
    if not isinstance(elements, st.SearchStrategy) and not (isinstance(elements, str) and elements in _NAMED_ELEMENTS):
        raise TypeError(f"elements= takes a strategy of numbers, 'ordinary' or 'bits', not {elements!r}")
    name = draw(dtypes(framework) if dtype is None else _one_of(dtype))
    choices = _one_of(layout_names(framework) if layout is None else layout)
    layouts = draw(st.lists(choices, min_size=1, max_size=3, unique=True))
    if shape is None or isinstance(shape, st.SearchStrategy):
        shape = draw(_shapes(layouts) if shape is None else shape)
    if not isinstance(shape, tuple) or min(shape, default=0) < 0:
        raise TypeError(f"shape= takes a tuple of extents, or a strategy of those, not {shape!r}")
    recipe = Recipe(name, shape, tuple(sorted(set(layouts) - set(SHAPE_LAYOUTS))))
    if isinstance(elements, st.SearchStrategy):
        numbers = draw_numbers(draw, elements, recipe.length)
        if dtype is None:
            name = draw(st.sampled_from(dtypes_that_hold(numbers, dtype_names(framework))))
        bits = bits_of_numbers(numbers, name)
    else:
        bits = draw_any_bits(draw, name) if elements == "bits" else draw_ordinary_bits(draw, name, recipe.length)
    layouts = list(recipe.layouts)
    if framework == "torch" and name == "complex128" and "unaligned" in layouts:
        layouts.remove("unaligned")  # on which torch's own kernels crash, even for `x + x`
    return dataclasses.replace(recipe, dtype=name, layouts=tuple(layouts), bits=tuple(bits))


@overload
def arrays(framework: Literal["numpy"] = ..., **constraints: Unpack[Constraints]) -> st.SearchStrategy[np.ndarray]: ...
@overload
def arrays(framework: Literal["torch"], **constraints: Unpack[Constraints]) -> "st.SearchStrategy[torch.Tensor]": ...
@overload
def arrays(framework: Literal["jax"], **constraints: Unpack[Constraints]) -> "st.SearchStrategy[jax.Array]": ...
@overload
def arrays(framework: Literal["tensor"], **constraints: Unpack[Constraints]) -> "st.SearchStrategy[Tensor]": ...
@overload
def arrays(framework: Choice, **constraints: Unpack[Constraints]) -> st.SearchStrategy[Any]: ...
def arrays(framework: Choice = "numpy", **constraints: Unpack[Constraints]) -> st.SearchStrategy[Any]:
    """Arrays of "numpy", "torch", "jax" or "tensor", or of several of them. The keywords are those of `recipes`."""
    return _one_of(framework).flatmap(lambda name: recipes(name, **constraints).map(lambda recipe: recipe.build(name)))


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass
class Layer:
    weight: Any
    bias: Any


_CONTAINER_TYPES = st.sampled_from([list, tuple, dict, OrderedDict, Pair, Layer])
_KEYS = st.permutations("wbxyz")


def _draw_container(draw: st.DrawFn, leaves: list[Any], room: int) -> Any:
    """`st.recursive` would do, but building one for each new set of leaves takes ten times as long."""
    container_type = draw(_CONTAINER_TYPES if room > 1 else st.sampled_from([list, tuple, dict]))
    count = 2 if container_type in (Pair, Layer) else draw(st.integers(0, min(4, room)))
    share = min(room // max(count, 1), room - 1)
    items = [
        _draw_container(draw, leaves, share)
        if share and draw(st.booleans())
        else leaves[draw(st.integers(0, len(leaves) - 1))]  # `sampled_from` would compare the arrays
        for _ in range(count)
    ]
    if container_type in (Pair, Layer):
        return container_type(*items)
    return container_type(zip(draw(_KEYS), items, strict=False) if issubclass(container_type, dict) else items)


@st.composite
def nests(draw: st.DrawFn, leaves: st.SearchStrategy[Any] | None = None, *, max_leaves: int = 8) -> Any:
    """Lists, tuples, named tuples, dicts and dataclasses of arrays, text and None. Many hold one array twice."""
    pool = draw(st.lists(arrays() if leaves is None else leaves, min_size=1, max_size=3))
    return _draw_container(draw, [*pool, *pool, *pool, None, "text"], max_leaves)


@st.composite
def legal_descriptors(draw: st.DrawFn, **constraints: Unpack[Constraints]) -> Descriptor:
    """Descriptors of CPU memory that use every freedom that DLPack gives. The keywords are those of `recipes`.

    They have null pointers, a `byte_offset`, any 1.x or legacy version, and packed or padded sub-byte types. By default
    their `elements` are "bits".
    """
    constraints.setdefault("elements", "bits")
    recipe = draw(recipes(**constraints))
    descriptor = recipe.descriptor()
    if descriptor.flags & abi.IS_SUBBYTE_TYPE_PADDED and draw(st.booleans()):
        descriptor = descriptor.packed()
    version = draw(st.sampled_from([abi.VERSION, (1, 0), (1, 99), *([] if descriptor.flags else [None])]))
    changes: dict[str, Any] = {"version": version, "has_deleter": draw(st.integers(0, 4)) < 4}
    if descriptor.start and draw(st.booleans()):
        changes |= {"start": 0, "byte_offset": descriptor.start}
    may_omit_strides = version is None or version < (1, 2) or not recipe.shape
    if may_omit_strides and descriptor.strides == compact_strides(recipe.shape) and draw(st.booleans()):
        changes["strides"] = None
    if not recipe.shape and draw(st.booleans()):
        changes["shape"] = None
    if math.prod(recipe.shape) == 0 and draw(st.booleans()):
        changes |= {"data": 0, "start": 0, "byte_offset": 0}
    return dataclasses.replace(descriptor, **changes)


def _field(name: str, values: st.SearchStrategy[Any]) -> st.SearchStrategy[dict[str, Any]]:
    return values.map(lambda value: {name: value})


_NOT_INTEGER_CODES = (2, *range(4, 19))  # DLPack sets no limit on an integer's width
_WRONG_WIDTHS = st.tuples(st.sampled_from(_NOT_INTEGER_CODES), st.integers(0, 63), st.just(1)).filter(
    lambda numbers: numbers not in abi.DTYPE_NAMES
)
_HUGE = st.integers(2**62, 2**63 - 1)
# Each fault, as changes to the default descriptor.
_FAULTS: dict[str, st.SearchStrategy[dict[str, Any]]] = {
    "bits": _field("dtype", _WRONG_WIDTHS),
    "code": _field("dtype", st.tuples(st.integers(19, 255), st.just(32), st.just(1))),
    "lanes": st.just({"dtype": (2, 32, 0)}),
    "rank": _field("ndim", st.integers(-(2**31), -1) | st.just(2**31 - 1)),
    "null shape": st.just({"shape": None, "ndim": 1}),
    "extent": _field("shape", st.tuples(st.integers(-(2**63), -1))),
    "null data": st.just({"data": 0}),
    "size": st.tuples(st.integers(2**32, 2**63 - 1), st.integers(2**32, 2**63 - 1)).map(
        lambda shape: {"shape": shape, "strides": (shape[1], 1)}
    ),
    "span": _field("strides", st.tuples(_HUGE | _HUGE.map(lambda stride: -stride))),
    "byte_offset": _field("byte_offset", st.integers(2**64 - 2**12, 2**64 - 1)),
    "version": _field("version", st.tuples(st.integers(2, 2**32 - 1), st.integers(0, 4))),
    "device": _field("device", st.tuples(st.sampled_from([0, 5, 6, -1]) | st.integers(22, 2**31 - 1), st.just(0))),
}
FAULTS = tuple(_FAULTS)


def illegal_descriptors(fault: Choice = FAULTS) -> st.SearchStrategy[Descriptor]:
    """Descriptors with one of the `FAULTS`. A consumer that does not validate may crash on them."""
    return _one_of(fault).flatmap(_FAULTS.__getitem__).map(lambda changes: Descriptor(**changes))
