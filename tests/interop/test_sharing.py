"""What is shared and what is copied, on every route."""

import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
import tensor as xp
from interop.testing import (
    FRAMEWORKS,
    RawProducer,
    Recipe,
    address_of,
    assert_same_bits,
    assert_separate_memory,
    assert_shares_memory,
    dtype_names,
    recipes,
    values_of,
)

SOURCES = ("numpy", "torch", "jax")
FROM_DLPACK = {"numpy": np.from_dlpack, "torch": torch.from_dlpack, "jax": jax.dlpack.from_dlpack}
TYPES = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array, "tensor": xp.Tensor}


def can_share(array, recipe, source, target):
    """The promise of the docs, worked out from the array alone."""
    values = values_of(array)
    if source == target:
        return True
    if recipe.dtype[-1] in "124" and "int" in recipe.dtype and values.itemsize == 1:  # sub-byte integers
        return "jax" not in (source, target)
    if recipe.dtype == "float4_e2m1fn":
        return target == "tensor" or (source, target) == ("tensor", "numpy")
    if values.size == 0 or target in ("numpy", "tensor"):
        return True
    strides = recipe.descriptor().strides
    steps = [(stride, extent) for stride, extent in zip(strides, recipe.shape, strict=True) if extent > 1][::-1]
    if target == "torch":
        is_read_only = "read-only" in recipe.layouts
        is_forward = all(stride >= 0 for stride, _ in steps)
        repeats = any(stride == 0 for stride, _ in steps)
        can_protect = not repeats and recipe.dtype != "bcomplex32" and torch.__version__ >= "2.13"
        return is_forward and (can_protect or not is_read_only) and address_of(array) % values.itemsize == 0
    compact = itertools.accumulate([1, *(extent for _, extent in steps)], int.__mul__)
    return address_of(array) % 64 == 0 and all(step[0] == size for step, size in zip(steps, compact, strict=False))


@pytest.mark.parametrize("source", FRAMEWORKS)
@settings(max_examples=60)
@given(data=st.data(), copy=st.sampled_from([None, True, False]))
def test_every_dtype_layout_route_and_copy(source, target, data, copy):
    with jax.enable_x64(True):
        shared_dtypes = [name for name in dtype_names(source) if name in dtype_names(target)]
        recipe = data.draw(recipes(source, dtype=shared_dtypes, elements="bits"))
        array = recipe.build(source)
        shares = can_share(array, recipe, source, target) and not copy
        (row,) = interop.explain(array, to=target, copy=copy)
        convert = getattr(interop, f"to_{target}")
        if copy is False and not shares:
            assert row.status == "refused"
            with pytest.raises(xp.CopyRequiredError):
                convert(array, copy=False)
            return
        result = convert(array, copy=copy)
    assert isinstance(result, TYPES[target])
    assert_same_bits(result, array)
    assert row.status == ("shared" if shares else "copied")
    assert (result is array) == (shares and source == target)
    if "jax" not in (source, target) or values_of(array).itemsize > 1 or recipe.dtype in ("int8", "bool"):
        (assert_shares_memory if shares else assert_separate_memory)(result, array)
        assert interop.shares_memory(result, array) == (shares and 0 not in recipe.shape)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_aligned_arrays_keep_their_address(source, dtype, convert, either_branch):
    array = Recipe(dtype, (2, 3)).build(source)
    for result in (convert(array), convert(xp.from_dlpack(array)), interop.to_torch(convert(array), copy=None)):
        assert_same_bits(result, array)
    assert address_of(convert(array)) == address_of(convert(xp.from_dlpack(array))) == address_of(array)


@pytest.mark.parametrize(("source", "consumer"), list(itertools.product(SOURCES, SOURCES)))
def test_each_framework_takes_a_tensor_with_its_own_from_dlpack(source, consumer):
    array = Recipe("float32", (2, 3)).build(source)
    result = FROM_DLPACK[consumer](xp.from_dlpack(array))
    assert address_of(result) == address_of(array)
    assert_same_bits(result, array)


def test_layouts_that_a_target_lacks_are_copied():
    columns = torch.arange(6.0).reshape(2, 3)[:, :2]
    assert interop.to_jax(columns).tolist() == [[0, 1], [3, 4]]
    with pytest.raises(xp.CopyRequiredError, match="compact"):
        interop.to_jax(columns, copy=False)
    assert interop.to_jax(torch.ones(1).expand(3)).tolist() == [1, 1, 1]
    assert interop.to_torch(np.arange(4.0)[::-1]).tolist() == [3, 2, 1, 0]
    assert interop.to_torch(np.ones((1, 3))[::-1], copy=False).tolist() == [[1, 1, 1]]


def test_a_parameter_converts_without_detach():
    parameter = torch.nn.Parameter(torch.ones(3))
    assert address_of(interop.to_jax(parameter)) == parameter.data_ptr()
    assert interop.to_numpy(parameter * 2).tolist() == [2, 2, 2]


@pytest.mark.parametrize(("layouts", "copy"), [(("offset",), None), ((), True)])
def test_a_copy_into_jax_is_finished_when_the_call_returns(layouts, copy):
    for _ in range(5):
        source = Recipe("float32", ((1 << 20) + 3,), layouts).build()
        result = interop.to_jax(source, copy=copy)
        expected = source.copy()
        source[:] = 0
        np.testing.assert_array_equal(result, expected)


def test_float4_goes_to_torch_as_pairs_and_back(either_branch):
    original = jnp.array([0.5, 1, -1.5, 6], jnp.float4_e2m1fn)
    pairs = interop.to_torch(original, copy=False)
    assert (pairs.dtype, pairs.shape) == (torch.float4_e2m1fn_x2, (2,))
    for back in (interop.to_jax(pairs), interop.to_numpy(pairs), interop.to_numpy(xp.from_dlpack(pairs))):
        assert back.dtype == ml_dtypes.float4_e2m1fn
        assert back.tolist() == [0.5, 1, -1.5, 6]


@pytest.mark.skipif(not hasattr(torch, "bcomplex32"), reason="torch 2.13 has no bcomplex32")
def test_bcomplex32_is_shared_with_torch():
    array = Recipe("bcomplex32", (2, 3), ("transposed",)).build()
    tensor = interop.to_torch(array, copy=False)
    assert tensor.dtype == torch.bcomplex32
    assert_same_bits(interop.to_numpy(tensor, copy=False), array)


def test_float4_pairs_in_any_layout():
    values = np.array([[0.5, 1, -1.5, 6], [2, 3, 4, -6]], ml_dtypes.float4_e2m1fn)
    pairs = interop.to_torch(values)
    assert interop.to_numpy(pairs.T).tolist() == [[0.5, 1, 2, 3], [-1.5, 6, 4, -6]]
    assert interop.to_numpy(pairs[1, 1]).tolist() == [4, -6]
    assert interop.to_torch(pairs[:, 1:], dtype="float32").tolist() == [[-1.5, 6], [4, -6]]
    with pytest.raises(BufferError, match="even"):
        interop.to_torch(values[:, :3])


class WithArray:
    def __init__(self, make):
        self.make = make

    def __array__(self, dtype=None, copy=None):
        return self.make()


def test_buffers_producers_and_array_likes_are_shared(convert):
    held = Recipe("float32", (4,)).build()
    for source in (
        memoryview(held),
        WithArray(lambda: held),
        WithArray(lambda: held[:]),
        held.__dlpack__(max_version=(1, 0)),
    ):
        assert address_of(convert(source, copy=False)) == address_of(held)
    producer = RawProducer()
    assert address_of(convert(producer)) == producer.address


@pytest.mark.parametrize("source", [np.float32(2), WithArray(lambda: np.full((1, 1), 2, "f").T)], ids=type)
def test_a_source_that_can_only_copy_says_so(source, target, convert):
    assert values_of(convert(source)).item() == 2
    assert not interop.explain(source, to=target).zero_copy
    with pytest.raises(xp.CopyRequiredError):
        convert(source, copy=False)


class Declining(WithArray):
    device = (1, 0)

    def __dlpack__(self, **keywords):
        raise BufferError("bits cannot be exported")

    def __dlpack_device__(self):
        return self.device


def test_a_producer_that_declines_is_copied_if_it_is_on_the_host(convert):
    source = Declining(lambda: np.array([True, False]))
    assert values_of(convert(source)).tolist() == [True, False]
    with pytest.raises(xp.CopyRequiredError):
        convert(source, copy=False)
    source.device = (2, 0)
    with pytest.raises(BufferError, match="bits cannot"):
        convert(source)


def test_shares_memory_is_exact():
    base = torch.arange(8.0)
    assert interop.shares_memory(base[::2], interop.to_numpy(base)[2:3])
    assert not interop.shares_memory(base[::2], interop.to_numpy(base)[1::2])
    assert not interop.shares_memory(base[:4], xp.from_dlpack(base[4:]))
    on_gpu = RawProducer(device=(2, 0), data=base.data_ptr())
    assert interop.shares_memory(on_gpu, on_gpu)
    assert not interop.shares_memory(on_gpu, base)


def test_to_like_takes_framework_and_dtype_leaf_by_leaf():
    reference = {"b": jnp.zeros(1, jnp.bfloat16), "a": torch.zeros(5, dtype=torch.int16), "name": None}
    result = interop.to_like({"a": np.array([1, 2]), "b": torch.tensor([0.5]), "name": "kept"}, reference)
    assert list(result) == ["a", "b", "name"]
    assert (result["a"].dtype, result["a"].tolist()) == (torch.int16, [1, 2])
    assert (result["b"].dtype, result["b"].tolist(), result["name"]) == (jnp.bfloat16, [0.5], "kept")
    with pytest.raises(ValueError, match=r"\['b'\]"):
        interop.to_like({"a": np.ones(1), "name": ""}, reference)
    source = torch.ones(2)
    assert interop.shares_memory(interop.to_like(source, np.ones(1, "f")), source)
