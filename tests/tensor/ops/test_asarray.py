import jax.numpy as jnp
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (True, "bool"),
        (3, "int64"),
        ([1, 2.5], "float64"),
        ([[1j], [2]], "complex128"),
        ([], "float64"),
        ([[]], "float64"),
    ],
)
def test_python_values_take_the_default_dtypes_in_aligned_memory(values, dtype):
    x = xp.asarray(values)
    assert (x.tolist(), x.dtype.name) == (values, dtype)
    assert x.address % 64 == 0


@pytest.mark.parametrize("make", [np.ones, torch.ones, jnp.ones, xp.ones])
def test_arrays_are_shared_unless_a_copy_is_asked_for(make):
    source = make(3)
    assert interop.shares_memory(xp.asarray(source), source)
    assert interop.shares_memory(xp.asarray(source, copy=False), source)
    assert not interop.shares_memory(xp.asarray(source, copy=True), source)


def test_a_tensor_comes_back_as_it_is():
    x = xp.ones(2)
    assert xp.asarray(x) is x
    assert xp.asarray(x, dtype=xp.float64, device="cpu", copy=False) is x


def test_lazy_flags_are_resolved_also_inside_lists():
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert xp.asarray(negated).tolist() == [-2, -4]
    assert xp.asarray([negated, [0, 1]]).tolist() == [[-2, -4], [0, 1]]
    assert xp.asarray([[0, 1], negated]).tolist() == [[0, 1], [-2, -4]]


@pytest.mark.parametrize(
    ("values", "dtype"), [([1e300], "float32"), ([300], "uint8"), (-1, "uint64"), ([1j], "float64"), (np.nan, "int32")]
)
def test_a_cast_that_would_change_a_value_is_refused(values, dtype):
    watched = xp.asarray(values)
    with autodiff.GradientTape() as tape:
        if watched.dtype.kind.endswith("floating"):
            tape.watch(watched)
        for source in (values, np.asarray(values), watched):
            with pytest.raises(BufferError, match="cannot cast"):
                xp.asarray(source, dtype=dtype)


def test_large_integers_stay_exact():
    assert xp.asarray([1, 2**64 - 1]).tolist() == [1, 2**64 - 1]
    assert xp.asarray([1, 2**63 + 1], dtype=xp.uint64).tolist() == [1, 2**63 + 1]
    assert xp.asarray([2**53 + 1, 2.0], dtype=xp.int64).tolist() == [2**53 + 1, 2]
    assert xp.asarray([1, 10**30], dtype=xp.float64).tolist() == [1.0, 1e30]
    for values in (10**30, [1, 10**30], [-1, 2**63]):
        with pytest.raises(OverflowError, match="floating dtype"):
            xp.asarray(values)


@pytest.mark.parametrize("values", [None, "1.5", ["1.5"], [1.0, None], {"a": 1}])
def test_what_is_no_number_is_refused(values):
    with pytest.raises(TypeError):
        xp.asarray(values, dtype=xp.float64)


def test_ragged_and_endless_lists_are_refused():
    endless, endless_later = [], [xp.ones(())]
    endless.append(endless)
    endless_later.append(endless_later)
    for values in ([[1], [1, 2]], endless, endless_later):
        with pytest.raises(ValueError, match=r"dimensions"):
            xp.asarray(values)


def test_copy_false_refuses_python_values_and_casts():
    for source, dtype in (([1.0], None), (np.ones(1), xp.float32), (xp.ones(1), xp.float32)):
        with pytest.raises(xp.CopyRequiredError):
            xp.asarray(source, dtype=dtype, copy=False)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: xp.asarray(x, dtype=xp.float32),
        lambda x: xp.asarray(x, copy=True),
        lambda x: xp.asarray(x + 0j, dtype=xp.float64),
        lambda x: xp.asarray([x[0], x[1]]),
        lambda x: xp.asarray([[0.0, x[0]], [x[1], 0]]),
        lambda x: xp.asarray([[0.0, 0.0], x]),
        lambda x: xp.asarray([0.0, x[0], x[1]], dtype=xp.float32),
    ],
)
def test_a_gradient_passes_through(convert):
    assert autodiff.grad(lambda x: xp.sum(convert(x) ** 2))(xp.asarray([1.5, 2.0])).tolist() == [3.0, 4.0]
