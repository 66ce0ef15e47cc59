import copy
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interop
import tensor as xp
from interop.testing import RawProducer, assert_same_bits, assert_separate_memory, legal_descriptors
from tensor.pickling import restore


@given(legal_descriptors(), st.sampled_from([2, 4, 5]))
def test_any_tensor_pickles(descriptor, protocol):
    tensor = xp.from_dlpack(RawProducer(descriptor))
    restored = pickle.loads(pickle.dumps(tensor, protocol))
    assert (type(restored), restored.dtype, restored.readonly) == (xp.Tensor, tensor.dtype, False)
    assert_same_bits(interop.to_numpy(restored), descriptor.values())


def test_out_of_band_buffers_are_not_copied():
    tensor = xp.from_dlpack(np.ones((300, 200)).T)
    buffers = []
    stream = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    restored = pickle.loads(stream, buffers=buffers)
    assert len(stream) < 200
    assert (restored.address, restored.strides) == (tensor.address, tensor.strides)


def test_a_stored_sample_of_version_1_opens():
    plain, transposed, packed = pickle.loads(Path(__file__).with_name("format_1.pickle").read_bytes())
    assert (plain.dtype.name, interop.to_numpy(plain).tolist()) == ("bfloat16", [1, -2.5])
    assert (transposed.dtype.name, interop.to_numpy(transposed).tolist()) == ("int16", [[0, 3], [1, 4], [2, 5]])
    assert (packed.dtype.name, interop.to_numpy(packed).tolist()) == ("float4_e2m1fn", [0.5, 1, -1.5])


def test_a_later_or_damaged_pickle_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="version 2"):
        restore(2)
    for shape, strides in (((9,), (1,)), ((2,), (5,)), ((2,), ())):
        with pytest.raises(pickle.UnpicklingError, match="damaged"):
            restore(1, "int8", shape, strides, False, b"ab")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_private(duplicate):
    tensor = xp.from_dlpack(jnp.arange(3.0))
    assert_same_bits(duplicate(tensor), tensor)
    assert_separate_memory(duplicate(tensor), tensor)
