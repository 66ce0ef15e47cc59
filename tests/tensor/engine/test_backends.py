"""Indexing, writes and promotion mean the same on every backend. torch and JAX on the CPU stand in for a GPU's."""

import jax
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from tensor.engine.storage import on_producer
from tests.autodiff.writing_programs import POINT, WRITING_PROGRAMS

CUBE = np.arange(24.0).reshape(2, 3, 4)
INDICES = [
    1,
    (1, 2, 3),
    (..., None, slice(None, None, -1)),
    (slice(None), slice(2, 0, -1), slice(-1, None, -3)),
    (slice(None), slice(0, 2, -1)),
    np.array([1, 0]),
    np.array([1, 0], "uint8"),
    (0, slice(None), np.array([3, -2])),
    (np.array([[0], [1]]), ..., np.array([1, 2])),
]


def in_torch(values):
    return on_producer(xp.from_dlpack(torch.tensor(values)))


def in_jax(values):
    with jax.enable_x64(True):
        return on_producer(xp.from_dlpack(jax.numpy.array(np.asarray(values))))


def with_arrays(index, convert):
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(convert(part) if isinstance(part, np.ndarray) else part for part in parts)


RUNNERS = {
    "numpy": (lambda function: function, xp.asarray),
    "jit": (autodiff.jit, xp.asarray),
    "torch": (lambda function: function, in_torch),
}
each_backend = pytest.mark.parametrize(("wrap", "convert"), RUNNERS.values(), ids=RUNNERS)


@pytest.mark.parametrize(
    ("index", "wrap", "convert"),
    [pytest.param(index, *runner, id=f"{index}-{name}") for index in INDICES for name, runner in RUNNERS.items()]
    # JAX compiles each op, and has the same kernels as under `jit`.
    + [pytest.param(INDICES[-2], lambda function: function, in_jax, id="jax")],
)
def test_reading_writing_and_the_gradient_by_index(index, wrap, convert):
    ours = with_arrays(index, convert)

    def program(x):
        y = x * 1
        y[ours] = -x[ours]
        return x[ours], y, autodiff.grad(lambda x: xp.sum(x[ours] ** 2))(x)

    written, gradient = CUBE.copy(), np.zeros_like(CUBE)
    written[index], gradient[index] = -CUBE[index], 2 * CUBE[index]
    for found, expected in zip(wrap(program)(convert(CUBE)), (CUBE[index], written, gradient), strict=True):
        np.testing.assert_array_equal(interop.to_numpy(found), expected, strict=True)


@pytest.mark.parametrize("program", WRITING_PROGRAMS)
def test_programs_that_write_in_the_producers_namespace(program):
    step = autodiff.value_and_grad(lambda x: xp.sum(xp.sin(program(xp, x))))
    torch.testing.assert_close(interop.to_torch(step(in_torch(POINT))), interop.to_torch(step(POINT)))


def test_results_stay_in_the_producers_namespace():
    assert [(xp.exp(convert(CUBE))[0] + 1).origin for convert in (in_torch, in_jax)] == ["torch", "jax"]


def test_jax_computes_in_64_bits_whatever_its_setting():
    assert (in_jax([1e300]) * 2).tolist() == [2e300]
    assert (in_jax(np.ones(1, "f")) + in_jax([1e300])).tolist() == [1e300]


@each_backend
def test_promotion(wrap, convert):
    def program(small, whole, single):
        half = xp.astype(single, xp.bfloat16)
        return (
            small + 1,
            small * 0.5,
            small + whole,
            whole * single,
            single * 1j,
            half * 2.0,
            half + single,
            whole / whole,
        )

    operands = [convert(np.ones(2, dtype)) for dtype in ("uint8", "int8", "float32")]
    names = [result.dtype.name for result in wrap(program)(*operands)]
    assert names == ["uint8", "float64", "int16", "float32", "complex64", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_integers_divide_by_zero_to_zero_under_jit(dtype):
    arguments = np.array([7, 0, 7], dtype), np.array([0, 0, 2], dtype)
    for function, expected in ((xp.floor_divide, [0, 0, 3]), (xp.remainder, [0, 0, 1])):
        assert autodiff.jit(function)(*arguments).tolist() == function(*arguments).tolist() == expected


def test_a_narrow_index_into_a_long_axis_under_jit():
    def program(x, index):
        y = x * 1
        y[index] = y[index] ** 2
        return xp.sum(y[index] + xp.take(x, index) + xp.take_along_axis(x, index))

    arguments = np.arange(300.0), np.array([-100], "int8")
    value, gradient = autodiff.jit(autodiff.value_and_grad(program))(*arguments)
    assert (value.item(), gradient[200].item()) == (200**2 + 400, 402)


def test_a_computed_value_overwritten_from_outside_is_noticed_off_the_host():
    def program(x, overwrites):
        y = xp.sqrt(x)  # a NaN is no change
        exported = interop.to_torch(y)
        y[0] = y[1] * 3
        if overwrites:
            exported[1] = 7
        return xp.sum(y[:2])

    assert autodiff.grad(program)(in_torch([1.0, 4.0, -1.0]), False).tolist()[:2] == [0, 1]
    with pytest.raises(RuntimeError, match="overwritten"):
        autodiff.grad(program)(in_torch([1.0, 4.0, -1.0]), True)
