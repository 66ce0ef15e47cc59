"""Jacobians taken many rows or columns at a time are those of one backward pass for each row."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import interop
import tensor as xp
from autodiff.tape import jacobians
from tests.tensor.ops.catalogue import RECIPES

CASES = [(recipe, kind) for recipe in RECIPES.values() for kind in "fc" if kind in recipe.kinds]


def row_by_row(function, *point):
    result, pull_back = autodiff.vjp(function, *point)
    rows = [interop.to_numpy(pull_back(row.reshape(result.shape))) for row in np.eye(result.size)]
    return [np.stack(parts).reshape(result.shape + parts[0].shape) for parts in zip(*rows, strict=True)]


def assert_close(found, expected):
    for one, other in zip(interop.to_numpy(found), expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-9 * np.abs(other).max(initial=1), strict=True)


@pytest.mark.base_only
@pytest.mark.parametrize(("recipe", "kind"), CASES, ids=[f"{recipe.name}-{kind}" for recipe, kind in CASES])
@settings(max_examples=3)
@given(data=st.data())
def test_every_rule_takes_a_batch_in_both_directions(recipe, kind, data):
    call = data.draw(recipe.calls())
    point = call.operands("float64" if kind == "f" else "complex128", np.random.default_rng(0))
    if kind == "c":  # real parts as the sources, which columns need
        point = [part.copy() for operand in point for part in (operand.real, operand.imag)]

    def mixtures(*parts):
        operands = parts if kind == "f" else [a + b * 1j for a, b in zip(parts[::2], parts[1::2], strict=True)]
        total, rng = xp.zeros(5), np.random.default_rng(1)
        for result in call.run(xp, operands):
            if xp.isdtype(result.dtype, ("real floating", "complex floating")):
                weights = rng.normal(size=(5, result.size)) + 1j * rng.normal(size=(5, result.size))
                total = total + xp.real(weights @ result.reshape(result.size))
        return total

    everything = tuple(range(len(point)))
    expected = row_by_row(mixtures, *point)
    assert_close(autodiff.jacobian(mixtures, everything)(*point), expected)
    repeats = 8 + sum(part.size for part in point)
    tall = autodiff.jacobian(lambda *parts: xp.broadcast_to(mixtures(*parts), (repeats, 5)), everything)(*point)
    assert_close([block[-1] for block in tall], expected)


def layers(x):
    y = xp.tanh(np.arange(36.0).reshape(6, 6) / 30 @ x)
    y[1:3] = y[[0, 0]] * x[4]
    return xp.nn.softmax(y * x)


@pytest.mark.parametrize("elements", [1, 30, 1 << 19])
def test_batches_of_any_size_and_higher_orders(monkeypatch, elements):
    monkeypatch.setattr(jacobians, "_ELEMENTS_IN_A_BATCH", elements)
    point = np.linspace(-1, 1, 6)
    assert_close([autodiff.jacobian(layers)(point)], row_by_row(layers, point))
    assert_close([autodiff.hessian(layers)(point)], row_by_row(autodiff.jacobian(layers), point))
    assert autodiff.gradcheck(autodiff.jacobian(layers), point)
    assert autodiff.gradcheck(autodiff.jacobian(lambda x: xp.tile(layers(x), 20)), point)


def test_under_jit():
    point = np.linspace(-1, 1, 6)
    assert_close([autodiff.jit(autodiff.jacobian(layers))(point)], row_by_row(layers, point))


def test_a_custom_gradient_that_leaves_tensors_gets_one_row_at_a_time():
    @autodiff.custom_gradient
    def doubled(x):
        return x * 2, lambda gradient: interop.to_numpy(gradient) * 2

    assert autodiff.jacobian(doubled)(np.ones(8)).tolist() == (2 * np.eye(8)).tolist()


def test_each_jacobian_is_an_array_of_its_own():
    by_x, by_y, by_z = autodiff.jacobian(lambda x, y, z: x + y + xp.floor(z), (0, 1, 2))(*np.ones((3, 8)))
    by_x += 1
    by_z += 1
    assert by_y.tolist() == np.eye(8).tolist()
    assert interop.explain(autodiff.jacobian(lambda x: xp.tile(x, 50))(np.ones(2, "float32"))).zero_copy


def batch_jacobian(function, *sources):
    sources = tuple(map(xp.asarray, sources))
    with autodiff.GradientTape() as tape:
        tape.watch(sources)
        target = function(*sources)
    return tape.batch_jacobian(target, sources)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: xp.nn.softmax(x * y[:, None, None]),
        lambda x, y: xp.sum(x, axis=(1, 2)) * y,
        lambda x, y: xp.exp(x[:, 0] * 1j) * y[:, None],
    ],
    ids=["matrices", "scalars", "complex"],
)
def test_batch_jacobian_has_the_blocks_on_the_diagonal(function):
    x, y = np.random.default_rng(0).normal(size=(4, 2, 3)), np.arange(4.0)
    blocks = interop.to_numpy(autodiff.jacobian(function, (0, 1))(x, y))
    expected = [
        np.stack([np.take(block[row], row, -source.ndim) for row in range(4)])
        for block, source in zip(blocks, (x, y), strict=True)
    ]
    assert_close(batch_jacobian(function, x, y), expected)
    assert_close(autodiff.jit(batch_jacobian)(function, x, y), expected)


@pytest.mark.parametrize("run", [batch_jacobian, autodiff.jit(batch_jacobian)], ids=["eager", "jit"])
def test_batch_jacobian_refuses_rows_that_mix(run):
    rows = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
    for function in (
        lambda x: x - xp.mean(x, axis=0),
        lambda x: xp.roll(x, 2, axis=0) * 1e-9,
        lambda x: xp.concat([x[:-1], x[-1:] + x[15]]),
    ):
        with pytest.raises(ValueError, match="rows mix"):
            run(function, rows)
    with pytest.raises(ValueError, match="same number of rows"):
        run(lambda x: x.T, rows)


def test_batch_jacobian_accepts_a_derivative_that_cancels():
    rows = np.random.default_rng(0).normal(size=(64, 10)).astype("float32")
    (found,) = batch_jacobian(lambda x: xp.sum(xp.nn.softmax(x) * 1e4, axis=1), rows)
    assert abs(found).max() < 0.01
    (shifted,) = batch_jacobian(lambda x: xp.nn.softmax(x - autodiff.stop_gradient(xp.max(x))), rows)
    assert abs(shifted - batch_jacobian(xp.nn.softmax, rows)[0]).max() < 1e-5


@pytest.mark.parametrize("run", [batch_jacobian, autodiff.jit(batch_jacobian)], ids=["eager", "jit"])
def test_a_large_derivative_does_not_hide_rows_that_mix(run):
    matrix = xp.asarray([[1e30, 0, 0], [0, 1, 1], [0, 1, 1]], dtype="float32")
    for function in (lambda x: matrix @ x, lambda x: xp.concat([x * 1e30, x + xp.roll(x, 1, axis=0)], axis=1)):
        with pytest.raises(ValueError, match="rows mix"):
            run(function, np.ones((3, 1), "float32"))


def test_rows_that_mix_through_a_factor_of_zero_have_a_jacobian_but_not_its_derivative():
    def total(gate):
        return batch_jacobian(lambda x: x + gate * x.mean(0), np.ones((4, 3)))[0].sum()

    assert total(0.0) == 12
    for derivative in (
        autodiff.grad(total),
        autodiff.jit(autodiff.grad(total)),
        autodiff.grad(autodiff.jit(total)),
        lambda gate: autodiff.jvp(total, (gate,), (1.0,)),
    ):
        with pytest.raises(ValueError, match="rows mix"):
            derivative(0.0)


def test_a_gradient_function_that_replaces_nan_does_not_hide_rows_that_mix():
    @autodiff.custom_gradient
    def cleaned(x):
        return x * 1, lambda gradient: xp.where(xp.isnan(gradient), 0, gradient)

    with pytest.raises(ValueError, match="rows mix"):
        autodiff.jit(batch_jacobian)(lambda x: cleaned(x - x.mean(0)), np.ones((4, 3)))


@pytest.mark.parametrize("count", [2, 3, 7])
def test_batch_jacobian_finds_any_one_pair_of_rows_that_mix(count):
    for row, other in itertools.permutations(range(count), 2):
        matrix = np.eye(count)
        matrix[row, other] = 1
        with pytest.raises(ValueError, match="rows mix"):
            batch_jacobian(functools.partial(xp.matmul, matrix), np.ones((count, 2)))


@pytest.mark.parametrize("run", [batch_jacobian, autodiff.jit(batch_jacobian)], ids=["eager", "jit"])
def test_an_infinite_slope_is_no_mixing_of_rows(run):
    assert run(xp.sqrt, np.array([0.0, 4.0, 1.0]))[0].tolist() == [np.inf, 0.25, 0.5]


@pytest.mark.parametrize("persistent", [False, True])
def test_a_gradient_function_gets_nan_only_if_the_jacobian_may_be_differentiated(persistent):
    @autodiff.custom_gradient
    def doubled(x):
        return 2 * x, lambda gradient: 2 * np.asarray_chkfinite(interop.to_numpy(gradient))

    x = xp.ones((3, 1))
    with autodiff.GradientTape(persistent=persistent) as tape:
        tape.watch(x)
        y = doubled(x)
        if persistent:
            with pytest.raises(ValueError, match="after the tape's block"):
                tape.batch_jacobian(y, x)
        else:
            assert tape.batch_jacobian(y, x).tolist() == [[[2]]] * 3
