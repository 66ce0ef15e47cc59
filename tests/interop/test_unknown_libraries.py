"""`interop.to` with libraries that it knows nothing of, among them some that get DLPack wrong."""

import ctypes
import sys
from types import ModuleType, SimpleNamespace

import array_api_compat.torch
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop
import tensor
from interop.testing import LAYOUTS, RawConsumer, RawProducer, Recipe, assert_same_bits
from tensor import CopyRequiredError


def library(from_dlpack):
    return SimpleNamespace(from_dlpack=from_dlpack)


def only_when_large(fault):
    """A library whose fault no small probe can find."""
    return library(lambda x: fault(array) if (array := np.from_dlpack(x)).size > 100 else array)


def test_the_names_and_modules_of_the_frameworks_are_those_frameworks():
    source = np.arange(4, dtype=np.int32)[::-1]
    for libraries, kind in [
        (["numpy", np], np.ndarray),
        (["torch", torch, array_api_compat.torch], torch.Tensor),
        (["jax", "jax.numpy", jnp], jnp.ndarray),
        (["tensor", tensor], tensor.Tensor),
    ]:
        for each in libraries:
            assert isinstance(interop.to(source, each), kind)
            assert interop.explain(source, each).target == libraries[0]


def test_what_is_no_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    for wrong, error, message in [
        ("pytorch", ValueError, "unknown framework 'pytorch'"),
        ("cupy", ModuleNotFoundError, "cupy"),
        ("json", TypeError, "json has no from_dlpack"),
        (None, TypeError, "NoneType has no from_dlpack"),
        (np.ones(1), TypeError, "to_like"),
    ]:
        with pytest.raises(error, match=message):
            interop.to(np.ones(1), wrong)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_consumer_that_ignores_strides_offsets_and_flags_gets_the_right_values(layout):
    def from_dlpack(x):
        taken = RawConsumer(x.__dlpack__())
        found = taken.descriptor
        memory = (ctypes.c_float * int(np.prod(found.shape or ()))).from_address(found.data or 64)
        return np.frombuffer(memory, np.float32).reshape(found.shape or ())

    recipe = Recipe.smallest("float32", layout)
    plain = recipe.descriptor()
    source = RawProducer(plain, start=0, byte_offset=plain.start)
    result = interop.to(source, library(from_dlpack))
    assert_same_bits(result, recipe.build())
    assert (result.ctypes.data == source.address) == (layout in ("contiguous", "0-d", "offset"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a page can be written")
def test_a_read_only_mapping_that_jax_has_borrowed_is_copied(tmp_path):
    np.arange(64, dtype=np.float32).tofile(tmp_path / "values")
    mapped = np.asarray(np.memmap(tmp_path / "values", np.float32, "r"))
    borrowed, own, unknown = jax.device_put(mapped), jnp.ones(4), library(np.from_dlpack)
    assert np.shares_memory(np.asarray(borrowed), mapped)
    result = interop.to(borrowed, unknown)
    assert not np.shares_memory(result, mapped) and result.tolist() == mapped.tolist()
    assert interop.shares_memory(interop.to(own, unknown), own)


def test_a_consumer_of_bare_capsules_works():
    def from_dlpack(capsule):
        if type(capsule).__name__ != "PyCapsule":
            raise TypeError("a capsule is needed")
        return torch.from_dlpack(capsule)

    source = np.arange(3)
    assert interop.shares_memory(interop.to(source, library(from_dlpack)), source)


def test_a_dtype_that_is_narrowed_is_refused_until_the_library_has_it():
    wrapper = library(lambda x: jnp.asarray(np.from_dlpack(x)))
    with pytest.raises(BufferError, match=r"has no float64 .*into float32\); pass dtype='float32'"):
        interop.to(np.array([0.1]), wrapper)
    with jax.enable_x64(True):
        assert interop.to(np.array([0.1]), wrapper).tolist() == [0.1]
    with pytest.raises(BufferError, match="turned float64 into float32"):
        interop.to(np.array([0.1]), wrapper)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda array: array.astype(np.float32), "turned float64 into float32"),
        (lambda array: array.view(np.int64), "turned float64 into int64"),
        (lambda array: array.ravel(), r"turned the shape \(20, 20\) into \(400,\)"),
        (lambda array: array + 1, "changed the values"),
        (lambda array: array.tolist(), "returned a list"),
        (lambda array: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_each_result_is_checked(fault, message):
    with pytest.raises(BufferError, match=message):
        interop.to(np.arange(400.0).reshape(20, 20), only_when_large(fault))


def test_a_consumer_that_frees_what_it_uses_is_refused():
    def from_dlpack(x):
        array = np.from_dlpack(x)
        return np.ctypeslib.as_array((ctypes.c_float * array.size).from_address(array.ctypes.data))

    with pytest.raises(BufferError, match="released the memory that its array still uses"):
        interop.to(np.ones(4, np.float32), library(from_dlpack))


def test_the_copy_keyword_holds_whatever_the_probe_found():
    source, copies_large = np.ones(400), only_when_large(np.copy)
    assert_same_bits(interop.to(source, copies_large), source)
    with pytest.raises(CopyRequiredError, match="the library copies"):
        interop.to(source, copies_large, copy=False)
    copies_small = library(lambda x: array.copy() if (array := np.from_dlpack(x)).size < 100 else array)
    assert not interop.shares_memory(interop.to(source, copies_small, copy=True), source)
    asks_for_a_copy = library(lambda x: np.from_dlpack(x, copy=True))
    assert interop.explain(source, asks_for_a_copy)[0].status == "copied"
    assert_same_bits(interop.to(source, asks_for_a_copy), source)


def test_a_library_that_copies_makes_the_only_copy():
    addresses = []

    def from_dlpack(x):
        addresses.append(np.from_dlpack(x).ctypes.data)
        return np.from_dlpack(x).copy()

    source = np.frombuffer(bytes(80))
    for copy in (None, True):
        interop.to(source, library(from_dlpack), copy=copy)
        assert addresses[-1] == source.ctypes.data


def test_a_device_that_the_library_lacks_is_refused_with_its_cure():
    on_gpu = RawProducer(device=(2, 0))
    with pytest.raises(BufferError, match=r"takes no array on cuda:0 .*; pass device='cpu'"):
        interop.to(on_gpu, library(np.from_dlpack))
    assert on_gpu.deleter_calls == len(on_gpu.exports)


def test_cupy_gets_device_memory_in_order_with_its_stream(monkeypatch):
    """The stand-in makes the calls that CuPy 14's `from_dlpack` makes."""

    def from_dlpack(x):
        if x.__dlpack_device__()[0] != 2:
            raise TypeError("CPU arrays cannot be directly imported")
        return tensor.from_dlpack(x.__dlpack__(stream=77, max_version=(1, 0), copy=None))

    cupy = ModuleType("cupy")
    cupy.from_dlpack = from_dlpack
    source = RawProducer(Recipe(shape=(2, 2), layouts=("transposed",)).descriptor(), device=(2, 0))
    found = tensor.dlpack.describe(interop.to(source, cupy, copy=False))
    assert (found.data, found.strides, str(found.device)) == (source.address, (1, 2), "cuda:0")
    assert 77 in [request.get("stream") for request in source.requests]
    with pytest.raises(BufferError, match="cupy has no arrays on the cpu"):
        interop.to(source, cupy, device="cpu")
