"""Writes, special points, traced numbers, and what NumPy's functions refuse."""

import io
import warnings

import numpy as np
import pytest
import scipy.special

import autodiff
import interop
import tensor as xp

POINT = np.array([0.5, -1.0, 2.0])


def gradient_of(function, x=POINT):
    return autodiff.grad(lambda x: np.sum(function(x)))(x).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (np.unwrap, "numpy.unwrap: it cannot take"),
        (np.linalg.cond, "numpy.linalg.cond: it cannot take"),
        (np.frexp, "numpy.frexp: it cannot take"),
        (scipy.special.j0, "j0: it cannot take"),
        (np.maximum.accumulate, "numpy.maximum.accumulate: .* only add, multiply"),
        (lambda x: np.add.reduceat(x, [0]), "numpy.add.reduceat: it cannot take"),
        (lambda x: np.exp(x, order="F"), "numpy.exp: .*`order`"),
        (lambda x: np.exp(x, where=POINT > 0, out=None), "numpy.exp: `where` needs `out`"),
        (lambda x: np.exp(x, out=np.zeros(3)), "numpy.exp: an ndarray as `out`"),
        (lambda x: np.exp(x, out=xp.zeros(3, dtype=xp.int8)), "numpy.exp: `out` has dtype int8"),
        (lambda x: np.add.reduce(x, out=xp.zeros(())), "numpy.add.reduce: .*`out`"),
        (lambda x: np.add.at(np.zeros(3), [0, 1, 2], x), "numpy.add.at: an ndarray"),
        (lambda x: np.copyto(np.zeros(3), x), "numpy.copyto: an ndarray"),
        (lambda x: np.sum(x, out=np.zeros(())), "numpy.sum: .*`out` can only be None"),
        (lambda x: np.dot(x, x, np.zeros(())), "numpy.dot: .*`out` can only be None"),
        (lambda x: x.std(out=np.zeros(())), "numpy.std: .*`out`"),
        (lambda x: np.ravel(x, "K"), "numpy.ravel: .*`order`"),
        (lambda x: np.quantile(x, 0.5, method="lower"), "numpy.quantile: .*`method` can only be 'linear'"),
        (lambda x: np.quantile(x, x[0]), "numpy.quantile: `q` must be a constant"),
        (lambda x: np.pad(x, 1, "mean"), "numpy.pad: .*'mean'"),
        (lambda x: np.nanmax(x, initial=0), "numpy.nanmax: .*'initial'"),
        (lambda x: np.dot(POINT.view(np.matrix), x), "numpy.dot: an np.matrix"),
        (lambda x: np.array([x[0], x[1]]), "drop its gradient"),
    ],
)
def test_what_cannot_be_honoured_raises_with_its_name(call, message):
    with pytest.raises(TypeError, match=message):
        gradient_of(call)


@pytest.mark.parametrize("call", [np.unique, lambda x: np.linalg.eigh(x, "U"), lambda x: np.allclose(x, 1)])
@pytest.mark.parametrize("transform", [autodiff.jit, autodiff.vmap])
def test_what_needs_values_raises_where_they_are_not_known(call, transform):
    with pytest.raises(TypeError, match=r"numpy\..*values"):
        transform(call)(np.ones((2, 2, 2)))


def test_writes():
    def scattered(x):
        totals = np.zeros_like(x)
        np.add.at(totals, [0, 0, 2], x)
        np.subtract.at(totals, [1, 1], x[0])
        return totals * [1, 10, 100]

    def on_the_diagonal(x):
        matrix = np.outer(x, np.ones(3))
        np.fill_diagonal(matrix, x[0])
        np.copyto(matrix[2], 5 * x, where=[True, False, False])
        np.multiply(matrix, 2, out=matrix)
        return matrix

    def without_the_largest(x):
        rows = np.outer([1, -1], x)
        np.put_along_axis(rows, np.argmax(rows, 1, keepdims=True), 7 * x[0], 1)
        return rows

    assert gradient_of(without_the_largest) == [14, 1, -1]
    assert gradient_of(scattered) == [-19, 1, 100]
    assert gradient_of(on_the_diagonal) == [20, 4, 2]


def test_skipped_elements_do_not_spoil_the_gradient():
    assert gradient_of(lambda x: np.divide(1, x, out=np.zeros_like(x), where=x != 0), np.array([0.0, 2.0])) == [
        0,
        -0.25,
    ]


def test_special_points():
    assert gradient_of(lambda x: np.fmod(x, 2), np.array([0.0, -3.0])) == [1, 1]
    assert autodiff.hessian(np.sinc)(0.0).item() == pytest.approx(-(np.pi**2) / 3)
    assert autodiff.hessian(np.std)(1.0).item() == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], x * [1, np.inf, 1]),
        lambda x: np.interp([-np.inf, -5, 0, 5, np.inf, np.nan], [-np.inf, 0, np.inf], x),
        lambda x: np.interp([0, 1, 2, np.nan], [0, 1, 1], x),
        lambda x: np.interp([0, 1, 2], [0, 1, 2], x * [1e20, 1e20, 1]),
        lambda x: np.nanvar(x + np.array([0, np.nan, 0]), ddof=2),
        lambda x: np.median(x * [1, np.nan, 1]),
        lambda x: np.gradient(x * [1, np.nan, 1]),
        lambda x: np.gradient(x * [1, np.nan, 1], [0, 2, 4]),
        lambda x: np.convolve(x, [np.nan, 2]),
        lambda x: np.correlate(x * [np.inf, 1, 1], np.arange(4.0), "same"),
        lambda x: np.modf(x * np.inf)[0],
    ],
)
def test_values_that_are_not_finite(function):
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(autodiff.vjp(function, POINT)[0], function(POINT))


def test_an_infinite_knot_spoils_no_gradient():
    knots = np.array([0, 1, np.inf])
    assert gradient_of(lambda x: np.interp(x, knots, [0, 2, 7]), np.array([0.5, 3])) == [2, 0]
    assert gradient_of(lambda knots: np.interp([0.5, 3], knots, [0, 2, 7]), knots) == [-1, -1, 0]


def test_a_traced_python_number_promotes_as_one():
    def program(x, rate):
        return np.multiply(x, rate), np.where(x > 0, x, rate), np.clip(x, rate, 1), np.dot(x, rate), np.exp(rate)

    x = POINT.astype(np.float32)
    for ours, theirs in zip(autodiff.jit(program)(x, 0.3), program(x, 0.3), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_integer_ufuncs_under_jit():
    def program(a, b):
        others = np.left_shift(a, b), np.right_shift(a, b), np.invert(a), np.fmod(-a, b)
        return np.bitwise_and(a, b), np.bitwise_or(a, b), np.bitwise_xor(a, b), np.reciprocal(b), *others

    a, b = np.array([5, 12], np.int8), np.array([1, 5], np.uint8)
    for ours, theirs in zip(autodiff.jit(program)(a, b), program(a, b), strict=True):
        assert (ours.dtype, ours.tolist()) == (theirs.dtype, theirs.tolist())


def test_a_program_has_the_same_derivatives_in_every_mode():
    inputs = np.random.default_rng(0).normal(size=(5, 3))

    def loss(w):
        hidden = np.concatenate([np.tanh(np.dot(inputs, w)), w[np.argsort(w)]])
        return np.linalg.norm(np.where(np.isnan(hidden), 0, hidden)) + np.linalg.solve(np.diag(np.exp(w)), w).std()

    assert autodiff.gradcheck(loss, POINT, order=2)
    expected = interop.to_numpy(autodiff.hessian(loss)(POINT))
    np.testing.assert_allclose(autodiff.jit(autodiff.jacobian(autodiff.grad(loss)))(POINT), expected)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed, np.savetxt])
def test_saving_takes_the_values(save):
    file = io.BytesIO()
    assert gradient_of(lambda x: save(file, x) or x) == [1, 1, 1]
    file.seek(0)
    loaded = (np.loadtxt if save is np.savetxt else np.load)(file)
    assert np.array_equal(loaded if isinstance(loaded, np.ndarray) else loaded["arr_0"], POINT)


def test_in_the_body_of_a_scan():
    def step(state, x):
        update = np.zeros(3, like=x)
        update[0] = np.linalg.norm(x)
        return np.tanh(np.roll(state, 1) + update + np.outer(x, state).sum(0)), np.max(state)

    def rollout(xs):
        return np.sum(autodiff.scan(step, np.ones(3), xs)[1])

    xs = np.arange(8.0).reshape(4, 2) / 10
    assert autodiff.gradcheck(rollout, xs)
    gradient = autodiff.grad(rollout)
    np.testing.assert_allclose(autodiff.jit(autodiff.vmap(gradient))(np.stack([xs, -xs]))[1], gradient(-xs))
