"""`tensor.special` at edges and in the tails, against SciPy's values and derivatives in arbitrary precision."""

import mpmath
import numpy as np
import pytest
import scipy.special
import torch

import autodiff
import tensor as xp
from tensor import nn, special
from tensor.engine import storage
from tests.isolation import run_isolated

INF, NAN = np.inf, np.nan
EDGES = [-INF, -1e30, -1e4, -745, -37, -20.5, -8.5, -7.5, -3, -1, -0.5, -1e-20, -0.0, 0, 1e-30, 1e-5, 0.4999]
EDGES += [0.5, 0.9999, 1, 1.5, 2, 5, 7.5, 8.5, 26, 37, 200, 1e4, 1e30, INF, NAN]
BACKENDS = {
    "eager": lambda function: function,
    "jit": autodiff.jit,
    "torch": lambda function: lambda *x: function(*[storage.on_producer(xp.asarray(torch.tensor(y))) for y in x]),
}
each_backend = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_close(result, expected, dtype, name, digits_lost=1000):
    limits = np.finfo(dtype)
    with np.errstate(over="ignore"):
        expected = np.asarray(expected).astype(dtype)
    tolerances = {"rtol": min(limits.eps * digits_lost, 1e-4), "atol": limits.tiny * 1000}  # XLA flushes subnormals
    if name == "gammaln":  # near its zeros, at 1 and 2, every library's error is absolute
        tolerances["atol"] = limits.eps * 10
    np.testing.assert_allclose(
        np.array(result.tolist(), result.dtype.name), expected, err_msg=name, strict=True, **tolerances
    )


@each_backend
@each_dtype
def test_values_are_scipys(backend, dtype):
    x = np.array(EDGES, dtype)
    unary = [name for name in special.__all__ if name not in ("polygamma", "xlogy", "xlog1py")]

    def calls(module, x):
        results = {name: getattr(module, name)(x) for name in unary}
        return results | {name: getattr(module, name)(x[:, None], x) for name in ("xlogy", "xlog1py")}

    results = backend(lambda x: calls(special, x))(x)
    for name, expected in calls(scipy.special, x.astype(np.float64)).items():
        assert_close(results[name], expected, dtype, name)


@each_backend
@each_dtype
def test_polygamma_is_scipys(backend, dtype):
    orders, x = (
        np.array([[0], [1], [2], [5], [40]]),
        np.array([-20.25, -3, -0.7, 0, 1e-5, 0.5, 7, 1e4, 1e30, INF, NAN], dtype),
    )
    expected = scipy.special.polygamma(orders, x.astype(np.float64))
    assert_close(backend(special.polygamma)(orders, x), expected, dtype, "polygamma")


def log_ndtr(x):
    return mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


TAILS = {
    special.erf: (mpmath.erf, [-9, 0.001, 6]),
    special.erfc: (mpmath.erfc, [-6, 0.001, 9]),
    special.erfinv: (mpmath.erfinv, [-1 + 2**-20, 1e-8, 0.999]),
    special.ndtr: (mpmath.ncdf, [-12, 0.001, 9]),
    special.ndtri: (lambda p: mpmath.erfinv(2 * p - 1) * mpmath.sqrt(2), [1e-15, 0.3, 1 - 2**-20]),
    special.log_ndtr: (log_ndtr, [-1e15, -1e8, -1e4, -50, -6.01, -5.99, -3, 0, 7, 12]),
    special.gammaln: (lambda x: mpmath.log(abs(mpmath.gamma(x))), [-30.3, -0.7, 1e-10, 3, 1e10]),
    special.digamma: (mpmath.digamma, [-30.3, -0.7, 1e-10, 3, 1e10]),
    special.expit: (lambda x: 1 / (1 + mpmath.exp(-x)), [-60, 1, 15, 60]),
    special.log_expit: (lambda x: -softplus(-x), [-60, 0, 15, 60]),
    special.logit: (lambda p: mpmath.log(p / (1 - p)), [1e-15, 0.3, 1 - 2**-20]),
    nn.softplus: (softplus, [-60, 0, 15, 21, 60]),
    nn.silu: (lambda x: x / (1 + mpmath.exp(-x)), [-60, 0.001, 15, 60]),
}


def with_two_derivatives(function):
    slope = autodiff.grad(lambda x: function(x).sum())
    return lambda x: xp.stack([function(x), *autodiff.jvp(slope, [x], [xp.ones_like(x)])])


@pytest.mark.parametrize("backend", ["eager", "jit"])
@each_dtype
def test_two_derivatives_keep_their_digits_in_the_tails(backend, dtype):
    points = [np.array(x, dtype) for _, x in TAILS.values()]
    results = BACKENDS[backend](lambda *all: [with_two_derivatives(f)(x) for f, x in zip(TAILS, all, strict=True)])(
        *points
    )
    for (function, (exact, _)), x, result in zip(TAILS.items(), points, results, strict=True):
        with mpmath.workdps(80):
            expected = [[float(each) for each in mpmath.diffs(exact, mpmath.mpf(float(point)), 2)] for point in x]
        assert_close(result, np.transpose(expected), dtype, function.__name__, 10_000)


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (special.erf, [-1, 0, 0], [1, 0, 0]),
        (special.ndtr, [0, 0, 0], [1, 0, 0]),
        (special.log_ndtr, [-INF, INF, -1], [0, 0, 0]),
        (special.expit, [0, 0, 0], [1, 0, 0]),
        (nn.softplus, [0, 0, 0], [INF, 1, 0]),
        (nn.silu, [0, 0, 0], [INF, 1, 0]),
    ],
)
def test_limits_at_infinity(function, left, right):
    assert with_two_derivatives(function)(xp.asarray([-INF, INF])).T.tolist() == [left, right]


def test_a_traced_python_number_does_not_widen_xlogy():
    assert autodiff.jit(special.xlogy)(2.0, np.ones(2, np.float32)).dtype is xp.float32


def test_xlogy_has_finite_gradients_where_x_is_zero():
    gradients = autodiff.grad(lambda x, y: special.xlogy(x, y).sum(), (0, 1))(np.zeros(2), np.array([0, np.e]))
    assert [each.tolist() for each in gradients] == [[0, 1], [0, 0]]


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "log_ndtr", "digamma"])
def test_complex_values_and_slopes_are_scipys(name):
    z, theirs = np.array([0.5 + 1j, -1.5 - 0.3j]), getattr(scipy.special, name)
    np.testing.assert_allclose(getattr(special, name)(z), theirs(z))
    if name != "digamma":  # SciPy has no complex polygamma
        assert autodiff.gradcheck(getattr(special, name), z, order=2)


@pytest.mark.parametrize("backend", ["eager", "jit"])
@pytest.mark.parametrize("order", [-1, 0.5])
def test_polygamma_refuses_other_orders(backend, order):
    with pytest.raises(ValueError, match="whole number"):
        BACKENDS[backend](special.polygamma)(order, np.ones(2))


THROUGH_SCIPY = """
import numpy as np
from scipy import special, stats
import autodiff, tensor

x = np.array([0.2, 0.45, 0.7, 0.9, 0.35])
unary = set(tensor.special.__all__) - {"xlogy", "xlog1py", "polygamma", "log_expit"}  # SciPy does not look up the last
calls = [getattr(special, name) for name in unary]
calls += [lambda x: special.xlogy(2, x), lambda x: special.xlog1py(x, x), lambda x: special.polygamma(2, x)]
calls += [lambda x: stats.combine_pvalues(x, method="stouffer").pvalue, lambda x: stats.entropy(x)]
for call in calls:
    np.testing.assert_allclose(call(tensor.asarray(x)), call(x))
    assert autodiff.gradcheck(call, x, order=2)
print("checked", len(calls))
"""


@pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.17.0", reason="it looks up fewer functions, or none")
def test_scipys_array_api_mode_differentiates():
    assert "checked 17" in run_isolated(THROUGH_SCIPY, SCIPY_ARRAY_API="1")


@pytest.mark.parametrize(
    "x", [np.logspace(-150, 150, 301), np.linspace(0.01, 30, 500), np.array(2.5), np.array([np.inf])]
)
def test_the_series_for_the_derivative_of_digamma_keeps_all_digits(x):
    np.testing.assert_allclose(special.polygamma(1, x), scipy.special.polygamma(1, x), rtol=2e-15)


@each_backend
def test_the_curvature_of_an_entropy_where_a_square_would_overflow(backend):
    x = np.array([1e-30, 0.5, 1e20], np.float32)
    slope = autodiff.grad(lambda x: special.entr(x).sum())
    assert_close(backend(autodiff.grad(lambda x: slope(x).sum()))(x), -1 / x, np.float32, "entr")
