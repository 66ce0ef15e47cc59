"""Refuses forward mode, with a reason, and leaves reverse mode as it is."""

import functools
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# The identity on a tangent. Reverse mode only transposes it, and forward mode has to run or batch it.
_tangent_p = Primitive("reverse_only")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_forward_mode(reason: str, array: Any) -> Any:
    return array


@without_forward_mode.defjvp
def _push_forward(reason: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    return without_forward_mode(reason, *primals), _tangent_p.bind(*tangents, reason=reason)


def _refuse(*_: Any, reason: str) -> NoReturn:
    raise TypeError(f"this translation has no forward-mode derivative, since {reason}; use jax.grad or jax.jacrev")


_tangent_p.def_impl(_refuse)
_tangent_p.def_abstract_eval(lambda tangent, reason: tangent)
mlir.register_lowering(_tangent_p, _refuse)
batching.primitive_batchers[_tangent_p] = _refuse
ad.deflinear2(_tangent_p, lambda cotangent, _, reason: [cotangent])
