"""`summary` against NumPy's statistics of the whole array."""

import math
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import autodiff
import interop
import tensor as xp
from interop.testing import Recipe, dtype_names
from tensor.exchange.frameworks.torch.copy_on_write import is_copy_on_write
from tensor.host import blocks
from tests.displays import normal, text_of

# An old hypothesis warns about its own generator, in whichever test is the first to use it.
pytestmark = pytest.mark.filterwarnings("error", "ignore:It looks like `register_random`")


def assert_agrees(array, values=None):
    values = np.asarray(array if values is None else values)
    values = abs(values.astype(complex)) if "complex" in values.dtype.name else values.astype(float)
    row, finite = interop.summary(array)[0], values[np.isfinite(values)]
    assert (row.zeros, row.nans, row.infinities) == (
        (values == 0).sum(),
        np.isnan(values).sum(),
        np.isinf(values).sum(),
    )
    assert sum(row.histogram) == finite.size
    if finite.size:
        assert (float(row.min), float(row.max)) == (finite.min(), finite.max())
        scale = abs(finite).max() or 1
        np.testing.assert_allclose(
            [row.mean / scale, row.std / scale], [(finite / scale).mean(), (finite / scale).std()], atol=1e-9
        )
    else:
        assert (row.min, row.max, row.mean, row.std) == (None,) * 4


@settings(max_examples=100, deadline=None)
@given(arrays.arrays(st.sampled_from(["f2", "f4", "i1", "u4", "?", "c8"]), arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_array_in_any_number_of_blocks(array):
    with pytest.MonkeyPatch.context() as patch, np.errstate(invalid="ignore"):
        patch.setattr(blocks, "BLOCK_SIZE", 8)
        for view in (array, array.T, np.broadcast_to(array[..., None], (*array.shape, 3)), np.flip(array)):
            assert_agrees(np.asarray(view))


@pytest.mark.parametrize("dtype", dtype_names())
def test_every_dtype(dtype):
    assert_agrees(Recipe(dtype, (20, 30), ("reversed",)).build())


@pytest.mark.parametrize("values", [[-1.7e308, 1.7e308, 1e308], [1e-300, 3e-300], [1e9, 1e9 + 1, 1e9 + 2]])
def test_no_moment_overflows_or_cancels(values):
    assert_agrees(np.array(values))
    assert interop.summary(1e12 + np.array([0.0, 2]))[0].std == 1


def test_the_histogram_and_large_integers_are_exact():
    values = normal(300, 1000)
    assert list(interop.summary(values)[0].histogram) == np.histogram(values.astype(float), 16)[0].tolist()
    row = interop.summary(np.array([2**62 + 1, 2**62, 2**62 + 2]))[0]
    assert (row.min, row.max, row.zeros, row.histogram[8]) == (2**62, 2**62 + 2, 0, 1)
    assert row.std == pytest.approx(np.std([1, 0, 2]))
    assert interop.summary(np.array([0, 2**64 - 1, 2**64 - 2], np.uint64))[0][5:7] == (0, 2**64 - 1)


def test_a_nest_of_all_frameworks_with_ties_and_what_cannot_be_read():
    weight = torch.nn.Parameter(torch.ones(2, 3))
    nest = {"a": weight, "b": weight.detach(), "j": jnp.array([1, jnp.inf]), "t": xp.arange(3), "name": "x"}
    found = interop.summary(nest | {"key": jax.random.key(0), "meta": torch.empty(3, device="meta")})
    assert [row.path for row in found] == ["['a']", "['b']", "['j']", "['t']", "['key']", "['meta']"]
    assert found[0][1:9] == ("float32", (2, 3), 24, "cpu", 1, 1, 1, 0) and found[1].tied_to == "['a']"
    assert found.nbytes == 24 + 8 + 24 + 8 and not found.finite and "meta tensor" in found[-1].problem
    for shown in (repr(found), text_of(found)):
        assert "1 not finite, 1 unreadable" in shown and "tied to ['a']" in shown and "1 infinite" in shown


def test_a_mean_is_as_exact_as_a_sum():
    assert [interop.summary(np.array(values))[0].mean for values in ([-3, 1, 2], [-1e30, 1e30, 6])] == [0, 2]


def test_finite_overlooks_no_float_and_no_object_with_arrays():
    assert interop.summary({"loss": 0.5, "step": 3, "name": "x", "function": jax.nn.relu, "none": None}).finite
    assert not interop.summary({"loss": math.nan}).finite
    assert "holds arrays" in interop.summary({"model": torch.nn.Linear(1, 1)})[0].problem


def test_a_long_summary_shows_its_faulty_rows():
    found = interop.summary([np.ones(1) for _ in range(99)] + [np.array([np.nan])])
    assert "[99]" in repr(found) and "and 60 more, in .rows: all finite" in repr(found)


def test_values_that_are_not_their_bytes_are_read_in_slices():
    lazy = torch.complex(torch.zeros(1100, 1000), torch.arange(1100.0)[:, None].expand(-1, 1000)).conj().imag
    assert_agrees(lazy, lazy.resolve_neg())
    assert interop.compare(lazy, lazy.resolve_neg().T)[0].axes == (1, 0)


@pytest.mark.needs("torch", "2.13")
def test_nothing_is_copied_moved_or_recorded():
    values = np.ones((2000, 2000), np.float16)
    values.flags.writeable = False
    borrowed, watched = interop.to_torch(values), xp.ones(3)
    with autodiff.GradientTape() as tape:
        tape.watch(watched)
        before = repr(tape)
        tracemalloc.start()
        assert interop.summary([borrowed.T, watched]).finite and interop.compare(borrowed, values.T).close
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert repr(tape) == before
    assert peak < math.prod(values.shape) and is_copy_on_write(borrowed)


def test_a_module_is_told_what_to_pass():
    with pytest.raises(TypeError, match="state_dict"):
        interop.summary(torch.nn.Linear(1, 1))
