"""`vmap`'s interface, how it composes with the other transforms, and what it refuses."""

import dataclasses
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import grad, jit, vmap
from tensor.engine.storage import on_producer
from tests.autodiff.writing_programs import POINT, WRITING_PROGRAMS, fill_a_buffer

RNG = np.random.default_rng(0)
WEIGHT, ROWS = RNG.normal(size=(3, 3)), RNG.normal(size=(4, 3))


def assert_close(found, expected):
    found, expected = interop.to_numpy((found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11, strict=True)


def by_loop(function, in_axes):
    def looped(*arguments):
        pairs = list(zip(map(xp.asarray, arguments), in_axes, strict=True))
        (size,) = {len(x) for x, axis in pairs if axis == 0}
        return xp.stack([function(*[x if axis is None else x[row, ...] for x, axis in pairs]) for row in range(size)])

    return looped


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    name: str = "layer"


def test_axes_follow_the_nests():
    def function(layer, data, *, scale):
        return {
            "y": (layer.weight @ data["x"] + layer.bias) * scale,
            "shared": data["k"] * 2,
            "one": 1.0,
            "name": layer.name,
        }

    in_axes = (Layer(None, -1, None), {"k": None, "x": 0})
    out_axes = {"y": 1, "shared": None, "one": 0, "name": 0}
    layer, data = Layer(torch.tensor(WEIGHT), ROWS.T), {"x": ROWS, "k": 3}
    result = vmap(function, in_axes, out_axes)(layer, data, scale=np.arange(4.0))
    assert_close(result["y"], (WEIGHT @ ROWS.T + ROWS.T) * np.arange(4.0))
    assert (result["shared"], result["one"].tolist(), result["name"]) == (6, [1.0] * 4, "layer")


def test_each_result_is_an_array_of_its_own():
    rows, shared = xp.asarray(ROWS, copy=True), xp.ones(3)
    results = vmap(lambda x: (x, x[::-1], y := x * 2, y, shared))(rows)
    for result in results:
        result += 1
    for result, expected in zip(results, (ROWS, ROWS[:, ::-1], 2 * ROWS, 2 * ROWS, np.ones((4, 3))), strict=True):
        assert_close(result, expected + 1)
    assert_close(rows, ROWS)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(xp.add)(ROWS, WEIGHT), ValueError, r"4 in argument \[0\], 3 in argument \[1\]"),
        (lambda: vmap(xp.add)(ROWS, 2.0), ValueError, r"axis 0 of argument \[1\].*None"),
        (lambda: vmap(xp.sin, 2)(ROWS), ValueError, "cannot map axis 2"),
        (lambda: vmap(xp.sin, None)(ROWS), ValueError, "at least one array"),
        (lambda: vmap(xp.sin, (0, 0))(ROWS), ValueError, r"in_axes has \(0, 0\)"),
        (lambda: vmap(xp.sin, "0"), TypeError, "integers and None"),
        (lambda: vmap(xp.sin, 0, None)(ROWS), ValueError, "differs by row"),
        (lambda: vmap(xp.sin, 0, 2)(ROWS), ValueError, "out_axes"),
        (lambda: vmap(lambda model, x: x)(torch.nn.Linear(4, 4), ROWS), TypeError, "holds arrays"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "take", [bool, float, xp.Tensor.tolist, np.asarray, interop.to_numpy, interop.to_torch, torch.from_dlpack]
)
def test_python_cannot_take_the_values_of_a_row(take):
    with pytest.raises((TypeError, BufferError), match="other values in each row"):
        vmap(lambda x: take(x[0]))(ROWS)


def test_an_error_tells_the_shapes_of_one_row():
    with pytest.raises(ValueError, match=r"for one row, add was given \(3,\) and \(2,\)"):
        vmap(lambda x: x + xp.ones(2))(ROWS)


def test_what_all_rows_share_keeps_its_values():
    assert_close(vmap(lambda w, x: x if w.sum() > 0 else -x, (None, 0))(-np.ones(2), ROWS), -ROWS)


@pytest.mark.parametrize("select", [lambda x: x[x > 0], lambda x: xp.repeat(x, xp.argsort(x))])
def test_a_shape_cannot_depend_on_a_row(select):
    with pytest.raises(TypeError, match="every row must give the same shape"):
        vmap(select)(ROWS)


def test_a_batched_tensor_cannot_escape():
    kept = []
    vmap(lambda x: kept.append(x) or x)(ROWS)
    assert "batched" in repr(kept[0])
    for use in (lambda x: x + 1, xp.Tensor.tolist, vmap(xp.sin), lambda x: vmap(lambda _: x)(ROWS), jit(xp.sin)):
        with pytest.raises((RuntimeError, TypeError), match=r"computed inside autodiff\.vmap"):
            use(kept[0])
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="on this thread"):
        vmap(lambda x: pool.submit(xp.sin, x).result())(ROWS)


def test_a_checked_cast_sees_every_row():
    with pytest.raises(BufferError, match="int8"):
        vmap(lambda x: xp.asarray(x, dtype=xp.int8))(np.array([1, 300]))
    assert vmap(lambda x: interop.to_tensor(x, dtype="int8"))(np.array([1, 3])).tolist() == [1, 3]


def writes(w, x):
    table = xp.zeros((3, 3)).T
    row, column = table[0], table[:, 2]
    row[1] = x[0]
    column += x
    table[1:] += w[1:] * row
    table[:, x > 0] = x[1]
    table[table > 1] = 0.5
    return xp.sum(table * column) + xp.sum(row**3)


def test_writes_to_arrays_from_outside_raise():
    own, shared = xp.zeros(3), np.zeros(3)
    aliases = (lambda: own[:], lambda: xp.from_dlpack(own), lambda: xp.asarray(shared))
    for target in (lambda: own, *aliases):
        with pytest.raises(TypeError, match="array from outside it"):
            vmap(lambda x, target=target: target().__setitem__(0, x[0]))(ROWS)
    assert own.tolist() == shared.tolist() == [0, 0, 0]

    def outer(x):
        y = x * 1
        return vmap(lambda z: y.__iadd__(z))(ROWS)

    with pytest.raises(TypeError, match="array from outside it"):
        vmap(outer)(ROWS)
    with pytest.raises(ValueError, match="read-only"):
        vmap(lambda x: x.__iadd__(1))(ROWS)


def test_a_tape_keeps_a_row_that_its_owner_overwrites():
    rows = ROWS.copy()

    def loss(w, x):
        total = xp.sum(w * x)
        rows[:] = 0
        return total

    assert_close(vmap(grad(loss), (None, 0))(np.ones(3), rows), ROWS)


def test_a_tape_from_outside_cannot_answer_for_a_row():
    w = xp.ones(3)
    with autodiff.GradientTape(persistent=True) as tape:
        tape.watch(w)
        for use in (lambda x: tape.gradient(xp.sum(w * x), w), tape.watch, lambda x: tape.jacobian(w * x, w)):
            with pytest.raises(RuntimeError, match=r"opened outside autodiff\.vmap"):
                vmap(use)(ROWS)


def plain(w, x):
    return xp.sum(xp.tanh(w @ x) * x)


@autodiff.custom_gradient
def steeper(w, x):
    y = xp.exp(w * x / 4)
    return y, lambda g: (g * y * x, g * y * w)


def with_custom_gradient(w, x):
    return xp.sum(steeper(w, x) * x)


def with_stop_gradient(w, x):
    return plain(w, x * autodiff.stop_gradient(x + w[0]))


def with_scan(w, x):
    return autodiff.scan(lambda c, row: (xp.sin(c + row @ x), None), 0.0, w)[0]


FUNCTIONS = {
    "plain": plain,
    "writes": writes,
    "custom_gradient": with_custom_gradient,
    "stop_gradient": with_stop_gradient,
    "scan": with_scan,
    "jit": jit(plain),
    "torch": interop.torch_function(lambda w, x: (torch.tanh(w @ x) * x).sum()),
    "jax": interop.jax_function(lambda w, x: (jnp.tanh(w @ x) * x).sum()),
}


def reverse(function):
    return lambda w, x: sum(xp.sum(xp.sin(g)) for g in grad(lambda *both: xp.sum(function(*both) ** 2), (0, 1))(w, x))


def forward(function):
    return lambda w, x: autodiff.jvp(function, (w, x), (xp.cos(w), xp.cos(x)))[1]


def itself(function):
    return function


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_on_both_sides(name):
    pairs = itertools.product((itself, reverse, forward), repeat=2)
    if name in ("jit", "jax"):  # each pair compiles
        pairs = [(itself, reverse), (reverse, itself), (forward, reverse)]
    with jax.enable_x64(True):
        for outside, inside in pairs:
            reference = inside(plain if name in ("jit", "torch", "jax") else FUNCTIONS[name])
            expected = outside(by_loop(reference, (None, 0)))(WEIGHT, ROWS)
            assert_close(outside(vmap(inside(FUNCTIONS[name]), (None, 0)))(WEIGHT, ROWS), expected)


@pytest.mark.parametrize("name", ["custom_gradient", "torch"])
def test_under_jit(name):
    function = FUNCTIONS[name]
    expected = reverse(by_loop(reverse(function), (None, 0)))(WEIGHT, ROWS)
    assert_close(jit(reverse(vmap(reverse(function), (None, 0))))(WEIGHT, ROWS), expected)


def test_writes_under_jit():
    function = functools.partial(fill_a_buffer, xp)
    rows = np.stack([POINT, -POINT])
    assert_close(jit(vmap(function))(rows), by_loop(function, (0,))(rows))


@pytest.mark.parametrize("program", WRITING_PROGRAMS)
def test_writes_through_views(program):
    rows = np.stack([POINT, -POINT])
    assert_close(vmap(lambda x: program(xp, x))(rows), np.stack([program(np, x) for x in rows]))


@pytest.mark.parametrize("name", ["plain", "writes", "custom_gradient", "torch"])
def test_nested_over_different_arguments(name):
    def table(mapper):
        return mapper(mapper(FUNCTIONS[name], (None, 0)), (0, None))

    weights = np.stack([WEIGHT, -WEIGHT])
    assert_close(reverse(table(vmap))(weights, ROWS), reverse(table(by_loop))(weights, ROWS))


def test_over_seeds_and_tangents():
    def function(x):
        y = xp.sin(x)
        y[0] = x[1] * x[2]
        y[1] += x[0]
        return steeper(y, x)

    jacobian = autodiff.jacobian(function)(ROWS[0])
    assert_close(vmap(autodiff.vjp(function, ROWS[0])[1])(np.eye(3))[0], jacobian)
    assert_close(vmap(lambda t: autodiff.jvp(function, (ROWS[0],), (t,))[1], out_axes=1)(np.eye(3)), jacobian)
    hessian = autodiff.hessian(lambda x: plain(WEIGHT, xp.tile(x[:3], 1) * x[3:]))
    points = RNG.normal(size=(2, 6))
    assert_close(vmap(hessian)(points), by_loop(hessian, (0,))(points))


def test_a_gradient_function_may_keep_an_array_that_its_function_filled():
    def scaled(x, slopes=None):
        slopes = xp.zeros(3) if slopes is None else slopes
        slopes[1:] = x[:2]
        return x, lambda g: g * slopes

    function, outside = autodiff.custom_gradient(scaled), xp.zeros(3)
    expected = np.pad(ROWS[:, :2], ((0, 0), (1, 0)))
    assert_close(grad(lambda rows: vmap(function)(rows).sum())(ROWS), expected)
    in_a_loop = grad(lambda rows: autodiff.scan(lambda _, x: (None, function(x)), None, rows)[1].sum())
    assert_close(jit(in_a_loop)(ROWS), expected)
    with pytest.raises(TypeError, match="array from outside it"):
        grad(lambda rows: vmap(lambda x: function(x, slopes=outside))(rows).sum())(ROWS)
    assert outside.tolist() == [0, 0, 0]


def test_a_gradient_function_sees_one_row():
    @autodiff.custom_gradient
    def normalised(x):
        return x, lambda g: g / xp.linalg.vector_norm(g)

    found = grad(lambda rows: xp.sum(vmap(normalised)(rows) * ROWS))(np.ones((4, 3)))
    assert_close(found, ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True))


def test_a_jitted_function_stays_compiled_and_may_read_a_row_from_outside():
    calls = []
    doubled = jit(lambda x: calls.append(None) or x * 2)
    vmap(doubled)(ROWS)
    calls.clear()
    assert_close(vmap(doubled)(ROWS + 1), ROWS * 2 + 2)
    assert not calls
    assert_close(vmap(lambda x: jit(lambda w: w @ x)(WEIGHT))(ROWS), ROWS @ WEIGHT.T)
    assert_close(vmap(lambda x: jit(lambda: x)())(ROWS), ROWS)

    layer = Layer(xp.ones(3), None)
    scaled = jit(lambda scale: layer.weight * scale)

    def with_weight(x):
        layer.weight = x
        return scaled(2.0)

    scaled(2.0)
    assert_close(vmap(with_weight)(ROWS), ROWS * 2)


def test_each_row_of_a_random_bridge_has_its_own_draw_and_its_gradient():
    dropout = interop.torch_function(torch.nn.Dropout(0.5))
    ones = np.ones((4, 64))
    values, gradients = vmap(autodiff.value_and_grad(lambda x: ((y := dropout(x)).sum(), y), has_aux=True))(ones)
    assert len({tuple(row) for row in values[1].tolist()}) == 4
    assert_close(gradients, values[1])


def test_in_the_namespace_of_the_producer():
    w, rows = (on_producer(xp.asarray(torch.tensor(array))) for array in (WEIGHT, ROWS))
    assert_close(vmap(grad(plain), (None, 0))(w, rows), by_loop(grad(plain), (None, 0))(WEIGHT, ROWS))
