"""Values never change unasked."""

import math
import pickle

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings

import interop
import tensor as xp
from interop.testing import address_of, arrays, dtypes, values_of


def test_integers_narrow_for_jax_only_when_they_fit():
    small = torch.tensor([3, 7])
    assert (interop.to_jax(small).dtype, interop.to_jax(small).tolist()) == (np.int32, [3, 7])
    assert interop.to_jax(np.array([2**32 - 1], np.uint64)).tolist() == [2**32 - 1]
    with jax.enable_x64(True):
        assert (interop.to_jax(small).dtype, address_of(interop.to_jax(small))) == (np.int64, small.data_ptr())
    for large in (torch.tensor([2**40 + 5]), np.array([-(2**31) - 1]), np.r_[np.zeros(200_000, int), 2**31]):
        with pytest.raises(BufferError, match="x64"):
            interop.to_jax(large)
        assert interop.explain(large)[0].status == "refused"
    with pytest.raises(BufferError, match="x64"):
        interop.to_jax(small, dtype="int64")


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_wide_floats_need_x64_or_a_cast(dtype):
    with pytest.raises(BufferError, match=r"x64.*dtype="):
        interop.to_jax(np.array([0.1, 1e300], dtype))
    with pytest.raises(BufferError, match=r"1e\+300 would become inf"):
        interop.to_jax(np.array([0.1, 1e300], dtype), dtype="float32")
    assert interop.to_jax(np.array([0.1], dtype), dtype="float32").tolist() == [np.float32(0.1)]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([65520.0], "float16"),
        ([70000], "float16"),
        ([500.0], "float8_e4m3fn"),
        ([math.inf], "float8_e4m3fn"),
        ([100.0], "float4_e2m1fn"),
        ([math.nan], "float4_e2m1fn"),
        ([-1.0], "float8_e8m0fnu"),
        ([math.nan, 1e300, math.inf], "float32"),
        ([math.nan], "int32"),
        ([2.0**63], "int64"),
        ([-1], "uint8"),
        ([8], "int4"),
        ([1 + 1e-30j], "float64"),
        ([1e300j], "complex64"),
    ],
)
def test_a_cast_that_would_lose_a_value_is_refused(values, dtype):
    with pytest.raises(BufferError, match=f"cannot cast .* to {dtype}"):
        interop.to_numpy(np.array(values), dtype=dtype)


def test_a_cast_may_round():
    assert interop.to_numpy(np.array([65519.0, -math.inf]), dtype="float16").tolist() == [65504, -math.inf]
    assert interop.to_numpy(np.array([-(2.0**63), 1.5]), dtype="int64").tolist() == [-(2**63), 1]
    assert interop.to_numpy(np.array([2 + 0j]), dtype="int8").tolist() == [2]


@settings(max_examples=600)
@given(arrays("numpy", elements="bits"), dtypes("numpy"))
def test_any_cast_rounds_or_raises_as_explain_says(array, dtype):
    (row,) = interop.explain(array, to="numpy", dtype=dtype)
    if row.status == "refused":
        with pytest.raises(BufferError, match="cannot cast"):
            interop.to_numpy(array, dtype=dtype)
        return
    result = interop.to_numpy(array, dtype=dtype)
    assert result.dtype.name == dtype
    with np.errstate(all="ignore"):
        before, after = array.astype(np.complex128), result.astype(np.complex128)
        if dtype == "bool":
            np.testing.assert_array_equal(after, before != 0)
            return
        finite = np.isfinite(before)
        np.testing.assert_array_equal(np.isfinite(after), finite)
        assert (abs(after / 2 - before / 2)[finite] <= 0.5 + abs(before / 4)[finite]).all()


@pytest.mark.parametrize("dtype", ["bfloat16", torch.bfloat16, jnp.bfloat16, ml_dtypes.bfloat16, np.dtype("bfloat16")])
def test_dtype_takes_any_frameworks_spelling(dtype):
    assert interop.to_torch(np.ones(1), dtype=dtype).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: torch.tensor([1 + 2j, 3 + 4j]).conj().imag, [-2, -4]),
        (lambda: torch.tensor([1 + 2j]).conj(), [1 - 2j]),
        (lambda: torch.tensor([[1 + 2j, 3j]], requires_grad=True).mH, [[1 - 2j], [-3j]]),
        (lambda: torch._efficientzerotensor(2), [0, 0]),
        (lambda: np.arange(3, dtype=">f4"), [0, 1, 2]),
        (lambda: np.array([1 + 2j], ">c8"), [1 + 2j]),
        (lambda: memoryview(np.arange(3, dtype=">i2")), [0, 1, 2]),
        (lambda: np.array([(1, 2.5), (3, 4.5)], "i1,f4")["f1"], [2.5, 4.5]),
        (lambda: np.ma.array([1.0, 2.0], "f", mask=False), [1, 2]),
    ],
)
@pytest.mark.parametrize("copy", [None, True])
def test_bytes_that_are_not_the_values_are_resolved(make, expected, convert, copy, either_branch):
    convert(torch.ones(1, dtype=torch.complex64))  # a plain relative, which must not vouch for the lazy one
    result = convert(make(), copy=copy)
    assert (result.clone() if isinstance(result, torch.Tensor) else values_of(result)).tolist() == expected


class Metres(np.ndarray):
    def __array_ufunc__(self, *arguments, **keywords):
        return NotImplemented


@pytest.mark.parametrize(
    ("array", "cause"), [(np.ma.array([1.0], mask=True), "mask"), (np.ones(1).view(Metres), "Metres")], ids=["0", "1"]
)
def test_a_subclass_that_adds_meaning_is_refused(array, cause):
    for convert in (interop.to_torch, interop.to_jax, xp.from_dlpack):
        with pytest.raises(BufferError, match=cause):
            convert(array)
    assert interop.to_numpy(array) is array


def test_a_dtype_that_the_target_lacks_names_a_way_out():
    with pytest.raises(BufferError, match=r"torch has no float8_e3m4.*dtype='bfloat16'"):
        interop.to_torch(np.ones(2, ml_dtypes.float8_e3m4))
    with pytest.raises(BufferError, match=r"JAX has no complex32.*dtype='complex64'"):
        interop.to_jax(np.ones(2, ml_dtypes.complex32))


def test_an_unpickled_array_is_copied_like_any_other():
    array = pickle.loads(pickle.dumps(np.arange(2) + 1j))
    assert interop.to_torch(array[::-1]).tolist() == [1 + 1j, 1j]


def test_jax_takes_a_tensor_and_sub_byte_constants():
    assert jnp.asarray(xp.from_dlpack(np.ones(2, "f"))).tolist() == [1, 1]
    assert jax.jit(lambda: interop.to_jax(np.array([-3], ml_dtypes.int4)))().tolist() == [-3]
