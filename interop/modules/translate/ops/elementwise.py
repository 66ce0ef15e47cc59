"""Ops that treat each element by itself."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax
from jax.scipy import special

from interop.modules.translate.errors import Unsupported
from interop.modules.translate.graph import Node
from interop.modules.translate.ops.table import (
    Array,
    cast,
    chosen,
    compute_dtype,
    differentiate_decompositions,
    exact_quotient,
    maximum,
    minimum,
    translates,
)
from interop.modules.translate.sharding import varying_alike
from tensor.engine.jax_namespace import EXPONENTIALS, jax_namespace


def promoting(names: str, torchs_rule: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Enters a function whose operands are first cast to the dtype of the result, which torch has worked out."""

    def enter(function: Callable[..., Any]) -> Any:
        def promoted(*operands: Any, out: Any, **options: Any) -> Array:
            return function(*[_promoted(operand, out.dtype) for operand in operands], **options)

        translates(names, torchs_rule=torchs_rule)(promoted)
        return function

    return enter


def _promoted(operand: Any, dtype: Any) -> Array:
    if operand is None:
        return None
    return cast(cast(operand, dtype) if jnp.ndim(operand) else operand, compute_dtype(dtype))


def common_dtype(first: Any, second: Any) -> Any:
    """torch ranks an array above a scalar array, and that above a Python number."""

    def stand_in(x: Any) -> Any:
        is_array = isinstance(x, jax.Array)
        return torch.empty([0] * min(x.ndim, 1), dtype=getattr(torch, x.dtype.name), device="meta") if is_array else x

    return jnp.dtype(str(torch.result_type(stand_in(first), stand_in(second))).removeprefix("torch."))


def _comparing(function: Callable[[Array, Array], Array]) -> Callable[[Any, Any], Array]:
    return lambda x, y: function(cast(x, common_dtype(x, y)), cast(y, common_dtype(x, y)))


def _unless_integer(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x) if jnp.issubdtype(x.dtype, jnp.inexact) else x


for _name in EXPONENTIALS:
    promoting(_name)(getattr(jax_namespace(), _name))
for _name in ["log", "log2", "log10", "log1p", "sqrt", "reciprocal", "sin", "cos", "tan"]:
    promoting(_name)(getattr(jnp, _name))
for _name in ["asin", "acos", "atan", "tanh", "asinh", "acosh", "atanh", "gcd", "lcm"]:
    promoting(_name)(getattr(jnp, _name))
for _name in ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "logical_and", "logical_or", "logical_xor"]:
    promoting(_name)(getattr(jnp, _name))
for _name in ["rsqrt", "erf", "erfc", "lgamma"]:
    promoting(_name)(getattr(lax, _name))
for _name in ["fmax", "fmin", "atan2", "hypot", "copysign", "logaddexp", "logaddexp2"]:
    promoting(_name, torchs_rule=True)(getattr(jnp, _name))
for _name in ["isnan", "isinf", "signbit", "logical_not"]:
    translates(_name)(getattr(jnp, _name))
for _name in ["floor", "ceil", "trunc"]:
    translates(_name)(_unless_integer(getattr(jnp, _name)))
for _name in ["eq", "ne", "lt", "le", "gt", "ge"]:
    translates(_name)(_comparing(lambda x, y, name=f"__{_name}__": getattr(x, name)(y)))  # type: ignore[misc]

promoting("neg _neg_view")(jnp.negative)
promoting("mul prims::mul")(jnp.multiply)
promoting("sigmoid")(lax.logistic)
promoting("silu")(jax.nn.silu)
promoting("relu")(lambda x: jnp.where(x <= 0, 0, x))
promoting("erfinv")(lax.erf_inv)
promoting("bitwise_left_shift __lshift__")(jnp.left_shift)
promoting("bitwise_right_shift __rshift__")(jnp.right_shift)
promoting("maximum", torchs_rule=True)(maximum)
promoting("minimum", torchs_rule=True)(minimum)
promoting("remainder", torchs_rule=True)(jnp.remainder)
promoting("nextafter", torchs_rule=True)(jnp.nextafter)
promoting("fmod", torchs_rule=True)(jnp.fmod)
promoting("i0", torchs_rule=True)(special.i0)
promoting("special_i0e", torchs_rule=True)(special.i0e)
promoting("special_i1", torchs_rule=True)(special.i1)
promoting("special_i1e", torchs_rule=True)(special.i1e)
promoting("special_ndtri", torchs_rule=True)(special.ndtri)
promoting("igamma", torchs_rule=True)(special.gammainc)
promoting("igammac", torchs_rule=True)(special.gammaincc)
promoting("polar", torchs_rule=True)(lambda radius, angle: radius * jnp.exp(1j * angle))
translates("abs", torchs_rule=True)(jnp.abs)
translates("angle", widens=True, torchs_rule=True)(lambda x: jnp.angle(x if jnp.iscomplexobj(x) else x + 0.0 * x))
translates("complex")(lambda real, imaginary: lax.complex(*jnp.broadcast_arrays(real, imaginary)))
translates("_conj _conj_physical conj_physical")(jnp.conj)
translates("frexp", torchs_rule=True)(jnp.frexp)
differentiate_decompositions("addcmul addcdiv lerp")


@promoting("add")
def _add(x: Array, y: Array, factor: Any = None, *, alpha: Any = 1) -> Array:
    """The overloads for a number have `alpha` by position."""
    if factor is None and alpha == 1:
        return x + y
    return x + y * (cast(alpha, y.dtype) if factor is None else factor)


@promoting("sub")
def _subtract(x: Array, y: Array, factor: Any = None, *, alpha: Any = 1) -> Array:
    return x - y if factor is None and alpha == 1 else _add(x, -y, factor, alpha=alpha)


@promoting("rsub")
def _subtract_from(x: Array, y: Array, factor: Any = None, *, alpha: Any = 1) -> Array:
    return _subtract(y, x, factor, alpha=alpha)


@translates("div")
def _divide(x: Any, y: Any, *, rounding_mode: str | None = None, out: Any) -> Array:
    """A quotient by a whole number is often rounded to an index. The reciprocal of a power of two is exact."""
    if isinstance(y, jax.Array):
        needs_care = jnp.issubdtype(y.dtype, jnp.integer)
    else:
        needs_care = not isinstance(y, complex) and y % 1 == 0 and abs(math.frexp(y)[0]) != 0.5
    x, y = _promoted(x, out.dtype), _promoted(y, out.dtype)
    if rounding_mode is not None:
        return _rounded_quotient(x, y, rounding_mode)
    return exact_quotient(x, y) if needs_care else x / y


@promoting("floor_divide")
def _rounded_quotient(x: Array, y: Array, rounding_mode: str = "floor") -> Array:
    x, y = map(lax.stop_gradient, jnp.broadcast_arrays(x, y))
    if jnp.issubdtype(x.dtype, jnp.integer):
        return x // y if rounding_mode == "floor" else lax.div(x, y)
    return jnp.where(y == 0, x / y, x // y) if rounding_mode == "floor" else jnp.trunc(exact_quotient(x, y))


@translates("pow.Tensor_Scalar")
def _power_of_number(x: Array, exponent: Any, *, out: Any) -> Array:
    x = _promoted(x, out.dtype)
    if exponent in (0.5, -0.5):
        return lax.sqrt(x) if exponent > 0 else lax.rsqrt(x)
    if exponent in range(-64, 65):
        return x if x.dtype == jnp.bool_ and exponent else x ** int(exponent.real)
    return x ** cast(exponent, x.dtype)


@promoting("pow", torchs_rule=True)
def _power(x: Array, exponent: Array) -> Array:
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return x**exponent
    result = jnp.ones(jnp.broadcast_shapes(x.shape, exponent.shape), x.dtype)
    is_fraction = (exponent < 0) & (abs(x) != 1)
    for bit in range(8 * x.dtype.itemsize - 1):  # `jnp.power` reads only the lowest six bits
        result, x = jnp.where((exponent >> bit) & 1, result * x, result), x * x
    return jnp.where(is_fraction, 0, result)


@translates("sign sgn", torchs_rule=True)
def _sign(x: Array) -> Array:
    if x.dtype == jnp.bool_:
        return x
    return jnp.sign(x) if jnp.iscomplexobj(x) else jnp.where(jnp.isnan(x), 0, jnp.sign(x))


@translates("round", widens=True)
def _round(x: Array, *, decimals: int = 0) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    scale = 10.0 ** abs(decimals)
    return jnp.rint(x * scale) / scale if decimals >= 0 else jnp.rint(x / scale) * scale


@promoting("clamp", torchs_rule=True)
def _clamp(x: Array, lowest: Array, highest: Array) -> Array:
    x = x if lowest is None else maximum(x, lowest)
    return x if highest is None else minimum(x, highest)


@translates("where.self")
def _where(condition: Array, x: Array, y: Array, *, out: Any, node: Node) -> Array:
    x, y = chosen(cast(x, out.dtype), condition, node.args[1]), chosen(cast(y, out.dtype), ~condition, node.args[2])
    return jnp.where(condition, x, y)


@translates("masked_fill")
def _masked_fill(x: Array, mask: Array, value: Any, *, node: Node) -> Array:
    return jnp.where(mask, chosen(cast(value, x.dtype), mask, node.args[2]), x)


@translates("gelu", widens=True)
def _gelu(x: Array, *, approximate: str) -> Array:
    return jax.nn.gelu(x) if approximate == "tanh" else 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


@translates("hardshrink_backward softshrink_backward")
def _shrink_backward(gradient: Array, x: Array, threshold: float) -> Array:
    return jnp.where(abs(x) <= threshold, 0, gradient)


@promoting("digamma", torchs_rule=True)
def _digamma(x: Array) -> Array:
    return jnp.where(x == 0, -1 / x, lax.digamma(x))


@promoting("special_zeta", torchs_rule=True)
def _zeta(power: Array, start: Array) -> Array:
    """XLA's is wrong for a start below -9 or so, so the terms with a negative base are added up here."""
    power, start = varying_alike(jnp.broadcast_arrays(power, start))
    is_pole = (start <= 0) & (start == jnp.floor(start))

    def add_term(state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, base = state
        return jnp.where(base < 0, total + base**-power, total), jnp.where(base < 0, base + 1, base)

    first = jnp.zeros_like(start), jnp.where(is_pole, 1, start)
    total, base = lax.while_loop(lambda state: (state[1] < 0).any(), add_term, first)
    return jnp.where(is_pole & (power >= 1), jnp.inf, total + lax.zeta(power, base))


@translates("polygamma", torchs_rule=True)
def _polygamma(order: int, x: Array, *, out: Any) -> Array:
    x = _promoted(x, out.dtype)
    return -((-1.0) ** order) * math.factorial(order) * _zeta(cast(order + 1, x.dtype), x) if order else _digamma(x)


@promoting("special_erfcx", torchs_rule=True)
def _erfcx(x: Array) -> Array:
    """Where erfc would underflow, its asymptotic series is exact to the last digit."""
    series = jnp.ones_like(x)
    for term in range(8, 0, -1):
        series = 1 - series * (2 * term - 1) / (2 * x * x)
    is_large = x > (20 if x.dtype.itemsize == 8 else 5)
    return jnp.where(is_large, series / (x * math.sqrt(math.pi)), jnp.exp(x * x) * lax.erfc(x))


@translates("_to_copy prims::convert_element_type clone alias lift_fresh lift_fresh_copy prims::view_of prims::clone")
def _copy(x: Array, *_: Any) -> Array:
    return x


@translates("copy fill")
def _fill(x: Array, source: Any, non_blocking: bool = False) -> Array:
    source = cast(source, x.dtype)
    return jnp.broadcast_to(source.reshape(source.shape[max(source.ndim - x.ndim, 0) :]), x.shape)


@translates("view.dtype")
def _view_as_dtype(x: Array, dtype: Any, *, out: Any) -> Array:
    if out.dtype == jnp.bool_:
        raise Unsupported("a byte other than 0 or 1 is no valid bool in JAX")
    return lax.stop_gradient(x).view(out.dtype)


translates("zero")(lambda x: jnp.zeros_like(x))
