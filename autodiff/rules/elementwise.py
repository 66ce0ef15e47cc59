"""Derivatives of the elementwise chapter. At a kink or a tie they take the value that torch takes."""

import math
from typing import Any

from autodiff.rules.support import conjugate
from autodiff.rules.table import define, define_elementwise, define_linear, not_differentiable
from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.operand_rules import FLOATING
from tensor.engine.promotion import is_complex
from tensor.engine.recording import thread_state
from tensor.ops.checks import CHECKED
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import ASTYPE
from tensor.ops.elementwise import (
    TANH_GRADIENT,
    abs,
    copysign,
    cos,
    cosh,
    exp,
    imag,
    log,
    real,
    round,
    sign,
    sin,
    sinh,
    sqrt,
)
from tensor.ops.nn import SIGMOID
from tensor.ops.searching import WHERE

# `x1 - x2`, but zero between equal infinities.
GAP = Primitive("gap", lambda xp, x1, x2: xp.where(x1 == x2, xp.zeros_like(x1), x1 - x2), FLOATING)
# A copy of `values`, whose derivative by `size` is NaN where that is zero, and zero elsewhere.
UNDEFINED_SLOPE = Primitive("undefined_slope", lambda values, size: +values)


def not_smooth_at_zero(gradient: Tensor, size: Tensor) -> Tensor:
    """For the gradient of a norm, which is zero by convention where `size` is.

    The next derivative there depends on what the norm goes into, so any number could be wrong, and it becomes NaN.
    """
    return UNDEFINED_SLOPE(gradient, size) if thread_state().recorders else gradient


def _nan_at_zero(g: Tensor, size: Tensor) -> Tensor:
    """The NaN is masked before the product, or the next derivative would find it at every point."""
    return WHERE(size == 0, g, 0) * WHERE(size == 0, FULL_LIKE(g, (), math.nan, g.dtype), 0)


def _one_at_zero(x: Tensor) -> Tensor:
    """A safe divisor. Masking only the quotient would leave a NaN for the next derivative to find."""
    return WHERE(x == 0, 1, x)


def _divided_by_norm(numerator: Tensor, size: Tensor) -> Tensor:
    """The quotient, for a numerator that is zero where `size` is."""
    return not_smooth_at_zero(numerator / _one_at_zero(size), size)


def _abs_gradient(g: Tensor, x: Tensor) -> Tensor:
    is_curved = thread_state().recorders and is_complex(x.dtype)
    return not_smooth_at_zero(sign(x) * g, abs(x)) if is_curved else sign(x) * g


def _power_by_base(g: Tensor, x1: Tensor, x2: Any) -> Tensor:
    if isinstance(x2, Tensor):
        return g * x2 * WHERE((x2 == 0) & (x1 == 0), 1, x1) ** (x2 - 1)
    if x2 == 0:
        return FULL_LIKE(g, g.shape, 0, g.dtype)
    return g * x2 * (x1 if x2 == 2 else x1 ** (x2 - 1))


def _power_by_exponent(g: Tensor, x1: Any, x2: Tensor, out: Tensor) -> Tensor:
    if not isinstance(x1, Tensor):
        x1 = FULL_LIKE(out, (), x1, out.dtype)
    return g * out * log(WHERE((x1 == 0) & (real(x2) >= 0), 1, x1))


def _share_of_extreme(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return WHERE(loses, 0, WHERE(ties, g * 0.5, g))


def _sign_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    if not is_complex(x.dtype):
        return FULL_LIKE(g, g.shape, 0, g.dtype)
    return _divided_by_norm(out * 1j * imag(conjugate(out) * g), abs(x))


def _remainder_by_divisor(g: Tensor, x1: Any, x2: Any, out: Tensor) -> Tensor:
    """`-(x1 // x2) * g`, without the slow floor division. A remainder that equals its divisor may be infinite."""
    return WHERE(out == x2, 1, round((out - x1) / x2)) * g


def _share_of_sum(g: Tensor, x: Any, other: Any) -> Tensor:
    """`g * exp(x) / (exp(x) + exp(other))`."""
    return SIGMOID(GAP(x, other)) * g


define_elementwise("acos", lambda g, x: -g / sqrt(1 - x * x))
define_elementwise("acosh", lambda g, x: g / (sqrt(x - 1) * sqrt(x + 1)))
define_elementwise("asin", lambda g, x: g / sqrt(1 - x * x))
define_elementwise("asinh", lambda g, x: g / sqrt(x * x + 1))
define_elementwise("atan", lambda g, x: g / (x * x + 1))
define_elementwise("atanh", lambda g, x: g / (1 - x * x))
define_elementwise("cos", lambda g, x: -sin(x) * g)
define_elementwise("cosh", lambda g, x: sinh(x) * g)
define_elementwise("exp", lambda g, out: g * out)
define_elementwise("expm1", lambda g, x: exp(x) * g)
define_elementwise("log", lambda g, x: g / x)
define_elementwise("log1p", lambda g, x: g / (x + 1))
define_elementwise("log2", lambda g, x: g / (x * math.log(2)))
define_elementwise("log10", lambda g, x: g / (x * math.log(10)))
define_elementwise("negative", lambda g: -g)
define_elementwise("positive", lambda g: g)
define_elementwise(CHECKED, lambda g: g, None)
define_elementwise("reciprocal", lambda g, out: -(out * out) * g)
define_elementwise("sin", lambda g, x: cos(x) * g)
define_elementwise("sinh", lambda g, x: cosh(x) * g)
define_elementwise("sqrt", lambda g, out: g / (out * 2))
define_elementwise("square", lambda g, x: g * x * 2)
define_elementwise("tan", lambda g, out: (out * out + 1) * g)
define_elementwise("tanh", lambda g, out: TANH_GRADIENT(g, out))
define_elementwise(
    TANH_GRADIENT, lambda g, tanh: TANH_GRADIENT(g, tanh), lambda g, values, tanh: values * tanh * -2 * g
)

define_elementwise("add", lambda g: g, lambda g: g)
define_elementwise("subtract", lambda g: g, lambda g: -g)
define_elementwise(GAP, lambda g: g, lambda g: -g)
define_elementwise("multiply", lambda g, x2: g * x2, lambda g, x1: g * x1)
define_elementwise("divide", lambda g, x2: g / x2, lambda g, x2, out: -(out / x2) * g)
define_elementwise("pow", _power_by_base, _power_by_exponent)
define_elementwise("remainder", lambda g: g, _remainder_by_divisor)
define_elementwise("nextafter", lambda g: g, None)
define_elementwise("copysign", lambda g, x1, out: g * sign(x1) * copysign(1, out), None)
define_elementwise(
    "hypot", lambda g, x1, out: _divided_by_norm(g * x1, out), lambda g, x2, out: _divided_by_norm(g * x2, out)
)
define_elementwise("logaddexp", lambda g, x1, x2: _share_of_sum(g, x1, x2), lambda g, x1, x2: _share_of_sum(g, x2, x1))
define_elementwise(
    "atan2",
    lambda g, x1, x2: _divided_by_norm(g * x2, x1 * x1 + x2 * x2),
    lambda g, x1, x2: _divided_by_norm(-g * x1, x1 * x1 + x2 * x2),
)
define_elementwise(
    "maximum",
    lambda g, x1, x2: _share_of_extreme(g, x1 < x2, x1 == x2),
    lambda g, x1, x2: _share_of_extreme(g, x2 < x1, x1 == x2),
)
define_elementwise(
    "minimum",
    lambda g, x1, x2: _share_of_extreme(g, x1 > x2, x1 == x2),
    lambda g, x1, x2: _share_of_extreme(g, x2 > x1, x1 == x2),
)
define_elementwise(
    "clip_below", lambda g, x, bound: WHERE(x >= bound, g, 0), lambda g, x, bound: WHERE(x < bound, g, 0)
)
define_elementwise(
    "clip_above", lambda g, x, bound: WHERE(x <= bound, g, 0), lambda g, x, bound: WHERE(x > bound, g, 0)
)
define_elementwise("clip_between", lambda g, x, low, high: WHERE((x >= low) & (x <= high), g, 0))

define_elementwise(UNDEFINED_SLOPE, not_smooth_at_zero, _nan_at_zero)
define("abs", _abs_gradient)
define("sign", _sign_gradient)
define_linear("conj", lambda g: conjugate(g))
define_linear("real", lambda g: g)
define_linear("imag", lambda g: g * 1j)
define_linear(WHERE, None, lambda g, condition: WHERE(condition, g, 0), lambda g, condition: WHERE(condition, 0, g))
define_linear(ASTYPE, lambda g: g)

# Steps have a derivative of zero wherever they have one. It is a connected zero, as in torch, and not None.
for _step in ("ceil", "floor", "round", "trunc"):
    define_elementwise(_step, lambda g: FULL_LIKE(g, g.shape, 0, g.dtype))

not_differentiable("floor_divide", "isfinite", "isinf", "isnan", "signbit")
not_differentiable("equal", "greater", "greater_equal", "less", "less_equal", "not_equal")
not_differentiable("logical_and", "logical_not", "logical_or", "logical_xor")
not_differentiable("bitwise_and", "bitwise_invert", "bitwise_or", "bitwise_xor")
not_differentiable("bitwise_left_shift", "bitwise_right_shift")
