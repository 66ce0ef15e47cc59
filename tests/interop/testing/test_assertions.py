import contextlib

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from interop.testing import (
    RawProducer,
    Recipe,
    address_of,
    assert_same_bits,
    assert_separate_memory,
    assert_shares_memory,
)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (torch.tensor([1 + 2j, 3 + 4j]).conj().imag, np.array([-2, -4], np.float32)),
        (torch.tensor([1 + 2j]).conj(), jnp.array([1 - 2j])),
        (torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)), np.ones(2, ml_dtypes.bfloat16)),
        (np.arange(4, dtype=">f4"), RawProducer()),
        (np.float32(2), torch.tensor(2.0)),
        (np.ones([1] * 64, np.float32), torch.ones([1] * 64)),
        (
            torch.tensor([0x21, 0x7B], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
            np.array([0.5, 1, -1.5, 6], ml_dtypes.float4_e2m1fn),
        ),
    ],
    ids=["neg bit", "conj bit", "parameter", "byte order", "scalar", "rank 64", "float4 pairs"],
)
def test_equal_values_pass_however_they_are_stored(actual, expected):
    assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (torch.tensor([1.0, -0.0]), jnp.array([1.0, 0.0]), r"1 of 2 elements differ; at \(1,\) there is -0.0"),
        (Recipe(bits=(0x7FC00001,)).build("torch"), Recipe(bits=(0x7FC00000,)).build(), "0100c07f"),
        (np.zeros(2, np.int32), torch.zeros(2), "int32, not float32"),
        (np.zeros((1, 2)), np.zeros(2), r"\(1, 2\), not \(2,\)"),
        (np.array(1), np.array(2), r"at \(\) there is 1"),
    ],
    ids=["signed zero", "payload", "dtype", "shape", "0-d"],
)
def test_any_difference_fails(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_bits(actual, expected)


def test_sharing_is_seen_across_frameworks():
    source = Recipe(shape=(2, 3, 4), layouts=("transposed",)).build()
    for view in (torch.from_dlpack(source), jnp.from_dlpack(source)):
        assert address_of(view) == address_of(source)
        assert_shares_memory(view, source)
        assert_shares_memory(source[1, ::-1], view)
        assert_separate_memory(source.copy(), view)
        with pytest.raises(AssertionError, match="24 of 24 elements"):
            assert_shares_memory(source.copy(), view)
        with pytest.raises(AssertionError, match="lie in the other"):
            assert_separate_memory(view, source)


def test_a_write_is_seen_through_a_transposed_jax_array():
    source = Recipe(shape=(2, 3), layouts=("transposed",)).build()
    view = jnp.from_dlpack(source)
    np.asarray(view)
    source[0, 1] = -1
    assert_same_bits(view, source)


def test_sharing_is_judged_by_element():
    source = torch.arange(6)
    assert_separate_memory(source[::2], source.numpy()[1::2])
    assert_shares_memory(source[:0], source)
    with pytest.raises(AssertionError, match="3 of 6 elements"):
        assert_shares_memory(source, source[::2])


@given(basic_indices((4, 6), min_dims=1), basic_indices((4, 6), min_dims=1), st.booleans())
def test_sharing_agrees_with_the_elements_that_two_views_have_in_common(first_index, second_index, transposed):
    block = np.arange(24).reshape(4, 6)
    first, second = block[first_index].T if transposed else block[first_index], block[second_index]
    common = np.isin(first, second)
    for assertion, holds in ((assert_shares_memory, common.all()), (assert_separate_memory, not common.any())):
        with contextlib.nullcontext() if holds else pytest.raises(AssertionError):
            assertion(first, second)


def test_reading_a_torch_tensor_leaves_it_resizable():
    source = torch.ones(2)
    assert_same_bits(source, source)
    assert source.resize_(1000).shape == (1000,)
