"""The fast paths, and the plain kernels behind them, give what NumPy gives, on any layout and on several threads."""

import multiprocessing
import operator
import threading

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import autodiff
import tensor as xp
from interop.testing import assert_same_bits
from tensor.host.allocation import pool_bytes
from tests.isolation import run_isolated
from tests.tensor.fastpaths.switch import both_ways  # noqa: F401

pytestmark = pytest.mark.usefixtures("both_ways")

SEEDS = st.integers(0, 2**16)


def laid_out(shape, seed, dtype="float64"):
    """Small whole numbers, so that sums are exact in any order, with permuted, stepped and reversed axes."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, 2, -1], len(shape))
    block = random.integers(-3, 4, [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)])
    stepped = np.asarray(block, dtype)[(*[slice(None, None, step) for step in steps], ...)]
    return stepped.transpose(np.argsort(order))


@given(npst.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_dims=4, max_side=4), SEEDS, st.data())
def test_elementwise(shapes, seed, data):
    dtype = data.draw(st.sampled_from(["float32", "float64", "int8", "int64", "complex64", "complex128"]))
    a, b, c = (laid_out(shape, seed + place, dtype) for place, shape in enumerate(shapes.input_shapes))
    x, y, z = map(xp.asarray, (a, b, c))
    assert_same_bits(x * y - 2, a * b - 2)
    assert_same_bits(x**3, a * a * a)
    assert_same_bits(xp.imag(x * 1j + y).astype(xp.float64), np.asarray((a * 1j + b).imag, "float64"))
    assert_same_bits(xp.real(x), a.real)
    assert_same_bits(xp.where(z == 1, x, y), np.where(c == 1, a, b))
    assert_same_bits(xp.astype(z == 1, xp.float32), np.asarray(c == 1, "float32"))


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "signbit", "negative"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [40, 30_000])
def test_many_short_rows_are_swept_down_their_columns(name, dtype, rows):
    for width, kept in ((3, 2), (4, 2), (4, 3), (8, 2), (8, 4)):
        a = np.random.default_rng(0).choice([np.nan, np.inf, -1, 2], (rows, width)).astype(dtype)[:, :kept]
        assert_same_bits(getattr(xp, name)(xp.asarray(a)), getattr(np, name)(a.copy()))


@given(npst.array_shapes(min_dims=0, max_dims=4), SEEDS, st.booleans(), st.data())
def test_reductions(shape, seed, keepdims, data):
    a = laid_out(shape, seed)
    axis = data.draw(npst.valid_tuple_axes(len(shape)))
    for name in ("sum", "max", "min"):
        found = getattr(xp, name)(xp.asarray(a), axis=axis, keepdims=keepdims)
        assert_same_bits(found, getattr(np, name)(a, axis=axis, keepdims=keepdims))


@given(npst.array_shapes(max_dims=4), SEEDS, st.data())
def test_concat(shape, seed, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    lengths = data.draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
    parts = [laid_out((*shape[:axis], length, *shape[axis + 1 :]), seed + length) for length in lengths]
    for arrays in (parts, [part.copy() for part in parts]):
        assert_same_bits(xp.concat(arrays, axis=axis), np.concat(arrays, axis=axis))
    for new_axis in (axis, len(shape)):
        arrays = [laid_out(shape, seed + place) for place in range(len(lengths))]
        assert_same_bits(xp.stack(arrays, axis=new_axis), np.stack(arrays, axis=new_axis))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("scalar", [True, 0, -1, 127, 128, -128, -129, 255, 256, 2**15, 2**16, 2**24, -(2**24)])
def test_an_integer_scalar_fits_or_is_refused(dtype, scalar):
    x = np.zeros(20, dtype)
    if np.iinfo(dtype).min <= scalar <= np.iinfo(dtype).max:
        assert_same_bits(xp.add(x, scalar), x + scalar)
        assert_same_bits(xp.full_like(x, scalar), x + scalar)
    else:
        with pytest.raises(OverflowError):
            xp.add(x, scalar)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_powers_that_have_fast_paths_keep_the_special_values(dtype):
    x = np.array([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan], dtype)
    for half in (0.5, np.array(0.5, dtype), np.full_like(x, 0.5)):
        assert str(xp.pow(x, half).tolist()) == "[inf, nan, 0.0, 0.0, 2.0, inf, nan]"
    assert str(xp.pow(x, -1).tolist()) == "[-0.0, -0.25, -inf, inf, 0.25, 0.0, nan]"


def test_long_columns_of_float32_add_up_accurately():
    np.testing.assert_allclose(xp.sum(xp.full((2_000_000, 2), 0.1, dtype=xp.float32), axis=0), 200_000, rtol=1e-6)


@given(npst.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_dims=3, max_side=4), SEEDS)
def test_matmul(shapes, seed):
    a, b = (laid_out(shape, seed + place, "float32") for place, shape in enumerate(shapes.input_shapes))
    assert_same_bits(xp.asarray(a) @ xp.asarray(b), a @ b)


@given(npst.array_shapes(min_dims=0, max_dims=4, min_side=0), SEEDS, st.data())
def test_views(shape, seed, data):
    a = laid_out(shape, seed)
    index = data.draw(npst.basic_indices(shape, allow_newaxis=True))
    x = xp.asarray(a)
    assert_same_bits(x[index], a[index])
    assert_same_bits(xp.reshape(x, (1, a.size)), a.reshape(1, a.size))
    assert_same_bits(xp.reshape(x, (1, *shape[:1], 1, *shape[1:])), a.reshape(1, *shape[:1], 1, *shape[1:]))
    assert_same_bits(xp.reshape(x, shape[::-1]), a.reshape(shape[::-1]))
    assert_same_bits(xp.broadcast_to(x, (2, *shape)), np.broadcast_to(a, (2, *shape)))
    expected = a.copy()
    x[index] += 1
    expected[index] += 1
    assert_same_bits(a, expected)


@pytest.mark.parametrize("shape", [(300_001,), (3, 100_003), (100_003, 3), (37, 41, 211), (2, 2, 2, 40_000)])
@pytest.mark.parametrize("seed", range(3))
def test_large_arrays_are_split_without_a_seam(shape, seed):
    a, b = laid_out(shape, seed, "float32"), laid_out(shape[-1:], seed, "float32")
    x = xp.asarray(a)
    assert_same_bits(xp.where(x > 0, x * b, 7), np.where(a > 0, a * b, 7))
    for axis in (None, 0, -1, tuple(range(0, len(shape), 2))):
        assert_same_bits(xp.sum(x, axis=axis), a.sum(axis))
        assert_same_bits(xp.max(x, axis=axis), a.max(axis))
    for axis in (0, len(shape) // 2, -1):
        assert_same_bits(xp.cumulative_sum(x, axis=axis), a.cumsum(axis))
        assert_same_bits(xp.cumulative_prod(x / 999 + 1, axis=axis), (a / 999 + 1).cumprod(axis))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((50, 3, 24, 16), (50, 1, 16, 20)),
        ((301, 70), (70, 99)),
        ((3, 70, 99), (3, 99, 301)),
        ((8, 99, 99), (8, 99, 99)),
        ((1, 600_000), (600_000, 1)),
    ],
)
def test_large_products_are_split_without_a_seam(left, right):
    a, b = laid_out(left, 0, "float32"), laid_out(right, 1, "float32")
    settings = threadpoolctl.threadpool_info()
    assert_same_bits(xp.asarray(a) @ b, a @ b)
    assert threadpoolctl.threadpool_info() == settings


@pytest.mark.parametrize("shape", [(7,), (7, 3), (7, 2, 3), (5000, 40)])
@pytest.mark.parametrize("seed", range(3))
def test_rows_are_gathered_and_added_back(shape, seed):
    table = laid_out(shape, seed) if seed else laid_out(shape, seed).copy()
    rows = np.random.default_rng(seed).integers(-shape[0], shape[0], (2, shape[0]))
    weights = laid_out((*rows.shape, *shape[1:]), seed + 1)
    (picked, _, _), pull_back = autodiff.vjp(lambda x: (x[rows], x[xp.asarray(rows)], x[::2]), table)
    expected = np.zeros(shape)
    np.add.at(expected, rows, 2 * weights)
    expected[::2] += 1
    assert_same_bits(picked, table[rows])
    assert_same_bits(pull_back((weights, weights, 1))[0], expected)


@pytest.mark.parametrize("shape", [(5,), (4, 3), (300, 400), (2, 70_000), (70_000, 2)])
@pytest.mark.parametrize("axis", [0, -1])
def test_elements_are_taken_along_an_axis_and_added_back(shape, axis):
    table, weights = laid_out(shape, 0), laid_out(shape, 1)
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], shape)
    picked, pull_back = autodiff.vjp(lambda x: xp.take_along_axis(x, indices, axis=axis), table)
    index = list(np.indices(shape))
    index[axis] = indices
    expected = np.zeros(shape)
    np.add.at(expected, tuple(index), weights)
    assert_same_bits(picked, table[tuple(index)])
    assert_same_bits(pull_back(weights)[0], expected)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("tie", [None, 0.5, np.nan])
def test_a_long_argsort_is_stable(descending, tie):
    x = np.random.default_rng(0).normal(size=(2, 3000))
    if tie is not None:
        x[1, ::7] = tie
    keys = np.where(np.isnan(x), np.inf, x) * (-1 if descending else 1)
    assert_same_bits(xp.argsort(x, descending=descending), keys.argsort(stable=True))
    assert_same_bits(xp.argsort(x.T, axis=0, descending=descending), keys.argsort(stable=True).T)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "rfftn"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_fourier_transforms(name, dtype):
    x = laid_out((300, 250), 0, dtype)
    found, expected = getattr(xp.fft, name)(x, norm="ortho"), getattr(np.fft, name)(x, norm="ortho")
    np.testing.assert_allclose(found, expected, atol=100 * np.finfo(dtype).eps, strict=True)
    assert found.address % 64 == 0


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_logaddexp_of_extreme_values(dtype):
    x = np.array([-np.inf, -6e4, -30, -1e-3, 0, 1, 1.5, 6e4, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        expected = np.logaddexp(x[:, None], x)
    np.testing.assert_allclose(xp.logaddexp(x[:, None], x), expected, rtol=4 * np.finfo(dtype).eps, strict=True)


def test_a_few_elements_are_added_to_a_large_gradient():
    def program(x):
        return xp.sum(x[[0, 0], [1, 1]]) + xp.sum(xp.take(x, [1, 1], axis=1)) + xp.sum(x[[0, 0, 2], [1, 1, 3]])

    expected = np.zeros((5, 200))
    expected[:, 1], expected[0, 1], expected[2, 3] = 2, 6, 1
    assert_same_bits(autodiff.grad(program)(xp.ones((5, 200))), expected)


def test_unaligned_operands():
    a = np.frombuffer(bytearray(81), "float64", offset=1)
    a[:] = range(10)
    assert_same_bits(xp.sum(xp.asarray(a) * 2), np.float64(90))


def test_a_selection_keeps_the_bits_of_the_chosen_side():
    chosen = xp.where(xp.asarray([True, False, False]), xp.asarray([-0.0, np.nan, np.inf]), xp.asarray([np.nan, 1, -2]))
    assert str(chosen.tolist()) == "[-0.0, 1.0, -2.0]"


def test_an_update_from_an_overlapping_view():
    x = xp.arange(2000.0)
    x[1:] += x[:-1]
    assert x.tolist() == [0, *range(1, 3998, 2)]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x[2], IndexError),
        (lambda x: x[xp.asarray([0, 2])], IndexError),
        (lambda x: xp.take_along_axis(x, xp.asarray([[0], [3]])), IndexError),
        (lambda x: x[0, 0, 0], IndexError),
        (lambda x: x[..., ...], IndexError),
        (lambda x: x[1.0], IndexError),
        (lambda x: x[2**70], IndexError),
        (lambda x: x[::0], ValueError),
        (lambda x: x + xp.ones(2), ValueError),
        (lambda x: x @ x, ValueError),
        (lambda x: xp.concat([x, xp.ones((2, 2))]), ValueError),
        (lambda x: x.reshape(4, -1), ValueError),
        (lambda x: xp.permute_dims(x, (0, 0)), ValueError),
        (lambda x: xp.broadcast_to(x, (4, 3)), ValueError),
        (lambda x: xp.ones((2**40, 2**40)), (MemoryError, ValueError)),
        (lambda x: xp.ones(-1), ValueError),
        (lambda x: xp.astype(x, xp.int64) ** -1, ValueError),
        (lambda x: operator.iadd(x[0], x), ValueError),
        (lambda x: operator.iadd(xp.astype(x, xp.int64), 0.5), TypeError),
        (lambda x: x + "text", TypeError),
    ],
)
def test_bad_input_is_refused(call, error):
    with pytest.raises(error):
        call(xp.ones((2, 3)))


@pytest.mark.parametrize("size", [1, 3, 1000, 300_000])
def test_results_are_aligned(size):
    x = xp.asarray(np.ones(size + 1, "float32"))[1:]
    for result in (x + 1, xp.sum(x), x[0], x[x > 0], xp.concat([x, x]), xp.astype(x, xp.int8), xp.sort(x)):
        assert result.address % 64 == 0


def test_the_pool_is_bounded():
    arrays = [xp.empty(2**20) for _ in range(40)]
    del arrays
    assert pool_bytes()[1] <= 128 * 2**20


def test_ops_leave_numpys_error_state_alone():
    with np.errstate(all="raise"):
        assert (1 / xp.zeros(1)).item() == np.inf
        x = xp.zeros(2, dtype=xp.float32)
        x[0] = x[[1]] = 1e300
        assert x.tolist() == [np.inf, np.inf]
        assert np.geterr()["divide"] == "raise"


def large_sum(value):
    return xp.sum(xp.full(500_000, value) * 2).item()


def test_threads_share_the_workers():
    totals = {}
    threads = [
        threading.Thread(target=lambda value=value: totals.update({value: {large_sum(value) for _ in range(20)}}))
        for value in (1.0, 2.0, 3.0)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {1: {1e6}, 2: {2e6}, 3: {3e6}}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_starts_its_own_workers():
    program = """
        import os, tensor as xp
        x = xp.ones(500_000)
        xp.sum(x * 2)
        if not os.fork():
            print(xp.sum(x * 3).item(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_isolated(program, OMP_NUM_THREADS="3") == "1500000.0"
