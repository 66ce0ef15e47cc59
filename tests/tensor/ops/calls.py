"""A random call of an op, in a form that runs in any array API namespace. `catalogue` has one recipe for each op."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

ANY, UNIT, POSITIVE, ABOVE_ONE = (-2.0, 2.0), (-0.9, 0.9), (0.4, 2.5), (1.2, 3.0)
DTYPES_OF_KIND = {
    "b": ["bool"],
    "i": ["int8", "int32", "int64", "uint8"],
    "f": ["float32", "float64"],
    "c": ["complex64", "complex128"],
}


@dataclass
class Operand:
    """Stands for an array of the dtype under test. `make` turns its random values into a special matrix."""

    shape: tuple
    bounds: tuple = ANY
    make: Callable | None = None

    def values(self, dtype, rng):
        dtype = np.dtype(dtype)
        values = rng.uniform(*self.bounds, self.shape)
        if dtype.kind == "c":  # off the real axis, where the branch cuts are
            values = values + 1j * rng.uniform(0.2, 0.9, self.shape) * rng.choice([-1, 1], self.shape)
        if self.make:
            values = self.make(values)
        if dtype.kind == "b":
            values = values > np.mean(self.bounds)
        elif dtype.kind in "iu":
            values = np.rint(2 * (abs(values) if dtype.kind == "u" else values))
        return np.array(values, dtype, order="C")


@dataclass
class Call:
    """`function` is a name in the namespace, or takes the namespace first. Arguments may hold Operands and ndarrays."""

    function: str | Callable
    arguments: tuple
    keywords: dict = field(default_factory=dict)

    def operands(self, dtype, rng):
        found = []
        _replace((self.arguments, self.keywords), found.append, lambda constant: None)
        return [operand.values(dtype, rng) for operand in found]

    def run(self, xp, operands, convert=None):
        """The results, as a list."""
        remaining = iter(operands)
        arguments, keywords = _replace(
            (self.arguments, self.keywords), lambda _: next(remaining), convert or xp.asarray
        )
        if isinstance(self.function, str):
            result = operator.attrgetter(self.function)(xp)(*arguments, **keywords)
        else:
            result = self.function(xp, *arguments, **keywords)
        return list(result) if isinstance(result, (tuple, list)) else [result]


def _replace(value, on_operand, on_constant):
    if isinstance(value, Operand):
        return on_operand(value)
    if isinstance(value, np.ndarray):
        return on_constant(value)
    if isinstance(value, dict):
        return {key: _replace(item, on_operand, on_constant) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return type(value)(_replace(item, on_operand, on_constant) for item in value)
    return value


class Choices:
    """What the recipes draw."""

    def __init__(self, draw, least_extent):
        self.draw = draw
        self.least_extent = least_extent

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def among(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.draw(st.booleans())

    def shape(self, least_ndim=0, most_ndim=3, empty=True):
        # Hypothesis starts from the first of the options, and that example should not be a trivial one.
        ndim = self.among(*range(most_ndim, least_ndim - 1, -1))
        extents = (3, 2, 4, 1, 0) if empty and not self.least_extent else (3, 2, 4, 1)
        return tuple(self.among(*extents) for _ in range(ndim))

    def broadcastable_to(self, shape):
        return tuple(self.among(extent, extent, 1) for extent in shape[self.integer(0, len(shape)) :])

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def axes(self, shape, least=1):
        chosen = self.order(len(shape))[: self.integer(least, len(shape))]
        return tuple(axis - len(shape) * self.flag() for axis in chosen)

    def reduced_axes(self, shape):
        return self.among(self.axis, self.axes, lambda _: None)(shape) if shape else None

    def order(self, count):
        return tuple(self.draw(st.permutations(range(count))))[::-1]

    def integers(self, shape, low, high):
        return np.random.default_rng(self.integer(0, 99)).integers(low, high, shape, endpoint=True)

    def indices(self, shape, extent):
        return self.integers(shape, -extent, extent - 1)

    def mask(self, shape):
        return np.asarray(self.integers(shape, 0, 2) > 0)


@dataclass
class Recipe:
    """How to call an op. `kinds` has a letter for each kind of dtype that it takes: bool, integer, float, complex."""

    name: str
    kinds: str
    make: Callable
    is_view: bool = False
    has_static_shape: bool = True
    torch_lacks: str = ""  # the kinds for which torch has no such op, or none that can be differentiated

    def calls(self, empty=True):
        return st.composite(lambda draw: self.make(Choices(draw, 0 if empty else 1)))()

    def dtypes(self):
        return [dtype for kind in self.kinds for dtype in DTYPES_OF_KIND[kind]]
