"""The functions of `tensor.special`: SciPy's on the CPU, and elsewhere the backend's own where that is accurate."""

import importlib
import math
from collections.abc import Callable
from typing import Any

from tensor.engine.array import Tensor
from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive, as_operand, as_tensor
from tensor.engine.operand_rules import FLOATING
from tensor.engine.promotion import FLOAT64, is_complex, is_floating, widened
from tensor.ops.checks import CHECKED
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import result_type
from tensor.ops.elementwise import floor, isfinite, isnan, log, log1p
from tensor.ops.nn import SIGMOID, SOFTPLUS
from tensor.ops.operands import cast, in_working_precision, not_scalar, real_tensor, rounded_like
from tensor.ops.searching import WHERE

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gammaln",
    "log_expit",
    "log_ndtr",
    "logit",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "xlog1py",
    "xlogy",
]

SQRT_TAU = math.sqrt(2 * math.pi)
NORMAL_TAIL = 6.0  # standard deviations, beyond which `hazard_excess` has converged in float64
_FRACTION_TERMS = 22
_TRIGAMMA_TERMS = 10
_BERNOULLI = (
    1 / 6,
    -1 / 30,
    1 / 42,
    -1 / 30,
    5 / 66,
    -691 / 2730,
    7 / 6,
    -3617 / 510,
)  # the even ones, from the second
_SQRT_HALF = math.sqrt(0.5)
_MODULES = {"jax": "jax.scipy.special", "torch": "torch.special"}  # CuPy's arrays take SciPy's ufuncs to their own


def _own(xp: Any, name: str) -> Callable[..., Any]:
    return getattr(importlib.import_module(_MODULES.get(library_of(xp), "scipy.special")), name)


def _is_scipys(xp: Any) -> bool:
    return library_of(xp) not in _MODULES


def _of_backend(name: str) -> Primitive:
    return Primitive(name, lambda xp, x: _own(xp, name)(x), FLOATING)


def hazard_excess(t: Any) -> Any:
    """`pdf(t) / ndtr(-t) - t` far in the normal tail, by Laplace's continued fraction. It takes Tensors too."""
    denominator = t
    for term in range(_FRACTION_TERMS, 1, -1):
        denominator = t + term / denominator
    return 1 / denominator


def _ndtr(xp: Any, x: Any) -> Any:
    """torch's own is zero from -8.3 down."""
    return _own(xp, "ndtr")(x) if _is_scipys(xp) else _own(xp, "erfc")(x * -_SQRT_HALF) * 0.5


def _log_ndtr_slope(xp: Any, x: Any) -> Any:
    if library_of(xp) != "jax":
        return (2 / SQRT_TAU) / _own(xp, "erfcx")(x * -_SQRT_HALF)
    return xp.where(x < -NORMAL_TAIL, hazard_excess(-x) - x, xp.exp(x * x * -0.5) / (SQRT_TAU * _ndtr(xp, x)))


def _log_ndtr(xp: Any, x: Any) -> Any:
    """JAX's own keeps as few as two digits near 8."""
    if library_of(xp) != "jax":
        return _own(xp, "log_ndtr")(x)
    smaller_side = _ndtr(xp, -abs(x))
    far_left = x * -0.5 * x - xp.log(SQRT_TAU * (hazard_excess(-x) - x))
    return xp.where(x > 0, xp.log1p(-smaller_side), xp.where(x < -NORMAL_TAIL, far_left, xp.log(smaller_side)))


def _logit(xp: Any, x: Any) -> Any:
    """The logarithm of the odds would lose the digits of a result near zero."""
    if _is_scipys(xp):
        return _own(xp, "logit")(x)
    return xp.where(abs(x - 0.5) < 0.25, 2 * xp.atanh(2 * x - 1), xp.log(x / (1 - x)))


def _digamma(xp: Any, x: Any) -> Any:
    values = _own(xp, "digamma")(x)
    return xp.where(x == 0, -1 / x, values) if library_of(xp) == "jax" else values  # JAX has NaN at zero


def _gammaln(xp: Any, x: Any) -> Any:
    values = _own(xp, "gammaln")(x)
    return values if _is_scipys(xp) else xp.where(x == -math.inf, x, values)


def _zeta(xp: Any, power: Any, x: Any) -> Any:
    """The sum of `(x + k) ** -power` for k from zero, where `power` is whole.

    For a negative `x`, XLA's own is wrong and the others add term by term. So the negative terms are summed apart.
    """
    zeta, is_negative = _own(xp, "zeta"), x < 0
    total = zeta(power, xp.where(is_negative, x - xp.floor(x), x))
    if library_of(xp) == "jax" or xp.any(is_negative):
        left = xp.where(is_negative, x, -0.5)
        negative_terms = (zeta(power, xp.ceil(left) - left) - zeta(power, 1 - left)) * (1 - power % 2 * 2)
        total = xp.where(is_negative, total + negative_terms, total)
    return xp.where((x <= 0) & (x == xp.floor(x)), math.inf, xp.where(x == math.inf, 0, total))


def _trigamma(x: Any) -> Any:
    """For positive `x`: the first terms of `zeta(2, x)`, and the asymptotic series of the rest."""
    inverse = 1 / (x + _TRIGAMMA_TERMS)
    square, series = inverse * inverse, 0.0
    for number in reversed(_BERNOULLI):
        series = (series + number) * square
    total = inverse * (1 + series) + square * 0.5
    for term in reversed(range(_TRIGAMMA_TERMS)):
        total += (1 / (x + term)) ** 2
    return total


def _polygamma(xp: Any, n: Any, x: Any) -> Any:
    """By Hurwitz's zeta function, since only that takes an array of orders on every backend."""
    order, point = xp.astype(n, xp.float64), xp.astype(x, xp.float64)  # the factorial soon overflows float32
    if _is_scipys(xp) and not order.ndim and order == 1 and xp.all(point > 0):  # SciPy's zeta is several times slower
        return xp.astype(xp.asarray(_trigamma(point)), x.dtype)
    factor = xp.exp(_own(xp, "gammaln")(order + 1)) * (order % 2 * 2 - 1)
    return xp.astype(xp.where(order == 0, _digamma(xp, point), factor * _zeta(xp, order + 1, point)), x.dtype)


ERF, ERFC, ERFINV, NDTRI = map(_of_backend, ("erf", "erfc", "erfinv", "ndtri"))
GAMMALN = Primitive("gammaln", _gammaln, FLOATING)
DIGAMMA = Primitive("digamma", _digamma, FLOATING)
POLYGAMMA = Primitive("polygamma", _polygamma, FLOATING)
NDTR = Primitive("ndtr", _ndtr, FLOATING)
LOG_NDTR = Primitive("log_ndtr", _log_ndtr, FLOATING)
LOG_NDTR_SLOPE = Primitive("log_ndtr_slope", _log_ndtr_slope, FLOATING)
LOGIT = Primitive("logit", _logit, FLOATING)
# `sigmoid` again, for a derivative that takes a second exponential to keep its digits where the result is near one.
EXPIT = Primitive("expit", lambda x: SIGMOID(x), FLOATING)


def erf(x: Any, /) -> Tensor:
    """The error function."""
    return ERF(x)


def erfc(x: Any, /) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`."""
    return ERFC(x)


def erfinv(x: Any, /) -> Tensor:
    """The inverse of `erf`."""
    return ERFINV(real_tensor(x))


def gammaln(x: Any, /) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return GAMMALN(real_tensor(x))


def digamma(x: Any, /) -> Tensor:
    """The derivative of `gammaln`."""
    return DIGAMMA(x)


psi = digamma  # SciPy looks for it by this name


def polygamma(n: Any, x: Any, /) -> Tensor:
    """The derivative of order `n` of `digamma`. `n` is a whole number or an array of them, and has no gradient."""
    x, n = real_tensor(x), as_operand(n)
    wide, message = in_working_precision(x), "the order of polygamma must be a whole number that is not negative"
    if isinstance(n, Tensor):
        n = cast(real_tensor(n), wide.dtype)
        n = CHECKED(n, (n >= 0) & (floor(n) == n), message)
    elif n < 0 or n % 1:
        raise ValueError(message)
    return rounded_like(POLYGAMMA(n, wide), x)


def ndtr(x: Any, /) -> Tensor:
    """The standard normal distribution function."""
    return NDTR(x)


def log_ndtr(x: Any, /) -> Tensor:
    """The logarithm of `ndtr`. It and its derivatives are accurate in both tails.

    >>> import autodiff, tensor
    >>> round(autodiff.grad(tensor.special.log_ndtr)(-1000.0).item(), 6)
    1000.001
    """
    return LOG_NDTR(x)


def ndtri(x: Any, /) -> Tensor:
    """The inverse of `ndtr`."""
    return NDTRI(real_tensor(x))


def expit(x: Any, /) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return EXPIT(real_tensor(x))


def log_expit(x: Any, /) -> Tensor:
    """The logarithm of `expit`, accurate in both tails."""
    x = real_tensor(x)
    return rounded_like(-SOFTPLUS(-in_working_precision(x)), x)


def logit(x: Any, /) -> Tensor:
    """The inverse of `expit`."""
    return LOGIT(real_tensor(x))


def _times_logarithm(x: Any, y: Any, logarithm: Callable[[Tensor], Tensor], pole: int) -> Tensor:
    """Where a zero `x` would meet a logarithm that is not finite, `y` is replaced, so no derivative meets it either."""
    x, y = as_operand(x), as_operand(y)
    x = x if isinstance(x, Tensor) or isinstance(y, Tensor) else as_tensor(x)
    dtype = result_type(x, y)
    dtype = dtype if is_floating(dtype) else FLOAT64
    model, wide = x if isinstance(x, Tensor) else y, widened(dtype)
    x, y = (cast(each, wide) if isinstance(each, Tensor) else FULL_LIKE(model, (), each, wide) for each in (x, y))
    is_kept = (isfinite(y) & (y != pole if is_complex(dtype) else y > pole)) | isnan(y)
    return not_scalar(cast(x * logarithm(WHERE(is_kept | (x != 0), y, pole + 1)), dtype))


def xlogy(x: Any, y: Any, /) -> Tensor:
    """`x * log(y)`, but zero where `x` is zero and `y` is not NaN."""
    return _times_logarithm(x, y, log, 0)


def xlog1py(x: Any, y: Any, /) -> Tensor:
    """`x * log1p(y)`, but zero where `x` is zero and `y` is not NaN."""
    return _times_logarithm(x, y, log1p, -1)


def entr(x: Any, /) -> Tensor:
    """`-xlogy(x, x)`, or -inf for a negative `x`: the terms of an entropy."""
    x = real_tensor(x)
    magnitude = WHERE(x < 0, 1, x)
    return WHERE(x < 0, -math.inf, -xlogy(magnitude, magnitude))
