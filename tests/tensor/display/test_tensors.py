"""What a Tensor shows of itself."""

import base64
import re
import struct
import zlib

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings

import autodiff
import interop
import tensor as xp
from interop.testing import RawProducer, Recipe, dtype_names, legal_descriptors
from tensor.engine.storage import memory_of
from tests.displays import broadcast, drawings, normal, text_of

pytestmark = pytest.mark.filterwarnings("error")


def cells(tensor):
    return re.findall(r"<td[^>]*>([^<]*)</td>", tensor._repr_html_())


def pixels(tensor):
    """The palette indices of the first heat map."""
    png = base64.b64decode(re.search(r'base64,([^"]*)', "".join(drawings(tensor._repr_html_())))[1])
    width, height = struct.unpack(">II", png[16:24])
    scanlines = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
    return np.frombuffer(scanlines, np.uint8).reshape(height, 1 + width)[:, 1:]


def test_the_facts():
    shown = text_of(xp.from_dlpack(torch.ones(2, 3).T))
    assert "float32 (3, 2) memory from torch writable strides (1, 3) device cpu size 24 B" in shown
    assert "memory from jax read-only" in text_of(xp.from_dlpack(jnp.ones(2)))
    assert "own memory" in text_of(xp.ones(2))


@settings(max_examples=150, deadline=None)
@given(legal_descriptors())
def test_any_legal_descriptor_shows_its_values(descriptor):
    tensor, values = xp.from_dlpack(RawProducer(descriptor)), descriptor.values()
    with np.errstate(all="ignore"):
        assert repr(tensor).startswith("Tensor(" + np.array2string(values, separator=", ", prefix="Tensor("))
    assert tensor.dtype.name in text_of(tensor)


@pytest.mark.parametrize("dtype", dtype_names())
def test_every_dtype_as_numbers_and_as_an_image(dtype):
    values = Recipe(dtype, (2, 3), ("reversed",)).build()
    shown = [complex(cell == "True" if dtype == "bool" else cell) for cell in cells(xp.from_dlpack(values))]
    np.testing.assert_allclose(shown, values.astype(complex).ravel(), rtol=1e-3)
    assert pixels(xp.from_dlpack(Recipe(dtype, (20, 30)).build())).shape == (20, 30)


def test_float4_pairs_show_as_two_values():
    pairs = interop.to_torch(jnp.array([[0.5, 1, -1.5, 6], [2, 3, 4, -6]], jnp.float4_e2m1fn))
    assert cells(xp.from_dlpack(pairs.T)) == ["0.5", "1", "2", "3", "-1.5", "6", "4", "-6"]
    assert repr(xp.from_dlpack(pairs[1, 1])) == "Tensor([4, -6], shape=(), dtype=float4_e2m1fn_x2)"


def test_packed_values_are_read_only_where_they_are_shown():
    producer = RawProducer(dtype=(0, 4, 1), shape=(2**30, 2**30), strides=(0, 0), data=b"\x0d")
    assert repr(xp.from_dlpack(producer)).startswith("Tensor([[-3, -3, -3, ..., -3, -3, -3],")
    assert "values all -3" in text_of(xp.from_dlpack(producer))


def test_colours_follow_the_values():
    values = np.zeros((20, 30))
    values[0, :6] = -4, -2, 2, 4, np.nan, -np.inf
    assert pixels(xp.from_dlpack(values))[0, :7].tolist() == [0, 16, 48, 64, 65, 66, 32]
    assert "-4 4 NaN infinite" in text_of(xp.from_dlpack(values))


def test_close_values_are_told_apart():
    assert cells(xp.asarray([1000.001, 1000.002])) == ["1000.001", "1000.002"]
    assert cells(xp.asarray([2**62 + 1, 0])) == [str(2**62 + 1), "0"]


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_reduced_heat_map_keeps_each_cells_largest_magnitude_and_any_nan(layout):
    values = np.zeros((1600, 480))
    values[101, 333], values[102, 334], values[777, 5], values[-1, -1] = 1, -2, np.nan, 2
    tensor = xp.from_dlpack(layout(values))
    expected = np.full((160, 160), 32)
    expected[10, 111], expected[77, 1], expected[-1, -1] = 0, 65, 64
    np.testing.assert_array_equal(pixels(tensor), expected)
    assert "1 NaN at [777, 5] min -2 at [102, 334] max 2 at [1599, 479]" in text_of(tensor)
    assert "among up to 30 values" in text_of(tensor) and "among up to" not in text_of(xp.ones((160, 160)))


def test_a_thin_diagonal_shows():
    shifted = xp.eye(1000, k=1)
    assert (np.diagonal(pixels(shifted)) == 64).all() and "zeros all but 999" in text_of(shifted)


@pytest.mark.parametrize("rest", [normal(30, 30), np.ones((30, 30)), 1000 + normal(30, 30)])
def test_an_outlier_does_not_blank_the_rest(rest):
    with_outlier = rest.copy()
    with_outlier[0, 0] = 1e9
    shown = pixels(xp.from_dlpack(with_outlier)).ravel()
    assert shown[0] == 67 and "outlier" in text_of(xp.from_dlpack(with_outlier))
    np.testing.assert_array_equal(shown[1:], pixels(xp.from_dlpack(rest)).ravel()[1:])


def test_of_many_matrices_the_one_with_a_nan_is_shown():
    stack = xp.ones((5, 7, 2, 2))
    stack[4, 3, 1, 0] = xp.nan
    assert "6 of 35 matrices" in text_of(stack) and "[4, 3, :, :]" in text_of(stack) and "nan" in cells(stack)


def test_a_long_vector_has_a_histogram_and_a_strip():
    vector = xp.from_dlpack(normal(100_000))
    vector[50_000] = xp.inf
    assert 'alt="histogram"' in vector._repr_html_() and pixels(vector)[0, 80] == 66


def test_an_outlier_does_not_crowd_the_histogram():
    values = normal(300, 300)
    assert "outside" not in text_of(xp.from_dlpack(values))
    values[7, 11], values[8, 1] = 1e30, np.nan
    assert "outside this range: 1." in text_of(xp.from_dlpack(values))


def test_a_broadcast_costs_its_stored_elements_and_counts_them_all():
    huge = xp.broadcast_to(xp.asarray([0, 1, xp.nan]), (2**28, 2**28, 3))
    assert f"{2**56:,} NaN" in text_of(huge) and "mean 0.5 std 0.5" in text_of(huge)


@pytest.mark.parametrize("shape", [(2000,), (40, 50), (3, 7, 100), (7, 7, 7, 7)])
def test_text_is_abridged_as_numpy_does_it(shape):
    values = normal(*shape)
    with np.printoptions(precision=2):
        expected = np.array2string(values, separator=", ", prefix="Tensor(")
        assert repr(xp.from_dlpack(values)) == f"Tensor({expected}, shape={shape}, dtype=float32)"


def test_text_without_edge_items_ends_in_the_last_value():
    with np.printoptions(edgeitems=0):
        assert repr(xp.arange(5000)).startswith("Tensor([..., 4999]")


def test_text_of_a_high_rank_says_which_part_it_shows():
    assert "] at [0, 0, ...], shape=(2," in repr(broadcast(*(2,) * 12))


def test_memory_on_a_device_is_not_read():
    tensor = xp.from_dlpack(RawProducer(device=(4, 1), data=64))
    assert "The values are on opencl:1, and were not read" in text_of(tensor)


def test_a_traced_tensor():
    seen = []
    autodiff.jit(lambda x: seen.extend([repr(x * 2), text_of(x * 2)]) or x)(xp.ones(3))
    assert seen[0] == "Tensor(shape=(3,), dtype=float64, traced)"
    assert "no memory or values" in seen[1]


def test_a_watched_tensor_is_neither_recorded_nor_lent():
    x = xp.ones((20, 20))
    with autodiff.GradientTape() as tape:
        tape.watch(x)
        y = x * x
        keepers, before = memory_of(x).before_write, repr(tape)
        assert "watched" in text_of(x)
        assert repr(y).startswith("Tensor([[1., 1.,")
    assert keepers is not None
    assert (memory_of(x).before_write, memory_of(x).export_count) == (keepers, 0)
    assert repr(tape).splitlines()[1:] == before.splitlines()[1:]
    assert "watched" not in text_of(x)


def test_an_image_with_its_channels_last_is_shown_by_channel():
    images = np.zeros((5, 20, 30, 3))
    images[4, 7, 8, 2] = np.nan
    shown = text_of(xp.from_dlpack(images))
    assert "[4, :, :, 2]" in shown and "6 of 15 matrices" in shown and shown.count("NaN") >= 2


def test_the_extremes_of_large_integers_are_in_their_places():
    assert f"{2**62 + 2} at [1]" in text_of(xp.from_dlpack(2**62 + np.array([1, 2, 0])))
