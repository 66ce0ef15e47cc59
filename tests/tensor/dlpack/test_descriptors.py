"""What comes in over DLPack is validated, and released exactly once."""

import numpy as np
import pytest
from hypothesis import given, settings

import interop
import tensor as xp
from interop.testing import IS_COPIED, RawProducer, assert_same_bits, illegal_descriptors, legal_descriptors


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"has_deleter": False}, [0, 1, 2, 3]),
        ({"shape": (2,), "strides": None, "byte_offset": 8}, [2, 3]),
        ({"shape": None, "strides": None, "ndim": 0}, 0),
        ({"shape": (0,), "data": 0}, []),
        ({"version": (1, 99)}, [0, 1, 2, 3]),
        ({"version": None}, [0, 1, 2, 3]),
        ({"shape": (1, 4), "strides": (-(2**63), 1)}, [[0, 1, 2, 3]]),
    ],
)
def test_a_legal_descriptor_is_released_with_its_last_view(fields, expected):
    producer = RawProducer(**fields)
    tensor = xp.from_dlpack(producer)
    view = np.from_dlpack(tensor)
    del tensor
    assert (view.tolist(), producer.deleter_calls) == (expected, 0)
    del view
    assert producer.deleter_calls == fields.get("has_deleter", 1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dtype": (6, 1, 1)}, "bits 1,"),
        ({"dtype": (2, 24, 1)}, "bits 24"),
        ({"dtype": (4, 32, 1)}, "bits 32"),
        ({"dtype": (10, 16, 1)}, "bits 16"),
        ({"dtype": (99, 32, 1)}, "code 99"),
        ({"dtype": (3, 64, 1)}, "opaque handle"),
        ({"dtype": (2, 32, 4)}, "vector lanes"),
        ({"dtype": (2, 32, 0)}, "lanes 0"),
        ({"ndim": -1}, "-1"),
        ({"ndim": 2**31 - 1}, str(2**31 - 1)),
        ({"shape": None, "ndim": 1}, "null"),
        ({"shape": (-4,)}, "-4"),
        ({"data": 0}, "null"),
        ({"shape": (2**40, 2**40), "strides": (0, 0)}, str(2**40)),
        ({"strides": (2**62,)}, str(2**62)),
        ({"strides": (-(2**50),)}, str(2**50)),
        ({"byte_offset": 2**64 - 4}, str(2**64 - 4)),
        ({"version": (2, 0)}, "version 2"),
        ({"device": (99, 0)}, "99"),
    ],
)
@pytest.mark.parametrize("consume", [xp.from_dlpack, xp.dlpack.describe, interop.to_torch])
def test_an_illegal_descriptor_is_refused_and_released(fields, message, consume):
    producer = RawProducer(**fields)
    with pytest.raises(xp.DLPackError, match=message):
        consume(producer)
    assert producer.deleter_calls == 1


@settings(max_examples=300)
@given(legal_descriptors())
def test_any_legal_descriptor_gives_its_values(descriptor):
    producer = RawProducer(descriptor)
    assert_same_bits(interop.to_numpy(xp.from_dlpack(producer)), descriptor.values())
    assert producer.deleter_calls == descriptor.has_deleter


@given(illegal_descriptors())
def test_any_illegal_descriptor_is_refused(descriptor):
    producer = RawProducer(descriptor)
    with pytest.raises(xp.DLPackError):
        xp.from_dlpack(producer)
    assert producer.deleter_calls == 1


def test_a_producer_from_before_versions_is_asked_again_without_them():
    producer = RawProducer(keywords=["stream"])
    assert xp.from_dlpack(producer).readonly
    assert producer.requests[0]["max_version"] == (1, 4)


def test_a_producers_copy_is_not_copied_again_or_called_shared():
    producer = RawProducer(flags=IS_COPIED)
    assert xp.from_dlpack(producer, copy=True).address == producer.address
    with pytest.raises(xp.CopyRequiredError):
        xp.from_dlpack(producer, copy=False)


def test_memory_that_the_host_cannot_address_passes_through():
    tensor = xp.from_dlpack(RawProducer(device=(4, 1), data=0x1000, byte_offset=16))
    described = xp.dlpack.describe(tensor.__dlpack__(max_version=(1, 4)))
    assert (str(described.device), described.data, described.byte_offset) == ("opencl:1", 0x1000, 16)
    assert repr(tensor) == "Tensor(shape=(4,), dtype=float32, device='opencl:1')"
    for convert in (interop.to_numpy, interop.to_torch, interop.to_jax):
        with pytest.raises(BufferError, match="opencl"):
            convert(tensor)


def test_describe_leaves_a_capsule_unused():
    capsule = np.ones((2, 3), np.int16).T.__dlpack__()
    described = xp.dlpack.describe(capsule)
    assert (described.shape, described.strides) == ((3, 2), (1, 3))
    assert repr(described.dtype) == "int16(code=0, bits=16, lanes=1)"
    assert interop.explain(capsule).rows
    assert xp.from_dlpack(capsule).shape == (3, 2)
