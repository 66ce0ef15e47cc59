"""A million single-precision terms, added one after another, would be 1% off."""

import numpy as np
import pytest

import tensor as xp
from tests.tensor.fastpaths.switch import both_ways  # noqa: F401

pytestmark = pytest.mark.usefixtures("both_ways")

COUNT = 1_000_003
SUMS = {  # of the columns of two tall matrices
    "vecdot, strided": lambda a, b: xp.vecdot(a, b, axis=0),
    "vecdot, reversed": lambda a, b: xp.vecdot(a[::-1, 0], b[:, 0]),
    "vectors": lambda a, b: a[::-1, 0] @ b[:, 0],
    "a broadcast vector": lambda a, b: a[:, 0] @ xp.broadcast_to(b[0, 0], (COUNT,)),
    "vector by matrix": lambda a, b: b[:, 0] @ a,
    "matrix by vector": lambda a, b: a.T @ b[:, 0],
    "row by column": lambda a, b: a.T[:1] @ b[:, :1],
    "matrices": lambda a, b: a.T[:, ::-1] @ b,
    "einsum": lambda a, b: xp.einsum("ij,ij->j", a, b),
    "tensordot": lambda a, b: xp.tensordot(a, b) / 2,
    "cumulative_sum": lambda a, b: xp.cumulative_sum(a, axis=0)[-1],
}


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", SUMS)
def test_long_sums_are_accurate(name, dtype):
    total = SUMS[name](xp.full((COUNT, 2), 0.1, dtype=dtype), xp.ones((COUNT, 2), dtype=dtype))
    assert total.dtype.name == dtype
    np.testing.assert_allclose(total, COUNT / 10, rtol=1e-4)


@pytest.mark.parametrize("length", [4097, 8192, 10_000])
@pytest.mark.parametrize(
    ("left", "right"), [((), ()), ((3,), ()), ((), (3,)), ((2, 1, 3), (1,)), ((0,), (2,)), ((2,), (3,))]
)
def test_long_products_keep_their_shapes_and_values(left, right, length):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (*shape, 2)) @ [1, 1j] for shape in ((*left, length), (length, *right)))
    a, b = a.astype("complex64"), b.astype("complex64")
    np.testing.assert_array_equal(xp.matmul(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(xp.vecdot(a[..., None, :], b.T), np.vecdot(a[..., None, :], b.T), strict=True)


@pytest.mark.parametrize("product", [xp.matmul, xp.vecdot])
@pytest.mark.parametrize("shape", [(), (1,), (5001,)])
def test_long_operands_must_still_match(product, shape):
    with pytest.raises(ValueError, match="dimension"):
        product(xp.ones(5000, dtype="float32"), xp.ones(shape, dtype="float32"))
