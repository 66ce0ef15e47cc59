import time

import jax
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from autodiff import GradientTape, grad, jit
from tests.autodiff.writing_programs import POINT, WRITING_PROGRAMS


def test_nests_static_arguments_and_the_cache():
    traces = []

    @jit(static_argnames="power")
    def step(state, rate, power):
        traces.append(power)
        return {"x": state["x"] ** power * rate, "name": state["name"], "count": 3}

    state = {"x": torch.tensor([1.0, 2.0]), "name": "layer"}
    results = [step(state, 1.0, 2), step(state, 0.5, 2), step(state, 1.0, 3), step(state, 2.0, 3)]
    assert [result["x"].tolist() for result in results] == [[1, 4], [0.5, 2], [1, 8], [2, 16]]
    assert (results[0]["name"], results[0]["count"], results[0]["x"].dtype) == ("layer", 3, xp.float32)
    assert traces == [2, 3]


def test_64_bits_stay_64_bits_without_changing_jaxs_setting():
    total, big = jit(lambda x, n: (x + 1e-12, n + 1))(np.ones(1), np.array(2**40))
    assert (total.dtype, total.item(), big.item()) == (xp.float64, 1 + 1e-12, 2**40 + 1)
    assert not jax.config.jax_enable_x64


def test_arithmetic_on_a_python_number_does_not_widen_arrays():
    assert jit(lambda x, rate, step: x * (1 - rate**step))(np.ones(2, "f"), 0.5, 2).dtype == xp.float32


@pytest.mark.parametrize("use", [lambda x: x if x > 0 else -x, float, lambda x: x.tolist(), np.asarray, xp.from_dlpack])
def test_asking_for_a_traced_value_is_an_error(use):
    def function(x):
        return np.from_dlpack(use(x))

    with pytest.raises((TypeError, BufferError), match="jit"):
        jit(function)(1.0)


def test_an_unhashable_static_argument_is_an_error():
    with pytest.raises(TypeError, match="hashable"):
        jit(lambda x, options: x, static_argnums=1)(1.0, [1])


def test_any_layout_goes_in():
    double = jit(lambda x: x * 2)
    block = torch.arange(16.0).reshape(4, 4)
    for view in (block, block.T, block[:, 1:3], block[0].expand(4, 4), block.numpy()[::-1], block[:0]):
        assert double(view).tolist() == (view * 2).tolist()


def test_results_are_the_callers_own():
    x = xp.ones(4)
    function = jit(lambda x: (x, x, x + 1, xp.asarray([5.0])))
    for _ in range(2):
        results = function(x)
        assert [result.tolist()[0] for result in results] == [1, 1, 2, 5]
        for result in results:
            result *= 3
        assert (x.tolist()[0], results[1].tolist()[0]) == (1, 3)


def test_the_input_may_be_overwritten_on_the_next_line():
    source = torch.ones(1_000_000)
    result = jit(lambda x: xp.sum(xp.tanh(x) * 0 + x))(source)
    source.zero_()
    assert result.item() == 1_000_000


def test_it_can_be_differentiated_in_both_modes_and_to_second_order():
    function = jit(lambda x, y: {"a": xp.tanh(x @ y), "n": xp.sum(x > 0), "b": xp.sum(x**2)})
    assert autodiff.gradcheck(function, POINT, POINT.T, order=2)


def test_an_unused_argument_stays_unconnected():
    x, y = xp.asarray(2.0), xp.asarray(3.0)
    with GradientTape() as tape:
        tape.watch([x, y])
        z = jit(lambda x, y: x * x)(x, y)
    by_x, by_y = tape.gradient(z, [x, y])
    assert (by_x.item(), by_y) == (4, None)


def test_the_gradient_belongs_to_the_trace_that_gave_the_value():
    value, gradient = autodiff.value_and_grad(jit(lambda x: x * time.perf_counter_ns()))(1.0)
    assert value.item() == gradient.item()


def test_custom_and_stopped_gradients_and_nested_jits():
    reverse = autodiff.custom_gradient(lambda x: (x, lambda gradient: -gradient))
    function = jit(lambda x: jit(reverse)(x) * autodiff.stop_gradient(x))
    assert [grad(function)(3.0).item(), jit(grad(function))(3.0).item()] == [-3, -3]


def test_a_tensor_in_the_closure_is_read_at_each_call_and_has_a_gradient():
    source = torch.tensor([2.0])
    weight = xp.from_dlpack(source)
    function = jit(lambda x: x * weight * weight)
    by_x = jit(grad(lambda x: xp.sum(x * weight)))
    x = xp.ones(1, dtype=xp.float32)
    assert (function(x).item(), by_x(x).item()) == (4, 2)
    source[0] = 3
    with GradientTape() as tape:
        tape.watch(weight)
        y = function(x)
    source[0] = 4
    assert (y.item(), tape.gradient(y, weight).item(), by_x(x).item()) == (9, 6, 4)
    weight = xp.asarray([5.0], dtype=xp.float32)
    del tape
    assert function(x).item() == 25


@pytest.mark.parametrize("program", WRITING_PROGRAMS)
def test_programs_that_write(program):
    step = autodiff.value_and_grad(lambda x: xp.sum(xp.sin(program(xp, x))))
    torch.testing.assert_close(interop.to_torch(jit(step)(POINT)), interop.to_torch(step(POINT)))


def test_a_write_to_an_argument_or_to_the_closure_is_an_error():
    outside = xp.zeros(2)

    def accumulate(x):
        outside[0] = x

    def overwrite(x):
        x[0] = 1

    with pytest.raises(TypeError, match="from outside"):
        jit(accumulate)(1.0)
    with pytest.raises(ValueError, match="read-only"):
        jit(overwrite)(outside)
    assert outside.tolist() == [0, 0]


@pytest.mark.parametrize("make", [np.zeros, torch.zeros])
def test_a_write_through_a_tensor_that_does_not_outlive_the_call_is_an_error_only_for_outside_memory(make):
    outside = make(2)

    def fill(x, array):
        buffer = xp.from_dlpack(array)[1:]
        buffer[0] = x
        return buffer.sum()

    with pytest.raises(TypeError, match="from outside"):
        jit(lambda x: fill(x, outside))(1.0)
    assert outside.tolist() == [0, 0]
    assert jit(lambda x: fill(x, make(2)))(3.0).item() == 3


def test_an_integer_out_of_range_is_an_error():
    with pytest.raises(IndexError, match="out of bounds"):
        jit(lambda x: x[5])(np.ones(3))


def test_a_derivative_that_is_traced_later_agrees_with_its_value():
    scale = np.array([2.0])
    function = jit(lambda x: xp.sum(x * x * scale))
    assert grad(function)(1.0).item() == 4
    scale[0] = 3
    value, tangent = autodiff.jvp(function, (1.0,), (1.0,))
    assert (value.item(), tangent.item()) == (3, 6)

    x = xp.asarray(1.0)
    with GradientTape() as outer:
        outer.watch(x)
        with GradientTape() as inner:
            inner.watch(x)
            y = function(x)
        scale[0] = 4
        with pytest.raises(RuntimeError, match="has changed"):
            inner.gradient(y, x)


def test_a_rebound_tensor_is_not_left_without_its_gradient():
    weight = earlier = xp.asarray(2.0)
    function = jit(lambda x: x * weight)
    assert function(1.0).item() == earlier.item()
    weight = xp.asarray(3.0)
    x = xp.asarray(5.0)
    with GradientTape() as tape:
        tape.watch([x, weight])
        y = function(x)
    assert [y.item(), *map(float, tape.gradient(y, [x, weight]))] == [15, 3, 5]


def test_large_steps_that_reuse_their_workspace_keep_their_results_apart():
    step = autodiff.value_and_grad(lambda x: xp.sum(xp.exp(-(xp.tanh(x) ** 2)) * x + xp.tanh(x) / (x * x + 1)))
    jitted, size = jit(step), 3_000_000
    gradients = [jitted(xp.full(size, value))[1] for value in (0.5, 1.0, 2.0)]
    for value, gradient in zip((0.5, 1.0, 2.0), gradients, strict=True):
        np.testing.assert_allclose([xp.min(gradient).item(), xp.max(gradient).item()], step(value)[1].item())


def test_many_small_arguments_keep_their_shapes_and_dtypes():
    shapes = [(), (0,), (2, 3), (3, 1), (5000,), (4,)]
    arrays = [np.arange(np.prod(shape)).reshape(shape).astype(dtype).T for shape in shapes for dtype in ("f4", "i8")]
    for result, array in zip(jit(lambda *tensors: [x + x for x in tensors])(*arrays), arrays, strict=True):
        np.testing.assert_array_equal(np.asarray(result), array + array, strict=True)


def test_a_torch_parameter_is_an_argument_like_any_other():
    assert jit(grad(lambda x: x * x))(torch.nn.Parameter(torch.tensor(3.0))).item() == 6


def test_it_gives_values_while_jax_traces():
    assert jax.jit(lambda x: x * jit(lambda n: n + 1)(2).item())(1.0) == 3


MASK = np.array([[True, False, True], [False, False, True]])


@pytest.mark.parametrize(
    "index",
    [MASK, MASK[:, 0], np.zeros(2, bool), (..., MASK[0]), (1, None, MASK[0]), (MASK, [2, 0, 1]), (MASK[:, 2], ..., 0)],
)
def test_a_constant_mask(index):
    def program(x):
        y = x * 2
        y[index] = np.sin(x[index])
        y[index] *= 3
        np.add.at(y, index, 1.0)
        return y, x[index]

    x = np.arange(18.0).reshape(2, 3, 3)
    assert interop.compare(jit(program)(x), program(x)).close
    gradient = grad(lambda x: np.sum(program(x)[0] ** 2))
    np.testing.assert_allclose(jit(autodiff.vmap(gradient))(np.stack([-x, x]))[1], gradient(x))


def test_a_constant_mask_is_guarded_and_has_to_fit():
    mask = np.array([True, False, False])
    select = jit(lambda x: x[mask])
    assert select(np.arange(3)).tolist() == [0]
    mask[2] = True
    assert select(np.arange(3)).tolist() == [0, 2]
    with pytest.raises(IndexError, match="does not match"):
        select(np.arange(4))
