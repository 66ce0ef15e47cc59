"""`vmap` of every op in the catalogue, and of its derivatives, against a loop over the rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import interop
import tensor as xp
from autodiff.tape.batching import rules
from tensor.engine.operators import all_primitives
from tests.tensor.ops.catalogue import RECIPES


def looped(function, arguments, axes, size):
    def row(index):
        return [x if axis is None else np.take(x, index, axis) for x, axis in zip(arguments, axes, strict=True)]

    results = [interop.to_numpy(function(*map(xp.asarray, map(np.array, row(index))))) for index in range(size)]
    return [np.stack(parts) for parts in zip(*results, strict=True)]


def assert_same(found, expected):
    for one, other in zip(interop.to_numpy(found), expected, strict=True):
        if other.dtype.kind in "fc":
            scale = np.abs(np.nan_to_num(other, posinf=0, neginf=0)).max(initial=1)
            np.testing.assert_allclose(one, other, rtol=0, atol=scale * np.finfo(other.dtype).eps ** 0.6, strict=True)
        else:
            np.testing.assert_array_equal(one, other, strict=True)


def draw_case(recipe, data, dtype):
    """A function of a call's operands and of its index arrays, arguments that have rows, and the axes of those."""
    call, size = data.draw(recipe.calls()), data.draw(st.sampled_from([3, 2, 1]))
    rng = np.random.default_rng(0)
    rows = [call.operands(dtype, rng) for _ in range(size)]
    count, constants = len(rows[0]), []
    call.run(xp, list(map(xp.asarray, rows[0])), lambda constant: constants.append(constant) or xp.asarray(constant))
    for index, row in enumerate(rows):  # rolled, they are as valid as they were
        row += [np.roll(constant, index) for constant in constants]
    may_vary = [
        place < count or (recipe.has_static_shape and "counts" not in recipe.name) for place in range(len(rows[0]))
    ]
    axes = [data.draw(st.sampled_from([0, None, -1])) if flag else None for flag in may_vary]
    if axes and all(axis is None for axis in axes):
        axes[0] = 0
    arguments = [
        parts[0] if axis is None else np.stack(parts, axis)
        for parts, axis in zip(zip(*rows, strict=True), axes, strict=True)
    ]

    def function(*values):
        remaining = iter(values[count:])
        return call.run(xp, values[:count], lambda _: next(remaining))

    return function, arguments, tuple(axes), size, count


def has_varying_shape(recipe):
    return not recipe.has_static_shape and "[mask]" not in recipe.name  # a mask that all rows share is fine


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@settings(max_examples=5)
@given(data=st.data())
def test_values(recipe, data):
    dtypes = [name for name in recipe.dtypes()[::-1] if name != "uint8"]  # in which a sorted operand is not
    function, arguments, axes, size, _ = draw_case(recipe, data, data.draw(st.sampled_from(dtypes)))
    mapped = autodiff.vmap(function, axes)
    if has_varying_shape(recipe):
        with pytest.raises(TypeError, match="every row must give the same shape"):
            mapped(*arguments)
        return
    expected = looped(function, arguments, axes, size)
    assert_same(mapped(*arguments), expected)

    empty = [x if axis is None else np.take(x, [], axis) for x, axis in zip(arguments, axes, strict=True)]
    assert_same(mapped(*empty), [part[:0] for part in expected])

    outer_axes = tuple(None if axis is None else 0 for axis in axes)
    twice = [x if axis is None else np.stack([x, np.flip(x, axis)]) for x, axis in zip(arguments, axes, strict=True)]
    assert_same(autodiff.vmap(mapped, outer_axes)(*twice), [np.stack([part, part[::-1]]) for part in expected])


DIFFERENTIABLE = [
    recipe for recipe in RECIPES.values() if set(recipe.kinds) & set("fc") and not has_varying_shape(recipe)
]


@pytest.mark.base_only
@pytest.mark.parametrize("recipe", DIFFERENTIABLE, ids=lambda recipe: recipe.name)
@settings(max_examples=3)
@given(data=st.data())
def test_derivatives_inside_and_outside(recipe, data):
    dtype = data.draw(st.sampled_from([name for name in ("float64", "complex128") if name in recipe.dtypes()]))
    function, arguments, axes, size, count = draw_case(recipe, data, dtype)

    def loss(*values):
        total, rng = sum(xp.real(xp.sum(x)) for x in values[:count]), np.random.default_rng(1)
        for result in function(*values):
            if xp.isdtype(result.dtype, ("real floating", "complex floating")):
                total = total + xp.real(xp.sum((result + rng.normal(size=result.shape)) * result))
        return total

    def derivatives(*values):
        _, slope = autodiff.jvp(lambda *x: loss(*x, *values[count:]), values[:count], values[:count])
        return [*autodiff.grad(loss, range(count))(*values), slope]

    *gradients, slopes = looped(derivatives, arguments, axes, size)
    assert_same(autodiff.vmap(derivatives, axes)(*arguments), [*gradients, slopes])

    def losses(*operands):
        return autodiff.vmap(loss, axes)(*operands, *arguments[count:])

    totals = [g.sum(0) if axis is None else np.moveaxis(g, 0, axis) for g, axis in zip(gradients, axes, strict=False)]
    assert_same(autodiff.vjp(losses, *arguments[:count])[1](np.ones(size)), list(map(np.asarray, totals)))
    assert_same([autodiff.jvp(losses, arguments[:count], arguments[:count])[1]], [slopes])


def test_no_op_runs_row_by_row():
    with_operands = [primitive for primitive in all_primitives().values() if primitive.operand_names]
    assert [primitive.name for primitive in with_operands if rules.rule_for(primitive) is rules.row_by_row] == []


@pytest.mark.parametrize("size", [3, 0])
def test_an_op_without_a_rule_runs_row_by_row(monkeypatch, size):
    monkeypatch.delitem(rules.BATCHING_RULES, "slogdet")
    matrices = np.random.default_rng(0).normal(size=(size, 2, 2))
    assert_same(autodiff.vmap(xp.linalg.slogdet)(matrices), np.linalg.slogdet(matrices))


@settings(max_examples=200)
@given(data=st.data())
def test_indices_of_every_form(data):
    """Where the indexed axes go depends on which parts of an index are neighbours."""
    rng, shape, size = np.random.default_rng(0), (3, 4, 3, 4), 2
    makers = {
        "vector": lambda: np.stack([rng.permutation(3) for _ in range(size)]),
        "column": lambda: np.stack([rng.permutation(3)[:2, None] for _ in range(size)]),
        "element": lambda: rng.integers(-3, 3, size),
    }
    kinds = data.draw(st.lists(st.sampled_from([*makers, 1, slice(1, None), slice(None)]), min_size=1, max_size=4))
    for extra in data.draw(st.sets(st.sampled_from([None, ...]))):
        kinds.insert(data.draw(st.integers(0, len(kinds))), extra)
    arrays = [makers[kind]() for kind in kinds if type(kind) is str]

    def function(x, value, *arrays):
        remaining = iter(arrays)
        index = tuple(next(remaining) if type(kind) is str else kind for kind in kinds)

        def written(x):
            y = x * 1
            y[index] = x[index] ** 2 * value
            y[index] += 1
            return y

        return x[index], written(x), autodiff.grad(lambda x: xp.sum(xp.sin(written(x))))(x)

    arguments = [rng.normal(size=(size, *shape)), rng.normal(size=size), *arrays]
    axes = data.draw(st.tuples(*[st.sampled_from([0, None])] * len(arguments)).filter(lambda axes: 0 in axes))
    arguments = [x[0, ...] if axis is None else x for x, axis in zip(arguments, axes, strict=True)]
    assert_same(autodiff.vmap(function, axes)(*arguments), looped(function, arguments, axes, size))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_with_ties_and_nan(side):
    lines = np.array([[0, 1, 1, np.nan, np.nan], [-np.inf, 0, 0, 0, np.inf]])
    values = np.array([[1, np.nan, 0, 7, -1], [0, np.inf, np.nan, -np.inf, 1]])

    def function(line, values):
        return xp.searchsorted(line, values, side=side), xp.isin(values, line), xp.isin(1.0, line)

    assert_same(autodiff.vmap(function)(lines, values), looped(function, (lines, values), (0, 0), 2))


REFUSED_FOR_ONE_ROW = {
    "matmul of a scalar": lambda x: x[0] @ x,
    "an axis before the first": lambda x: xp.argmax(x, axis=-2),
    "vecdot along it": lambda x: xp.vecdot(x, x, axis=-2),
    "a permutation of it": lambda x: xp.permute_dims(x, (-2,)),
    "too many indices": lambda x: x[0, 0],
    "too many arrays": lambda x: x[[0], [0]],
    "a broadcast to fewer axes": lambda x: xp.broadcast_to(x, ()),
    "another size": lambda x: xp.reshape(x, (-1, 2)),
    "arrays of other ranks": lambda x: xp.concat([x, x[0]]),
}


@pytest.mark.parametrize("function", REFUSED_FOR_ONE_ROW.values(), ids=REFUSED_FOR_ONE_ROW)
def test_the_axis_of_the_batch_is_out_of_reach(function):
    with pytest.raises((ValueError, IndexError)):
        function(xp.ones(3))
    with pytest.raises((ValueError, IndexError)):
        autodiff.vmap(function)(xp.ones((3, 3)))
