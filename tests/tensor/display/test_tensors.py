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
    png = base64.b64decode(re.search(r'base64,([^"]*)', drawings(tensor._repr_html_())[0])[1])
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


def test_colours_follow_the_values():
    values = np.zeros((20, 30))
    values[0, :6] = -4, -2, 2, 4, np.nan, -np.inf
    assert pixels(xp.from_dlpack(values))[0, :7].tolist() == [0, 16, 48, 64, 65, 66, 32]
    assert "-4 4 NaN infinite" in text_of(xp.from_dlpack(values))


def test_close_values_are_told_apart():
    assert cells(xp.asarray([1000.001, 1000.002])) == ["1000.001", "1000.002"]
    assert cells(xp.asarray([2**62 + 1, 0])) == [str(2**62 + 1), "0"]


def test_a_sample_says_so_and_reaches_both_ends():
    values = np.zeros((1000, 50))
    values[0, 0], values[-1, -1] = -1, 1
    assert "Sampled evenly: 160 of 1,000 rows." in text_of(xp.from_dlpack(values))
    assert pixels(xp.from_dlpack(values))[[0, -1], [0, -1]].tolist() == [0, 64]
    assert "The first 6 of 35 matrices" in text_of(xp.ones((5, 7, 2, 2)))
    assert "only what is shown" not in text_of(xp.ones((160, 160)))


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
