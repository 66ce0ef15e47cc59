"""Tensor as others read it."""

import contextlib
import ctypes
import hashlib
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import tensor as xp
from interop.testing import IS_COPIED, IS_SUBBYTE_TYPE_PADDED, READ_ONLY, RawConsumer, Recipe, read_capsule


def tensor_of(*recipe):
    return xp.from_dlpack(Recipe(*recipe).build())


@pytest.mark.parametrize(("asked", "given"), [(None, None), ((0, 8), None), ((1, 0), (1, 4)), ((2, 0), (1, 4))])
def test_the_version_is_negotiated(asked, given):
    descriptor = read_capsule(tensor_of("int8", (2, 3)).__dlpack__(max_version=asked))
    assert (descriptor.version, descriptor.strides) == (given, (3, 1))


def test_the_three_flags():
    def flags(tensor, **keywords):
        return read_capsule(tensor.__dlpack__(max_version=(1, 4), **keywords)).flags

    frozen = tensor_of("float32", (2,), ("read-only",))
    assert (flags(tensor_of()), flags(frozen), flags(frozen, copy=True)) == (0, READ_ONLY, IS_COPIED)
    assert flags(tensor_of("float6_e2m3fn")) == IS_SUBBYTE_TYPE_PADDED


def test_a_legacy_capsule_hides_no_flag():
    frozen = tensor_of("float32", (2,), ("read-only",))
    assert read_capsule(frozen.__dlpack__()).address != frozen.address
    with pytest.raises(xp.CopyRequiredError, match="read-only"):
        frozen.__dlpack__(copy=False)
    assert read_capsule(tensor_of("float32", (2,), ("reversed",)).__dlpack__()).strides == (1,)
    with pytest.raises(BufferError, match="padded"):
        tensor_of("float4_e2m1fn").__dlpack__()


def test_keywords_that_cannot_be_served():
    with pytest.raises(ValueError, match="stream"):
        tensor_of().__dlpack__(stream=1)
    with pytest.raises(BufferError, match="vulkan"):
        tensor_of().__dlpack__(dl_device=(7, 0))


@pytest.mark.parametrize("version", [None, (1, 4)])
def test_an_export_lets_go_once_whether_or_not_it_is_consumed(version):
    source = np.ones(2)
    references = sys.getrefcount(source)
    xp.from_dlpack(source).__dlpack__(max_version=version)
    assert sys.getrefcount(source) == references
    consumer = RawConsumer(xp.from_dlpack(source).__dlpack__(max_version=version))
    assert sys.getrefcount(source) == references + 1
    consumer.release(hold_gil=False)
    assert sys.getrefcount(source) == references


def test_the_exchange_table_exports_imports_and_allocates():
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
        xp.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api"
    )
    assert list((ctypes.c_uint32 * 2).from_address(address)) == [1, 4]
    slots = (ctypes.c_void_p * 7).from_address(address)
    allocate = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(slots[2])
    export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(slots[3])
    to_object = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(slots[4])

    source = tensor_of("bfloat16", (2, 3), ("transposed",))
    managed, allocated, view, fresh = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.py_object(), ctypes.py_object()
    assert export(source, ctypes.byref(managed)) == 0
    assert allocate(managed.value + 32, ctypes.byref(allocated), None, None) == 0
    assert to_object(managed, ctypes.byref(view)) == to_object(allocated, ctypes.byref(fresh)) == 0
    assert (view.value.address, view.value.strides) == (source.address, source.strides)
    assert (fresh.value.dtype, fresh.value.strides, fresh.value.address % 64) == (source.dtype, (3, 1), 0)


def test_array_and_buffer_share_and_keep_the_flag():
    source = np.arange(6.0).reshape(2, 3).T
    tensor = xp.from_dlpack(source)
    assert np.shares_memory(np.asarray(tensor), source)
    assert not np.shares_memory(tensor.__array__(copy=True), source)
    assert memoryview(tensor).tolist() == source.tolist()
    assert memoryview(tensor_of("int8", (2,), ("read-only",))).readonly
    assert np.asarray(tensor_of("bfloat16")).dtype == ml_dtypes.bfloat16
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(tensor_of("bfloat16"))
    with pytest.raises(ValueError, match="cast"):
        tensor.__array__(np.int8, copy=False)


def test_torch_cannot_take_a_tensor_for_bare_bytes():
    values = np.arange(4.0)
    tensor = xp.from_dlpack(values)
    with pytest.raises(RuntimeError, match="buffer"):
        torch.asarray(tensor)
    assert torch.frombuffer(memoryview(tensor), dtype=torch.float64).tolist() == values.tolist()
    assert np.frombuffer(tensor).tolist() == values.tolist()
    assert hashlib.sha256(tensor).digest() == hashlib.sha256(values).digest()


def test_a_refused_buffer_does_not_stop_the_next_reader_at_that_line():
    tensor, served = xp.arange(4.0), []
    for read in (torch.asarray, hashlib.sha256):
        with contextlib.suppress(RuntimeError):
            served.append(read(tensor).digest())
    assert served == [hashlib.sha256(np.arange(4.0)).digest()]


def test_repr():
    assert repr(tensor_of("int32", (2, 2))) == "Tensor([[1, 2],\n        [3, 4]], dtype=int32)"
    huge = xp.from_dlpack(np.broadcast_to(np.float32(1), (50_000, 50_000)))
    assert repr(huge).endswith("]], shape=(50000, 50000), dtype=float32)")
