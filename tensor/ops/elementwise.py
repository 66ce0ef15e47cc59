"""The elementwise chapter. Each function is one primitive, named as the standard names it."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive, as_operand, as_tensor
from tensor.engine.promotion import INT64, is_complex, is_floating
from tensor.fastpaths.loops import Component, Elementwise, Power
from tensor.ops.data_types import astype
from tensor.ops.operands import keep_where, select_bits
from tensor.ops.searching import WHERE
from tensor.ops.searching import where as where  # MOVED

Promotion = Literal["common", "floating"]
_PREDICATES = (
    *("equal", "greater", "greater_equal", "less", "less_equal", "not_equal"),
    *("isfinite", "isinf", "isnan", "signbit", "logical_and", "logical_not", "logical_or", "logical_xor"),
)


def _primitive(name: str, kernel: Callable[..., Any], promote: Promotion, widen: bool) -> Primitive:
    on_host = getattr(np, name)
    shortcut = _OWN_SHORTCUTS[name] if name in _OWN_SHORTCUTS else Elementwise(on_host, on_host.nin)
    return Primitive(
        name, kernel, on_host=on_host, shortcut=shortcut, promote=promote, widen=widen, values_only=name in _PREDICATES
    )


def fused(name: str, kernel: Callable[..., Any], *, on_host: Any = None, promote: Promotion = "floating") -> Primitive:
    """An elementwise primitive of several steps, which the host runs block by block."""
    function = on_host or functools.partial(kernel, np)
    shortcut = Elementwise(function, kernel.__code__.co_argcount - 1)
    return Primitive(name, kernel, on_host=function, shortcut=shortcut, promote=promote, widen=True)


def _logaddexp(x1: Any, x2: Any) -> Any:
    """NumPy's own is not vectorised."""
    return np.log1p(np.exp(-np.abs(gap_between(x1, x2)))) + np.maximum(x1, x2)


def gap_between(x1: Any, x2: Any) -> Any:
    """For host kernels: `x1 - x2`, but zero between equal infinities."""
    return keep_where(x1 != x2, x1 - x2)


_POWERS = {
    -1: np.reciprocal,
    0.5: lambda x: np.sqrt(
        select_bits(x == -np.inf, -x, x + 0)
    ),  # unlike a root, a power is positive at -inf and at -0
    2: np.square,
    3: lambda x: np.square(x) * x,
    4: lambda x: np.square(np.square(x)),
}
POWER = Power(_POWERS)
_OWN_SHORTCUTS = {
    "pow": POWER,
    "real": Component(0),
    "imag": Component(1),
    "round": None,
    "logaddexp": Elementwise(_logaddexp),
}


def _named(function: Any, name: str, meaning: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, for each element."
    return function


def _unary(name: str, meaning: str, promote: Promotion = "floating") -> Callable[[Any], Tensor]:
    primitive = _primitive(name, lambda xp, x: getattr(xp, name)(x), promote, widen=True)

    def function(x: Any, /) -> Tensor:
        return primitive(x)

    return _named(function, name, meaning)


def _floor_divide(xp: Any, x1: Any, x2: Any) -> Any:
    quotient = xp.floor_divide(x1, x2)
    if library_of(xp) == "jax" and xp.isdtype(quotient.dtype, "integral"):  # XLA's integers divide by zero to -1
        return xp.where(x2 == 0, 0, quotient)
    return quotient


def _binary(
    name: str, meaning: str, promote: Promotion = "common", widen: bool = True, kernel: Any = None
) -> Callable[[Any, Any], Tensor]:
    primitive = _primitive(name, kernel or (lambda xp, x1, x2: getattr(xp, name)(x1, x2)), promote, widen)

    def function(x1: Any, x2: Any, /) -> Tensor:
        return primitive(x1, x2)

    return _named(function, name, meaning)


def _comparison(name: str, symbol: str) -> Callable[[Any, Any], Tensor]:
    # Not widened: a scalar must first be rounded to the array's dtype, or `x == 0.1` could never hold in bfloat16.
    return _binary(name, f"`x1 {symbol} x2`", widen=False)


acos = _unary("acos", "The inverse cosine")
acosh = _unary("acosh", "The inverse hyperbolic cosine")
asin = _unary("asin", "The inverse sine")
asinh = _unary("asinh", "The inverse hyperbolic sine")
atan = _unary("atan", "The inverse tangent")
atanh = _unary("atanh", "The inverse hyperbolic tangent")
cos = _unary("cos", "The cosine")
cosh = _unary("cosh", "The hyperbolic cosine")
exp = _unary("exp", "`e ** x`")
_plain_expm1 = _unary("expm1", "`exp(x) - 1`, accurate near zero")
log = _unary("log", "The natural logarithm")
log1p = _unary("log1p", "`log(1 + x)`, accurate near zero")
log2 = _unary("log2", "The logarithm to base 2")
log10 = _unary("log10", "The logarithm to base 10")
reciprocal = _unary("reciprocal", "`1 / x`")
sin = _unary("sin", "The sine")
sinh = _unary("sinh", "The hyperbolic sine")
sqrt = _unary("sqrt", "The principal square root")
tan = _unary("tan", "The tangent")
tanh = _unary("tanh", "The hyperbolic tangent")

abs = _unary("abs", "The magnitude", "common")
bitwise_invert = _unary("bitwise_invert", "`~x`", "common")
ceil = _unary("ceil", "The least integer that is not smaller", "common")
conj = _unary("conj", "The complex conjugate", "common")
floor = _unary("floor", "The greatest integer that is not larger", "common")
imag = _unary("imag", "The imaginary part", "common")
isfinite = _unary("isfinite", "Whether the value is neither infinite nor NaN", "common")
isinf = _unary("isinf", "Whether the value is infinite", "common")
isnan = _unary("isnan", "Whether the value is NaN", "common")
logical_not = _unary("logical_not", "`not x`", "common")
negative = _unary("negative", "`-x`", "common")
positive = _unary("positive", "`+x`", "common")
real = _unary("real", "The real part", "common")
round = _unary("round", "The nearest integer, with ties going to the even one", "common")
sign = _unary("sign", "`x / abs(x)`, or zero at zero", "common")
signbit = _unary("signbit", "Whether the sign bit is set")
square = _unary("square", "`x * x`", "common")
trunc = _unary("trunc", "The nearest integer towards zero", "common")

add = _binary("add", "`x1 + x2`")
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`", "floating")
bitwise_and = _binary("bitwise_and", "`x1 & x2`")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`")
bitwise_or = _binary("bitwise_or", "`x1 | x2`")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`")
copysign = _binary("copysign", "The magnitude of `x1` with the sign of `x2`", "floating")
divide = _binary("divide", "`x1 / x2`", "floating")
floor_divide = _binary("floor_divide", "`x1 // x2`", kernel=_floor_divide)
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow", "floating")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow", "floating")
logical_and = _binary("logical_and", "`x1 and x2`")
logical_or = _binary("logical_or", "`x1 or x2`")
logical_xor = _binary("logical_xor", "Whether just one of `x1` and `x2` is true")
maximum = _binary("maximum", "The larger of `x1` and `x2`, or NaN if either is")
minimum = _binary("minimum", "The smaller of `x1` and `x2`, or NaN if either is")
multiply = _binary("multiply", "`x1 * x2`")
nextafter = _binary("nextafter", "The next float after `x1` towards `x2`", "floating", widen=False)
pow = _binary("pow", "`x1 ** x2`")
remainder = _binary("remainder", "`x1 % x2`, with the sign of `x2`")
subtract = _binary("subtract", "`x1 - x2`")

equal = _comparison("equal", "==")
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
not_equal = _comparison("not_equal", "!=")

# `maximum` and `minimum` again, for a derivative that goes to `x` alone where it meets the bound.
CLIP_BELOW = fused("clip_below", lambda xp, x, bound: xp.maximum(x, bound), promote="common")
CLIP_ABOVE = fused("clip_above", lambda xp, x, bound: xp.minimum(x, bound), promote="common")
CLIP_BETWEEN = Primitive(  # both at once, in one pass
    "clip_between",
    lambda xp, x, *, low, high: xp.clip(x, low, high),
    on_host=lambda x, *, low, high: x.clip(low, high),
    widen=True,
)


def expm1(x: Any, /) -> Tensor:
    """`exp(x) - 1`, accurate near zero, for each element."""
    result = _plain_expm1(x)
    if is_complex(result.dtype):  # NumPy's misses the standard's values at infinities and at -0
        return WHERE(isfinite(result) & (result != 0), result, exp(x) - 1)
    return result


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """`x` held between `min` and `max`, either of which may be None."""
    x = as_tensor(x)
    if is_complex(x.dtype):
        raise TypeError("clip needs real numbers: complex ones have no order")
    if min is None and max is None:
        return astype(x, x.dtype)
    if type(min) in (int, float) and type(max) in (int, float) and is_floating(x.dtype):
        return CLIP_BETWEEN(x, float(min), float(max))
    result = x
    for primitive, bound in ((CLIP_BELOW, min), (CLIP_ABOVE, max)):
        if bound is not None:
            result = primitive(result, _within_range(as_operand(bound), x))
    keeps_kind = is_floating(result.dtype) == is_floating(x.dtype)
    return astype(result, x.dtype, copy=False) if keeps_kind else result


def _within_range(bound: Any, x: Tensor) -> Any:
    is_traced_int = type(bound) is Tensor and storage.is_weak(bound) and bound.dtype is INT64
    if not (type(bound) is int or is_traced_int) or not x.dtype.kind.endswith("integer"):
        return bound
    limits = np.iinfo(x.dtype.dtype)
    if is_traced_int:
        return astype(clip(bound, limits.min, limits.max), x.dtype)
    return sorted((limits.min, bound, limits.max))[1]
