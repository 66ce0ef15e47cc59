"""Functions written in JAX. Each program is compiled once."""

import functools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from interop import to_jax
from interop.bridges.callees.callee import Callee, Flat, Recorder, Runner
from interop.bridges.callees.jax_compiled import Linearization, compiled, conjugated, feed_for
from interop.bridges.callees.jax_residuals import is_key
from interop.bridges.signature import MAX_SIGNATURES, Arrays, Positions, Spec
from interop.bridges.traits import Study, Traits
from tensor.dlpack.dtypes import DTYPES


def aval_of(spec: Spec) -> Any:
    """The type that an array has in JAX. Without x64, 64-bit integers narrow, and wider floats are refused."""
    dtype = DTYPES[spec.dtype].numpy
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype and spec.is_differentiable:
        raise BufferError(
            f"JAX has no {spec.dtype} without x64; call jax.config.update('jax_enable_x64', True), "
            f"or cast the array to {narrowed} before it crosses the bridge"
        )
    return jax.core.ShapedArray(spec.shape, narrowed)


def _snapshot(constant: Any) -> Any:
    """A JAX array may share its memory too. A random key or a Ref cannot."""
    if isinstance(constant, jax.Ref) or is_key(constant):
        return constant
    return constant.copy() if isinstance(constant, jax.Array) else np.array(constant)


class JaxCallee(Callee):
    name = "jax"
    array_type = jax.Array
    is_traced = True

    def own(self, array: Any) -> Any:
        if is_key(array):
            return jax.random.key_data(array)
        return array if isinstance(array, jax.Array) else to_jax(array)

    def unwrap(self, array: Any) -> tuple[Any, Hashable]:
        return (jax.random.key_data(array), jax.random.key_impl(array)) if is_key(array) else (array, None)

    def rewrap(self, array: Any, wrapping: Any) -> Any:
        return jax.random.wrap_key_data(array, impl=wrapping)

    def study(
        self, watched: Flat, function: Flat, inputs: list[Spec], samples: Arrays, for_real: bool
    ) -> tuple[Flat, Traits, list[Any]]:
        types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in map(aval_of, inputs)]
        with Study(is_rehearsal=True, compiles_constants=True) as study:
            traced = jax.make_jaxpr(watched)(*types)
        if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
            raise TypeError("a bridged JAX function has captured a tracer in its closure; pass it as an argument")
        if any(spec.is_symbolic for spec in inputs):
            return jax.jit(watched, inline=True), study.traits, list(traced.out_avals)
        # Derivatives are compiled later, and must see the closure's arrays as they are now.
        with jax.core.eval_context():
            constants = list(map(_snapshot, traced.consts))
        function = functools.partial(jax.core.eval_jaxpr, traced.jaxpr, jax.block_until_ready(constants))
        return function, study.traits, list(traced.out_avals)

    def runner(self, function: Flat, traits: Traits, inputs: Sequence[Spec], is_derivative: bool) -> Runner:
        run, feeds = compiled(function, traits, inputs), [feed_for(spec) for spec in inputs]
        return lambda operands, loans: run(*map(operator.call, feeds, operands))

    def recorder(self, function: Flat, traits: Traits, inputs: Sequence[Spec], wanted: Positions) -> Recorder:
        if not any(spec.is_symbolic for spec in inputs):
            return Linearization(function, traits, inputs, wanted).record
        at_shapes = functools.lru_cache(MAX_SIGNATURES)(lambda specs: Linearization(function, traits, specs, wanted))
        return lambda operands, loans: at_shapes(tuple(map(Spec.of, operands))).record(operands, loans)

    def vjp(self, function: Flat, traits: Traits, primals: Arrays, cotangents: Arrays) -> list[Any]:
        _, pull_back = jax.vjp(function, *primals)
        return conjugated(pull_back(conjugated(cotangents)))

    def jvp(self, function: Flat, traits: Traits, primals: Arrays, tangents: Arrays) -> list[Any]:
        return jax.jvp(function, tuple(primals), tuple(tangents))[1]

    def vmap(self, function: Flat, traits: Traits, inputs: list[Spec], outputs: list[Spec], mapped: Positions) -> Flat:
        return jax.vmap(function, tuple(0 if position in mapped else None for position in range(len(inputs))))

    def magnitude(self, outputs: Arrays) -> float:
        return math.nan


CALLEE = JaxCallee()
