"""`scan` is a Python loop's equal, eagerly and under `jit`, with its derivatives and under `vmap`."""

import warnings

import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import grad, jit, scan, vmap
from autodiff.compilation import loop_derivatives, tracing

RNG = np.random.default_rng(0)
WEIGHT, STATE, INPUTS = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=3), RNG.normal(size=(4, 3))
POINT = (WEIGHT, STATE, INPUTS)
both_ways = pytest.mark.parametrize("run", [lambda function: function, jit], ids=["eager", "jit"])


def assert_close(found, expected):
    np.testing.assert_allclose(*interop.to_numpy((found, expected)), rtol=1e-9, atol=1e-11, strict=True)


def loop(step, carry, xs, reverse=False):
    outputs = []
    for row in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, output = step(carry, xs[row])
        outputs.append(output)
    return carry, xp.stack(outputs[::-1] if reverse else outputs)


@both_ways
def test_nests_numbers_and_the_order_of_steps(run):
    def function(xs):
        def step(carry, x):
            total = carry["total"] + x["a"] * x["b"][0]
            return {"time": carry["time"] + 0.5, "total": total, "step": carry["step"] + 1, "name": "run"}, (
                total * carry["time"],
                None,
                carry["step"],
            )

        return scan(step, {"total": 0, "step": 0, "time": 0, "name": "run"}, xs, reverse=True)

    carry, (scaled, nothing, steps) = run(function)({"a": torch.tensor([1.0, 2.0, 3.0]), "b": [np.ones(3, "float32")]})
    assert (carry["total"].dtype, carry["total"].item(), carry["step"].item()) == (xp.float32, 6, 3)
    assert (carry["time"].item(), carry["name"], nothing) == (1.5, "run", None)
    assert (scaled.dtype, scaled.tolist(), steps.tolist()) == (xp.float32, [6, 2.5, 0], [2, 1, 0])


@both_ways
def test_a_length_alone_and_no_steps(run):
    def powers(length):
        return run(lambda x: scan(lambda c, _: (c * 2, c), x, length=length))(np.ones(2))

    assert [part.tolist() for part in powers(2)] == [[4, 4], [[1, 1], [2, 2]]]
    assert (powers(0)[0].tolist(), powers(0)[1].shape) == ([1, 1], (0, 2))


@both_ways
@pytest.mark.parametrize(("start", "dtype", "length"), [(0.0, "float32", 3), (0, "uint8", 2), (0.0, "float16", 0)])
def test_an_output_of_a_number_has_the_dtype_that_the_number_takes(run, start, dtype, length):
    total, before = run(lambda first, xs: scan(lambda c, x: (c + x, c), first, xs))(start, np.ones(length, dtype))
    assert (total.dtype.name, before.dtype.name, before.tolist()) == (dtype, dtype, [*range(length)])


@both_ways
def test_a_bool_in_the_carry_can_be_inverted(run):
    last, flags = run(lambda xs: scan(lambda flag, _: (~flag, flag), False, xs))(STATE)
    assert (last.dtype, last.item(), flags.tolist()) == (xp.bool, True, [False, True, False])


def recurrent(scan, weight, state, inputs):
    def step(carry, x):
        fast, slow, count = carry
        mixed = xp.tanh(xp.sin(weight).T @ fast + x)
        mixed[0] *= slow[count]
        return (mixed, slow + fast * autodiff.stop_gradient(mixed), (count + 1) % 3), mixed * slow

    (fast, _, _), outputs = scan(step, (state, xp.ones(3), 0), inputs, reverse=True)
    return xp.sum(fast) + xp.sum(outputs**2)


@autodiff.custom_gradient
def steeper(x):
    y = xp.tanh(x)
    return y, lambda g: g * (2 - y * y)


def nested(scan, weight, state, inputs):
    """The second loop's `layer` has changed by the time of the first one's derivative."""
    for layer in (weight, weight * weight):

        def step(carry, x):
            return scan(lambda inner, row: (steeper(inner * row + x), inner[0]), carry, layer)  # noqa: B023

        state, inputs = scan(step, state, inputs)
    return xp.sum(state * inputs)


def with_inner_gradient(scan, weight, state, inputs):
    def step(position, x):
        return position - 0.1 * grad(lambda p: xp.sum(xp.cos(weight @ p + x)))(position), weight[0]

    position, rows = scan(step, state, inputs)
    return xp.sum(position * rows)


def reverse(function):
    return lambda *point: sum(xp.sum(xp.sin(g)) for g in grad(function, (0, 1, 2))(*point))


def forward(function):
    return lambda *point: autodiff.jvp(function, point, [xp.cos(x) for x in point])[1]


def batched(function):
    def over_inputs(weight, state, inputs):
        return xp.sum(vmap(function, (None, None, 0))(weight, state, xp.stack([inputs, -inputs])) ** 2)

    return over_inputs


def over_weights(function):
    def total(weight, state, inputs):
        return xp.sum(xp.cos(vmap(lambda w: function(w, state, inputs))(xp.stack([weight, weight.T, -weight]))))

    return total


CASES = [
    (recurrent, (reverse,)),
    (recurrent, (forward,)),
    (recurrent, (reverse, reverse)),
    (recurrent, (reverse, forward)),
    (recurrent, (forward, reverse)),
    (recurrent, (forward, forward)),
    (recurrent, (batched, reverse)),
    (recurrent, (over_weights, batched, forward)),
    (recurrent, (reverse, batched, reverse)),
    (nested, (reverse, reverse)),
    (nested, (forward, over_weights)),
    (with_inner_gradient, (reverse,)),
]


@pytest.mark.parametrize(
    ("program", "transforms"), CASES, ids=["-".join(f.__name__ for f in (case[0], *case[1])) for case in CASES]
)
def test_transforms_from_the_inside_out(program, transforms):
    def transformed(scan):
        def function(*point):
            return program(scan, *point)

        for transform in transforms:
            function = transform(function)
        return function

    point = list(map(xp.asarray, POINT))
    expected = transformed(loop)(*point)
    assert_close(transformed(scan)(*point), expected)
    assert_close(jit(transformed(scan))(*point), expected)


def test_from_outside_jit_with_a_weight_that_is_no_argument():
    weight = xp.asarray(WEIGHT, copy=True)
    gradients = []
    for function in (
        jit(lambda state: recurrent(scan, weight, state, INPUTS)),
        lambda x: recurrent(loop, weight, x, INPUTS),
    ):
        with autodiff.GradientTape() as tape:
            tape.watch(weight)
            total = function(xp.asarray(STATE))
        gradients.append(tape.gradient(total, weight))
    assert_close(*gradients)


def test_a_jacobian_is_one_loop_and_the_trace_does_not_grow_with_the_steps(monkeypatch):
    monkeypatch.setattr(tracing, "_LONG_TRACE", 100)

    def trajectory(scan, state):
        return scan(lambda c, x: (xp.sin(c) + x, c), state, xp.ones((200, 3)))[1]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = jit(autodiff.jacobian(lambda state: trajectory(scan, state)[-20:]))(STATE)
    assert_close(found, autodiff.jacobian(lambda state: trajectory(loop, state)[-20:])(STATE))


def test_a_long_trace_points_to_scan(monkeypatch):
    monkeypatch.setattr(tracing, "_LONG_TRACE", 10)
    with pytest.warns(UserWarning, match=r"autodiff\.scan"):
        jit(lambda x: sum(x * step for step in range(6)))(1.0)


@both_ways
def test_a_leaf_that_the_result_does_not_need_adds_no_nan(run):
    def function(x):
        return scan(lambda c, _: ((c[0] * 2, xp.sqrt(c[0] - c[0])), None), (x, x), length=3)[0][0]

    assert run(grad(function))(1.0).item() == 8


def test_an_op_that_writes_to_its_own_result_may_be_the_same_in_all_steps():
    def function(scan, x):
        return scan(lambda c, _: (c * xp.nn.softmax(x), c), x, INPUTS)[0].sum()

    found = jit(vmap(grad(lambda x: function(scan, x))))(INPUTS)
    assert_close(found, vmap(grad(lambda x: function(loop, x)))(INPUTS))


def test_weights_that_ride_in_the_carry_are_not_kept_for_each_step(monkeypatch):
    def function(scan, weight, state, inputs):
        def step(carry, x):
            return (carry[0], xp.tanh(carry[0] @ carry[1] + x)), carry[1]

        (weight, _), states = scan(step, (weight, state), inputs)
        weight = weight * 1 if scan is loop else weight
        weight[0] = states[1]
        return xp.sum(states * weight[0]) + xp.sum(weight**2)

    carried, stage = [], loop_derivatives.stage

    def noting_stage(*given):
        last, outputs = stage(*given)
        carried.append([x.shape for x in last])
        return last, outputs

    monkeypatch.setattr(loop_derivatives, "stage", noting_stage)
    found = jit(reverse(lambda *point: function(scan, *point)))(*POINT)
    assert_close(found, reverse(lambda *point: function(loop, *point))(*POINT))
    assert carried[0] == [(3,)]


@pytest.mark.parametrize("length", [1, 5, 9, 11])
@pytest.mark.parametrize("backwards", [False, True])
def test_an_eager_loop_visits_each_row_in_order(length, backwards):
    counts = scan(lambda count, x: (count + 1, xp.asarray([count, x])), 0, np.arange(length), reverse=backwards)[1]
    assert counts.T.tolist() == [[*range(length)][:: -1 if backwards else 1], [*range(length)]]


def test_a_random_bridge_runs_once_for_each_step():
    dropout = interop.torch_function(torch.nn.Dropout(0.5))

    def total(rows):
        outputs = scan(lambda _, x: (None, dropout(x)), None, rows)[1]
        return outputs.sum(), outputs

    gradients, outputs = jit(grad(total, has_aux=True))(np.ones((3, 64)))
    assert len({tuple(row) for row in outputs.tolist()}) == 3
    assert_close(gradients, outputs)


def test_keys_as_carry_and_as_rows_give_the_same_draws_everywhere():
    def walk(key):
        def step(key, _):
            key, used = xp.random.split(key)
            return key, xp.random.normal(used, (2,))

        return scan(step, key, length=3)[1]

    keys = xp.random.split(xp.random.key(0), 2)
    expected = xp.stack([walk(key) for key in keys])
    assert len(set(expected.reshape(-1).tolist())) == 12
    assert_close(vmap(walk)(keys), expected)
    assert_close(jit(vmap(walk))(keys), expected)


@both_ways
def test_the_first_step_that_fails_raises(run):
    function = run(lambda table, rows: scan(lambda c, row: (c + table[row], None), 0.0, rows)[0])
    assert function(np.ones(3), np.array([0, 1, 2])).item() == 3
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        function(np.ones(3), np.array([0, 7, 9]))


@both_ways
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: scan(x, 0, x), TypeError, "a function first"),
        (lambda x: scan(lambda c, _: c, x, length=2), TypeError, "a pair"),
        (
            lambda x: scan(lambda c, _: (c[1:], None), x, length=2),
            TypeError,
            r"shape \(3,\) into float64 of shape \(2,\)",
        ),
        (lambda x: scan(lambda c, _: (c > 0, None), x, length=2), TypeError, "into bool"),
        (lambda x: scan(lambda c, _: ((c, c), None), x, length=2), TypeError, "must stay a nest like"),
        (lambda x: scan(lambda c, _: (x, None), None, length=2), TypeError, "only arrays and numbers"),
        (lambda x: scan(lambda c, row: (c, row), 0, (x, x[1:])), ValueError, r"3 from the xs at \[0\] and 2 from"),
        (lambda x: scan(lambda c, row: (c, row), 0, x, length=4), ValueError, "4 from length"),
        (lambda x: scan(lambda c, row: (c, row), 0, x[0]), ValueError, "no axis"),
        (lambda x: scan(lambda c, row: (c, row), 0), ValueError, "or a length"),
        (lambda x: scan(lambda c, row: (c, row), 0, length=-1), ValueError, "-1 steps"),
        (lambda x: scan(lambda c, _: (c.__iadd__(1), None), x * 1, length=2), ValueError, "read-only"),
    ],
)
def test_bad_arguments_and_steps(run, call, error, message):
    with pytest.raises(error, match=message):
        run(call)(xp.ones(3))


def test_what_a_compiled_loop_cannot_do():
    def writes_outside(xs, value):
        last = xp.zeros(())
        scan(lambda c, x: (c, last.__setitem__(..., value(x))), None, xs)
        return last

    def stores(xs):
        kept = []
        scan(lambda c, x: (c, kept.append(x * 2)), None, xs)
        return kept[0] + 1

    for value in (lambda x: x, lambda x: 1.0):
        with pytest.raises(TypeError, match="cannot write to an array from outside"):
            jit(writes_outside)(STATE, value)
    with pytest.raises(RuntimeError, match=r"computed inside autodiff\.scan"):
        jit(stores)(STATE)
    with pytest.raises(TypeError, match="cannot branch"):
        jit(lambda xs: scan(lambda c, x: (c, x if x > 0 else -x), None, xs))(STATE)


@pytest.mark.parametrize("start", [0.0, xp.zeros((), dtype=xp.float32)], ids=["traced twice", "traced once"])
def test_a_value_that_a_step_has_cached_cannot_lose_its_gradient(start):
    def function(x):
        cache = {}
        total = scan(lambda c, _: (c + cache.setdefault("sine", xp.sin(x)), None), start, length=2)[0]
        return total + cache["sine"]

    with pytest.raises(RuntimeError, match=r"computed inside autodiff\.scan"):
        jit(grad(function))(np.ones((), "float32"))


def test_a_recorder_from_outside_cannot_answer_in_a_compiled_step():
    def function(x, use):
        with autodiff.GradientTape(persistent=True) as tape, autodiff.ForwardAccumulator(x, x) as forward:
            tape.watch(x)
            return scan(lambda c, row: (c, use(tape, forward, x * row, x)), None, x)

    for use in (
        lambda tape, _, y, x: tape.gradient(y, x),
        lambda _, forward, y, x: forward.jvp(y),
        lambda tape, *_: tape.stop_recording().__enter__(),
    ):
        with pytest.raises(RuntimeError, match="opened outside"):
            jit(function)(STATE, use)


def test_an_eager_output_keeps_the_values_of_its_step():
    total = xp.zeros(())
    assert scan(lambda c, x: (c, total.__iadd__(x)), None, np.ones(3))[1].tolist() == [1, 2, 3]
