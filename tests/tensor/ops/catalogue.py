"""A recipe for every op that takes arrays. The tests of values, backends and derivatives all run through it."""

import math

import numpy as np

from tests.tensor.ops import catalogue_extras, catalogue_linalg  # noqa: F401 (it enters its own recipes)
from tests.tensor.ops.calls import ABOVE_ONE, POSITIVE, UNIT, Call, Operand
from tests.tensor.ops.recipes import RECIPES, binary, recipe, reduction, unary

RECIPES.update({recipe.name: recipe for recipe in catalogue_linalg.RECIPES})


unary("asinh atan cos cosh exp expm1 sin sinh tanh", "fc")
unary("acos asin atanh log1p tan", "fc", UNIT)
unary("log log2 log10 reciprocal sqrt", "fc", POSITIVE)
unary("acosh", "fc", ABOVE_ONE)
unary("abs conj isfinite isinf isnan negative positive sign square", "ifc")
unary("real", "fc", is_view=True)
unary("imag", "c")
unary("ceil floor trunc", "if")
unary("round", "ifc", torch_lacks="c")
unary("signbit", "f")
unary("bitwise_invert", "bi")
unary("logical_not", "b")
unary("zeros_like ones_like", "bifc")

binary("add subtract multiply", "ifc")
binary("divide", "fc", second=POSITIVE)
binary("pow", "ifc", POSITIVE, POSITIVE)
binary("floor_divide", "if", second=POSITIVE, torch_lacks="f")
binary("remainder", "if", second=POSITIVE)
binary("atan2 copysign hypot logaddexp nextafter", "f")
binary("maximum minimum greater greater_equal less less_equal", "if")
binary("equal not_equal", "bifc")
binary("bitwise_and bitwise_or bitwise_xor", "bi")
binary("bitwise_left_shift bitwise_right_shift", "i", second=POSITIVE)
binary("logical_and logical_or logical_xor", "b")
binary("broadcast_arrays", "bifc", is_view=True)


@recipe("operators", "fc")
def _(choose):
    def arithmetic(xp, x, y):
        return 2 * x - y / 3 + 1 / y, -x * (+y), abs(x), x**2, y**-1.5, 2.0**x, 1 - x

    shape = choose.shape()
    return Call(arithmetic, (Operand(shape), Operand(choose.broadcastable_to(shape), POSITIVE)))


@recipe("clip", "f")
def _(choose):
    shape = choose.shape()
    low = choose.among(Operand(choose.broadcastable_to(shape), (-1, 0)), -0.5, None)
    return Operand(shape), {"min": low, "max": choose.among(Operand(shape, (0, 1)), 0.5, None)}


recipe("clip[scalars]", "f")(lambda choose: Call("clip", (Operand(choose.shape()), -0.5, 1)))


@recipe("where")
def _(choose):
    shape = choose.shape()
    return choose.mask(shape), Operand(choose.broadcastable_to(shape)), Operand(choose.broadcastable_to(shape)), {}


@recipe("astype", "bif")
def _(choose):
    name = choose.among("complex128", "float64", "bool")
    return Call(lambda xp, x: xp.astype(x, getattr(xp, name)), (Operand(choose.shape()),))


recipe("asarray", torch_lacks="fc")(lambda choose: (Operand(choose.shape()), {"copy": True}))
recipe("full_like", "ifc")(lambda choose: (Operand(choose.shape()), 3, {}))
recipe("tril triu")(lambda choose: (Operand(choose.shape(2)), {"k": choose.integer(-4, 4)}))


@recipe("meshgrid")
def _(choose):
    return *[Operand((extent,)) for extent in choose.shape(1)], {"indexing": choose.among("xy", "ij")}


reduction("sum prod", "ifc")
reduction("all any count_nonzero", "bifc")
reduction("max min", "if", empty=False)
reduction("mean", "fc", empty=False)


@recipe("var std", "fc", torch_lacks="c")
def _(choose):
    shape = (*choose.shape(0, 2, empty=False), 3)
    axis = choose.among(-1, None, tuple(range(len(shape))))
    return Operand(shape), {"axis": axis, "correction": choose.among(0, 1, 2), "keepdims": choose.flag()}


@recipe("cumulative_sum cumulative_prod", "ifc")
def _(choose):
    shape = (*choose.shape(0, 2), choose.among(7, 4, 1))
    return Operand(shape), {"axis": choose.among(-1, choose.axis(shape)), "include_initial": choose.flag()}


@recipe("diff")
def _(choose):
    rest, length = choose.shape(0, 2), choose.integer(2, 4)
    edges = {name: Operand((choose.integer(1, 2), *rest)) for name in ("prepend", "append") if not choose.flag()}
    return Operand((length, *rest)), {"axis": 0, "n": choose.integer(1, 3), **edges}


@recipe("argmax argmin", "if")
def _(choose):
    shape = choose.shape(1, empty=False)
    return Operand(shape), {"axis": choose.among(choose.axis(shape), None), "keepdims": choose.flag()}


@recipe("sort argsort", "if")
def _(choose):
    shape = choose.shape(1)
    return Operand(shape), {"axis": choose.axis(shape), "descending": choose.flag()}


@recipe("searchsorted", "if")
def _(choose):
    return Operand((5,), make=np.sort), Operand(choose.shape()), {"side": choose.among("left", "right")}


recipe("isin", "i")(lambda choose: (Operand(choose.shape()), Operand(choose.shape()), {"invert": choose.flag()}))
recipe("nonzero", has_static_shape=False)(lambda choose: (Operand(choose.shape(1)), {}))
unary("unique_all unique_counts unique_inverse", "bifc", has_static_shape=False, torch_lacks="bifc")


@recipe("unique_values", has_static_shape=False, torch_lacks="bifc")
def _(choose):
    # NumPy's own need not be sorted.
    return Call(
        lambda xp, x: np.unique(x) if isinstance(x, np.ndarray) else xp.unique_values(x), (Operand(choose.shape()),)
    )


@recipe("take")
def _(choose):
    shape = choose.shape(1, empty=False)
    axis = choose.axis(shape)
    return Operand(shape), choose.indices(choose.shape(1, 1), shape[axis]), {"axis": axis}


@recipe("take_along_axis")
def _(choose):
    shape = choose.shape(1, empty=False)
    axis = choose.axis(shape)
    indices_shape = [choose.among(extent, 1) if extent > 1 else 2 for extent in shape]
    indices_shape[axis] = choose.integer(1, 5)
    return Operand(shape), choose.indices(indices_shape, shape[axis]), {"axis": axis}


def basic_index(choose, shape):
    parts = [
        choose.among(slice(1, None), slice(None, None, 2), choose.integer(-extent, extent - 1), slice(None))
        for extent in shape
    ]
    return (*parts[: choose.integer(0, len(parts))], *choose.among((), (None,), (..., None)))


def array_index(choose, shape):
    parts = [
        choose.among(choose.indices((5,), extent), slice(None), choose.indices((2, 1), extent)) for extent in shape
    ]
    return (choose.indices((5,), shape[0]), *parts[1:])


def masking_index(choose, shape):
    return (choose.mask(shape[: choose.integer(1, len(shape))]),)


def assigned(xp, x, index, values):
    x = x + 0
    x[index] = values
    return x


def indexing(kind, make_index, is_view=False, **facts):
    @recipe(f"getitem[{kind}]", is_view=is_view, **facts)
    def _(choose):
        shape = choose.shape(1, empty=False)
        return Call(lambda xp, x, index: x[index], (Operand(shape), make_index(choose, shape)))

    @recipe(f"setitem[{kind}]", "ifc", **facts)
    def _(choose):
        shape = choose.shape(1, empty=False)
        index = make_index(choose, shape)
        selected = np.arange(math.prod(shape)).reshape(shape)[index]
        if np.unique(selected).size < selected.size:  # which of several writes wins is left open
            index = (np.array(choose.order(shape[0]))[:2],)
            selected = np.empty(shape)[index]
        return Call(assigned, (Operand(shape), index, Operand(choose.broadcastable_to(selected.shape))))


indexing("basic", basic_index, is_view=True)
indexing("arrays", array_index)
indexing("mask", masking_index, has_static_shape=False)


@recipe("reshape", is_view=True)
def _(choose):
    shape = choose.shape()
    return Operand(shape), choose.among(shape[::-1], (math.prod(shape),), (1, *shape)), {}


@recipe("permute_dims", is_view=True)
def _(choose):
    shape = choose.shape()
    return Operand(shape), choose.order(len(shape)), {}


@recipe("broadcast_to", is_view=True)
def _(choose):
    shape = choose.shape()
    return Operand(choose.broadcastable_to(shape)), shape, {}


@recipe("expand_dims", is_view=True)
def _(choose):
    shape = choose.shape()
    return Operand(shape), {"axis": choose.axis((*shape, 1))}


@recipe("squeeze", is_view=True)
def _(choose):
    return Operand((1, *choose.shape(), 1)), {"axis": choose.among((0, -1), 0, -1)}


@recipe("flip", is_view=True)
def _(choose):
    shape = choose.shape()
    return Operand(shape), {"axis": choose.reduced_axes(shape)}


@recipe("moveaxis", is_view=True)
def _(choose):
    shape = choose.shape(1)
    sources = choose.axes(shape)
    return Operand(shape), sources, choose.order(len(shape))[: len(sources)], {}


@recipe("unstack", is_view=True)
def _(choose):
    shape = choose.shape(1, empty=False)
    return Operand(shape), {"axis": choose.axis(shape)}


@recipe("stack")
def _(choose):
    shape = choose.shape(0, 2)
    return [Operand(shape)] * choose.among(3, 1), {"axis": choose.axis((*shape, 1))}


@recipe("concat")
def _(choose):
    before, after = choose.shape(0, 1), choose.shape(0, 1)
    arrays = [Operand((*before, extent, *after)) for extent in choose.shape(1)]
    return arrays, {"axis": choose.among(len(before), -1 - len(after), None)}


@recipe("roll")
def _(choose):
    shape = choose.shape(1)
    axis = choose.reduced_axes(shape)
    shift = tuple(choose.among(1, -2, 5) for _ in axis) if isinstance(axis, tuple) else choose.among(1, -2, 5)
    return Operand(shape), shift, {"axis": axis}


recipe("tile")(lambda choose: (Operand(choose.shape()), choose.shape(), {}))


@recipe("repeat")
def _(choose):
    shape = choose.shape(1)
    return Operand(shape), choose.among(2, 1, 3), {"axis": choose.among(choose.axis(shape), None)}


@recipe("repeat[counts]")
def _(choose):
    shape = choose.shape(1, empty=False)
    axis = choose.axis(shape)
    return Call("repeat", (Operand(shape), choose.integers((choose.among(shape[axis], 1),), 0, 3)), {"axis": axis})
