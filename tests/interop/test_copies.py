"""The host's copies and casts give NumPy's values, and refuse exactly what a value-by-value check refuses."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interop
from tensor.core.dtypes import DTYPES
from tensor.host.losses import find_loss

NUMPY_DTYPES = [dtype for dtype in DTYPES.values() if dtype.numpy is not None]
FLOATS = [dtype.name for dtype in NUMPY_DTYPES if dtype.kind == "real floating"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def widened(array):
    return array.astype(np.complex128 if "complex" in array.dtype.name else np.float64)


def assert_casts_as_numpy(values, dtype):
    result, expected = interop.to_numpy(values, dtype=dtype), values.astype(DTYPES[dtype].numpy)
    np.testing.assert_array_equal(widened(result), widened(expected), strict=True)
    np.testing.assert_array_equal(np.signbit(widened(result)), np.signbit(widened(expected)))


def survivors(values, dtype):
    """The values that come through NumPy's cast merely rounded. Those near the limit have a test of their own."""
    before, after = widened(values), widened(values.astype(DTYPES[dtype].numpy))
    largest = np.nanmax(np.where(np.isinf(after), 0, after))
    is_same = (before == after) | (np.isnan(before) & np.isnan(after))
    return values[is_same | ((np.abs(before) <= largest) & np.isfinite(after))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_float32_rounds_as_in_numpy_at_every_tie(dtype):
    upper = np.arange(1 << 20, dtype=np.uint32) << 12  # every tie of every normal small float
    values = np.concatenate([upper, upper[::7] + 1, upper[::7] - 1, upper[::16] + 1, upper[::16] - 1]).view(np.float32)
    assert_casts_as_numpy(survivors(values[~(values < 0)] if "e8m0" in dtype else values, dtype), dtype)


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "uint8", "int16"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_small_value_widens_as_in_numpy(source, dtype):
    size = DTYPES[source].itemsize
    values = np.arange(256**size, dtype=f"u{size}").view(DTYPES[source].numpy)
    assert_casts_as_numpy(values[np.isfinite(values.astype(np.float32).astype(dtype)) | ~np.isfinite(values)], dtype)


def edge_values(dtype):
    """Powers of two and the limits of the small floats, of either sign, each with its neighbours."""
    edges = [2.0**power for power in (0, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128)]
    edges += [0, 7, 7.75, 15.75, 30, 31, 248, 464, 61440, 65520, 2.0**128 - 2.0**119, 2.0**128 - 2.0**103, np.inf]
    values = np.array([*edges, *np.negative(edges), np.nan]).astype(dtype.numpy)
    patterns = values.view(f"u{min(dtype.itemsize // (2 if 'complex' in dtype.name else 1), 8)}")
    return np.concatenate([patterns, patterns - 1, patterns + 1]).view(dtype.numpy)


@pytest.mark.parametrize(
    "source", [dtype for dtype in NUMPY_DTYPES if dtype.bits >= 8 and dtype.kind != "bool"], ids=str
)
def test_the_quick_screen_misses_no_loss(source):
    lanes = itertools.cycle(range(11))
    for target, value in itertools.product(NUMPY_DTYPES, edge_values(source)):
        values = np.ones(11, source.numpy)
        values[next(lanes)] = value
        is_refused = interop.explain(values, "numpy", dtype=target)[0].status == "refused"
        assert is_refused == (target is not source and find_loss(values, source, target) is not None), (value, target)


@pytest.mark.parametrize("position", [0, 70_001, -1])
@pytest.mark.parametrize("step", [1, -2])
def test_one_misfit_anywhere_in_a_large_array_is_refused(position, step):
    for given_dtype, misfit, dtype in [("i8", 2**31, "int32"), ("f8", 1e39, "float32"), ("f8", 1e5, "float16")]:
        values = np.ones(400_003, given_dtype)[::step]
        values[position] = misfit
        with pytest.raises(BufferError, match="would"):
            interop.to_numpy(values, dtype=dtype)


@given(st.data(), st.sampled_from([(2,) * 13, (3, 2) * 5, (300, 500, 3), (1, 7, 1, 5), (600_001,), (0, 3), ()]))
def test_any_layout_is_copied_and_cast(data, shape):
    dtype = data.draw(st.sampled_from(["u1", "f2", "f4", "i8", "c16"]))
    values = (np.arange(np.prod(shape, dtype=int)) % 251).astype(dtype).reshape(shape)
    if data.draw(st.booleans()):  # off its alignment
        values = np.frombuffer(b"\0" + values.tobytes(), dtype, offset=1).reshape(shape)
    slices = st.sampled_from([slice(None), slice(None), slice(None, None, -1), slice(None, None, 2), slice(1, None)])
    values = values[(*[data.draw(slices) for _ in shape], ...)].transpose(data.draw(st.permutations(range(len(shape)))))
    if data.draw(st.booleans()):
        values = np.broadcast_to(values, (2, *values.shape))
    if dtype in ("u1", "f2", "f4"):
        np.testing.assert_array_equal(interop.to_jax(values), values, strict=True)
    for wanted in (dtype, "float32", "bfloat16"):
        copy = interop.to_numpy(values, dtype=wanted, copy=True)
        np.testing.assert_array_equal(copy, values.real.astype(copy.dtype), strict=True)
        assert interop.explain(copy, "tensor").zero_copy and not np.shares_memory(copy, values)


@given(st.data(), st.sampled_from(["u1", "f2", "f4", "c8", "c16"]))
def test_a_copy_into_row_major_order_is_right_at_every_edge_of_a_tile(data, dtype):
    sides = st.sampled_from([7, 8, 9, 17, 63, 64, 71, 129, 259, 512, 520])
    shape = (data.draw(st.sampled_from([1, 3, 9])), data.draw(sides), data.draw(sides))
    values = np.random.default_rng(0).integers(0, 251, shape).astype(dtype)
    steps = st.sampled_from([1, 1, 1, -1, 2])
    values = values[:, :: data.draw(steps), :: data.draw(steps)].transpose(data.draw(st.permutations(range(3))))
    with jax.enable_x64(True):
        for wanted in (dtype, "bfloat16"):
            result = interop.to_jax(values, dtype=wanted)
            np.testing.assert_array_equal(result, values.real.astype(result.dtype), strict=True)
