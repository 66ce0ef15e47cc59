"""What an eager op raises for its operands' values, a jitted call raises too."""

import numpy as np
import pytest

import autodiff
import tensor as xp
from autodiff import grad, jit

BLOCK = np.arange(24.0).reshape(2, 3, 4)
REGULAR, SINGULAR = np.eye(3) + 0.5, np.ones((3, 3))
WITH_NAN = np.where(np.eye(3, k=-1), np.nan, REGULAR)


def written(x, index):
    x = x + 0
    x[:, index] = 0
    return x


def indexing(function, good=(1, -2), bad=(1, -7)):
    return function, (BLOCK, np.array(good)), (BLOCK, np.array(bad))


def on_matrices(function, bad):
    return function, (np.stack([REGULAR, REGULAR]),), (np.stack([REGULAR, bad]),)


CASES = {
    "read": indexing(lambda x, index: x[index], bad=(0, 2)),
    "read after an ellipsis": indexing(lambda x, index: x[None, ..., index]),
    "read of integers": indexing(lambda x, index: xp.astype(x, xp.int32)[0, index]),
    "read with two arrays": indexing(lambda x, index: x[index * 0, :, index]),
    "read that is not used": indexing(lambda x, index: [x[index], x][1]),
    "write": indexing(written),
    "take": indexing(lambda x, index: xp.take(x, index, axis=1)),
    "take_along_axis": indexing(lambda x, index: xp.take_along_axis(x[0, :2], index[:, None])),
    "label": indexing(lambda x, labels: xp.nn.cross_entropy(x[:, 0], labels), (0, 3), (4, 1)),
    "negative label": indexing(lambda x, labels: xp.nn.cross_entropy(x[:, 0], labels), (0, 3), (-1, 1)),
    "inside grad": indexing(grad(lambda x, index: xp.sum(x[index]))),
    "inside hessian": indexing(autodiff.hessian(lambda x, index: xp.sum(x[index] ** 2))),
    "the first of two": indexing(lambda x, index: (x[:, index], x[index]), bad=(9, 1)),
    "integer power": indexing(lambda x, exponent: 2**exponent, good=(0, 3)),
    "inv": on_matrices(xp.linalg.inv, SINGULAR),
    "solve": on_matrices(lambda x: xp.linalg.solve(x, xp.zeros(3)), SINGULAR),
    "cholesky": on_matrices(xp.linalg.cholesky, -REGULAR),
    "eigvals": on_matrices(lambda x: xp.sum(xp.linalg.eigvals(x)), WITH_NAN),
    "eigvalsh": on_matrices(xp.linalg.eigvalsh, WITH_NAN),
    "svdvals": on_matrices(xp.linalg.svdvals, WITH_NAN),
    "pinv": on_matrices(xp.linalg.pinv, WITH_NAN),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_is_the_eager_one(name):
    function, good, bad = CASES[name]
    with pytest.raises((IndexError, ValueError)) as eager:
        function(*map(xp.asarray, bad))
    jitted = jit(function)
    with pytest.raises(eager.type) as compiled:
        jitted(*bad)
    assert str(compiled.value) == str(eager.value)
    actual, expected = (run(*map(xp.asarray, good)) for run in (jitted, function))
    np.testing.assert_allclose(*[np.asarray(x[0] if type(x) is tuple else x) for x in (actual, expected)], atol=1e-12)


def test_nan_goes_through_where_it_does_eagerly():
    for function in (xp.linalg.inv, xp.linalg.cholesky):
        assert np.isnan(jit(function)(WITH_NAN)).any()


def test_a_call_that_is_differentiated_raises_in_the_pass_that_fails():
    read = jit(lambda x, index: xp.sum(x[index]))
    with pytest.raises(IndexError, match="index 5"):
        autodiff.vjp(lambda x: read(x, np.array([5])), BLOCK)
    with pytest.raises(IndexError, match="index 5"):
        autodiff.jvp(lambda x: read(x, np.array([5])), (BLOCK,), (BLOCK,))

    value, pull_back = autodiff.vjp(jit(lambda x: xp.linalg.slogdet(x)[1]), SINGULAR)
    assert value.item() == -np.inf
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        pull_back(1.0)


def test_a_mask_of_another_shape_is_refused():
    def masked(x, mask):
        x = x + 0
        x[mask] = 0
        return x

    with pytest.raises(IndexError, match="boolean index"):
        jit(masked)(BLOCK, np.array([True]))


@pytest.mark.parametrize(("dtype", "number"), [("int8", 128), ("uint8", -1), ("uint64", -1)])
def test_a_python_integer_that_does_not_fit(dtype, number):
    add = jit(lambda x, n: x + n)
    assert add(np.ones(1, dtype), 100).item() == 101
    with pytest.raises(OverflowError, match=f"{number} out of bounds for {dtype}"):
        add(np.ones(1, dtype), number)


@pytest.mark.parametrize("number", [100, 256, -1])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: xp.asarray(n) + x,
        lambda x, n: xp.astype(n, xp.int64, copy=False) + x,
        lambda x, n: xp.astype(xp.asarray(n), xp.uint8),
        lambda x, n: xp.maximum(n, 0) + x,
        lambda x, n: xp.sin(n) * xp.astype(x, xp.float32),
        lambda x, n: (abs(n) // 4 + (n > 0)) + x,
        lambda x, n: xp.clip(x, max=n),
        lambda x, n: xp.clip(xp.astype(x, xp.uint64), min=n),
        lambda x, n: xp.full_like(x, n),
    ],
)
def test_a_python_integer_acts_as_it_does_eagerly(function, number):
    x = xp.asarray([200], dtype=xp.uint8)
    try:
        expected = function(x, number)
    except OverflowError:
        with pytest.raises(OverflowError):
            jit(function)(x, number)
    else:
        result = jit(function)(x, number)
        assert (result.dtype, result.tolist()) == (expected.dtype, pytest.approx(expected.tolist()))


@pytest.mark.parametrize(
    "grow",
    [lambda n: 2**n, lambda n: 1 << n, lambda n: n * 2**57, lambda n: n + (2**63 - 63), lambda n: 62 - 2**63 - n],
)
def test_arithmetic_on_a_python_integer_never_wraps(grow):
    assert jit(grow)(62).item() == grow(62)
    with pytest.raises(OverflowError, match="64 bits"):
        jit(grow)(64)
