"""Computes in 64 bits while JAX's x64 mode is off.

Turning the mode on around some ops is not enough: JAX differentiates, batches and lowers them later, outside that
block, and narrows what those rules create. So the ops go inside a primitive, each of whose rules turns the mode on
again. It lowers to the ops themselves.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from interop.modules.translate.sharding import varying_alike, zeros_of
from tensor.nests.splitting import replaced, selected

_call_p = Primitive("in_64_bits")
_call_p.multiple_results = True
# JAX 0.12 would ask for a rule that expands the composite ops in the jaxpr. Running or lowering it does that.
setattr(_call_p, "is_high", lambda *_, **__: False)  # noqa: B010


def in_64_bits(function: Callable[..., Sequence[Any]], *arrays: Any) -> list[Any]:
    """`function(*arrays)` with x64 on. The function must hold no tracer."""
    with jax.enable_x64(True):
        operands = varying_alike(arrays)
        return _call_p.bind(*operands, jaxpr=jax.make_jaxpr(lambda *xs: list(function(*xs)))(*operands))


def _run(*arrays: Any, jaxpr: Any) -> list[Any]:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*arrays)


def _lower(context: Any, *operands: Any, jaxpr: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(jaxpr_as_fun(jaxpr), multiple_results=True)(context, *operands)


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], jaxpr: Any) -> Any:
    outputs = in_64_bits(jax.vmap(jaxpr_as_fun(jaxpr), tuple(axes)), *arrays)
    return outputs, [0] * len(outputs)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], jaxpr: Any) -> Any:
    """The tangents' call computes the outputs again, and XLA merges the two."""
    moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    inexact = [place for place, aval in enumerate(jaxpr.out_avals) if jnp.issubdtype(aval.dtype, jnp.inexact)]
    count = len(primals)

    def push_forward(*arrays: Any) -> list[Any]:
        def function(*moved: Any) -> list[Any]:
            return selected(jaxpr_as_fun(jaxpr)(*replaced(arrays[:count], moving, moved)), inexact)

        return jax.jvp(function, selected(arrays, moving), list(arrays[count:]))[1]

    with jax.enable_x64(True):
        outputs = _call_p.bind(*primals, jaxpr=jaxpr)
        zeros = [ad.Zero(aval.to_tangent_aval()) for aval in jaxpr.out_avals]
    found = in_64_bits(push_forward, *primals, *selected(tangents, moving)) if inexact else []
    return outputs, replaced(zeros, inexact, found)


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any) -> list[Any]:
    linear = [place for place, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    fixed = [place for place in range(len(operands)) if place not in linear]
    seeded = [place for place, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    nothing = [None] * len(operands)

    def pull_back(*arrays: Any) -> Any:
        def function(*moved: Any) -> list[Any]:
            inputs = replaced(replaced(nothing, fixed, arrays[: len(fixed)]), linear, moved)
            return selected(jaxpr_as_fun(jaxpr)(*inputs), seeded)

        zeros = [zeros_of(jaxpr.in_avals[place]) for place in linear]
        return jax.vjp(function, *zeros)[1](list(arrays[len(fixed) :]))

    if not seeded:
        return nothing
    return replaced(nothing, linear, in_64_bits(pull_back, *selected(operands, fixed), *selected(cotangents, seeded)))


_call_p.def_impl(_run)
_call_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_call_p, _lower)
batching.primitive_batchers[_call_p] = _batch
ad.primitive_jvps[_call_p] = _jvp
ad.primitive_transposes[_call_p] = _transpose
