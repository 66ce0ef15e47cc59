"""The elementwise chapter. Each function is one primitive, named as the standard names it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.backends import library_of
from tensor.engine.dispatch import Primitive, as_operand, as_tensor
from tensor.engine.operand_rules import ARITHMETIC, COMPARED, FLOATING, WIDENED, OperandRule
from tensor.engine.promotion import INT64, is_complex, is_floating
from tensor.ops.data_types import astype
from tensor.ops.searching import WHERE

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
]

_PREDICATE = ARITHMETIC._replace(values_only=True)


def _named(function: Any, name: str, meaning: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, for each element."
    return function


def _unary(name: str, meaning: str, operands: OperandRule = FLOATING) -> Callable[[Any], Tensor]:
    primitive = Primitive(name, lambda xp, x: getattr(xp, name)(x), operands)

    def function(x: Any, /) -> Tensor:
        return primitive(x)

    return _named(function, name, meaning)


def _floor_divide(xp: Any, x1: Any, x2: Any) -> Any:
    quotient = xp.floor_divide(x1, x2)
    if library_of(xp) == "jax" and xp.isdtype(quotient.dtype, "integral"):  # XLA's integers divide by zero to -1
        return xp.where(x2 == 0, 0, quotient)
    return quotient


def _pow(xp: Any, x1: Any, x2: Any) -> Any:
    power = xp.pow(x1, x2)
    if xp is np and x1.dtype.kind == "f" and (is_root := x2 == 0.5).any():
        # NumPy may take a square root, but unlike that a power is positive at -inf and at -0.
        return np.where(is_root & ((x1 == -np.inf) | (x1 == 0)), np.abs(x1), power)
    return power


def _binary(
    name: str, meaning: str, operands: OperandRule = ARITHMETIC, kernel: Any = None
) -> Callable[[Any, Any], Tensor]:
    primitive = Primitive(name, kernel or (lambda xp, x1, x2: getattr(xp, name)(x1, x2)), operands)

    def function(x1: Any, x2: Any, /) -> Tensor:
        return primitive(x1, x2)

    return _named(function, name, meaning)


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

abs = _unary("abs", "The magnitude", ARITHMETIC)
bitwise_invert = _unary("bitwise_invert", "`~x`", ARITHMETIC)
ceil = _unary("ceil", "The least integer that is not smaller", ARITHMETIC)
conj = _unary("conj", "The complex conjugate", ARITHMETIC)
floor = _unary("floor", "The greatest integer that is not larger", ARITHMETIC)
imag = _unary("imag", "The imaginary part", ARITHMETIC)
isfinite = _unary("isfinite", "Whether the value is neither infinite nor NaN", _PREDICATE)
isinf = _unary("isinf", "Whether the value is infinite", _PREDICATE)
isnan = _unary("isnan", "Whether the value is NaN", _PREDICATE)
logical_not = _unary("logical_not", "`not x`", _PREDICATE)
negative = _unary("negative", "`-x`", ARITHMETIC)
positive = _unary("positive", "`+x`", ARITHMETIC)
real = _unary("real", "The real part", ARITHMETIC)
round = _unary("round", "The nearest integer, with ties going to the even one", ARITHMETIC)
sign = _unary("sign", "`x / abs(x)`, or zero at zero", ARITHMETIC)
signbit = _unary("signbit", "Whether the sign bit is set", _PREDICATE._replace(needs_floats=True))
square = _unary("square", "`x * x`", ARITHMETIC)
trunc = _unary("trunc", "The nearest integer towards zero", ARITHMETIC)

add = _binary("add", "`x1 + x2`")
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`", FLOATING)
bitwise_and = _binary("bitwise_and", "`x1 & x2`")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`")
bitwise_or = _binary("bitwise_or", "`x1 | x2`")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`")
copysign = _binary("copysign", "The magnitude of `x1` with the sign of `x2`", FLOATING)
divide = _binary("divide", "`x1 / x2`", FLOATING)
floor_divide = _binary("floor_divide", "`x1 // x2`", kernel=_floor_divide)
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow", FLOATING)
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow", FLOATING)
logical_and = _binary("logical_and", "`x1 and x2`", _PREDICATE)
logical_or = _binary("logical_or", "`x1 or x2`", _PREDICATE)
logical_xor = _binary("logical_xor", "Whether just one of `x1` and `x2` is true", _PREDICATE)
maximum = _binary("maximum", "The larger of `x1` and `x2`, or NaN if either is")
minimum = _binary("minimum", "The smaller of `x1` and `x2`, or NaN if either is")
multiply = _binary("multiply", "`x1 * x2`")
nextafter = _binary("nextafter", "The next float after `x1` towards `x2`", FLOATING._replace(widens=False))
pow = _binary("pow", "`x1 ** x2`", kernel=_pow)
remainder = _binary("remainder", "`x1 % x2`, with the sign of `x2`")
subtract = _binary("subtract", "`x1 - x2`")

equal = _binary("equal", "`x1 == x2`", COMPARED)
greater = _binary("greater", "`x1 > x2`", COMPARED)
greater_equal = _binary("greater_equal", "`x1 >= x2`", COMPARED)
less = _binary("less", "`x1 < x2`", COMPARED)
less_equal = _binary("less_equal", "`x1 <= x2`", COMPARED)
not_equal = _binary("not_equal", "`x1 != x2`", COMPARED)

# `maximum` and `minimum` again, for a derivative that goes to `x` alone where it meets the bound.
CLIP_BELOW = Primitive("clip_below", lambda xp, x, bound: xp.maximum(x, bound), ARITHMETIC)
CLIP_ABOVE = Primitive("clip_above", lambda xp, x, bound: xp.minimum(x, bound), ARITHMETIC)
# Both at once, for numbers as bounds. NumPy vectorises this, but not a `maximum` with a scalar.
CLIP_BETWEEN = Primitive("clip_between", lambda xp, x, *, low, high: xp.clip(x, low, high), WIDENED)
TANH_GRADIENT = Primitive("tanh_gradient", lambda xp, values, tanh: (1 - tanh * tanh) * values, FLOATING)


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
