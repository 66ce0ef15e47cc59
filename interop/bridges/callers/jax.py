"""Calls from JAX: one primitive, whose rules bind it again with a derived program."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from autodiff.compilation.xla import is_eager
from interop import to_jax
from interop.bridges.call import Call
from interop.bridges.callees.jax import aval_of
from interop.bridges.callees.jax_compiled import conjugated
from interop.bridges.callers import xla_callback
from interop.bridges.callers.caller import Caller, Result
from interop.bridges.programs import Program, Pullback, Pushforward, Recording
from interop.bridges.signature import Arrays, Positions, Spec, replaced, selected

with jax.core.eval_context():
    # JAX has no public way to declare an effect, but this one of its own is allowed under every transform.
    _EFFECTS = jax.make_jaxpr(lambda: jax.debug.callback(print))().effects

bridge_p = core.Primitive("bridge")
bridge_p.multiple_results = True


def bind(program: Program, operands: Arrays, like: Arrays | None = None) -> list[Any]:
    """`like` has the shapes of the outputs, which in eager code may depend on the data."""
    specs = program.outputs if like is None else map(Spec.of, like)
    return bridge_p.bind(*operands, program=program, avals=tuple(map(aval_of, specs)))


@bridge_p.def_impl
def _run_eagerly(*operands: Any, program: Program, avals: Any) -> list[Any]:
    outputs = CALLER.run(program, [jnp.asarray(operand) for operand in operands])
    if isinstance(program, Recording):
        outputs[-1] = jnp.asarray(np.asarray(outputs[-1]))  # on no device in particular, so that it can join any
    return outputs


@bridge_p.def_effectful_abstract_eval
def _describe(*operands: Any, program: Program, avals: Any) -> tuple[Any, Any]:
    return avals, _EFFECTS if xla_callback.must_run(program) else core.no_effects


def _differentiate(primals: Arrays, tangents: Arrays, *, program: Program, avals: Any) -> tuple[list[Any], list[Any]]:
    wanted = tuple(position for position, tangent in enumerate(tangents) if _is_nonzero(tangent))
    seeded = program.differentiable_outputs
    if not (wanted and seeded):
        outputs = bridge_p.bind(*primals, program=program, avals=avals)
        return outputs, [_zero_tangent(output) for output in outputs]
    recording = program.recording(wanted)
    outputs = bind(recording, primals, avals if recording is program else None)
    receipt = recording.receipt_among(primals, outputs)
    outputs = outputs[: len(avals)]
    operands = [receipt, *primals, *selected(tangents, wanted)]
    pushed = bind(program.jvp(wanted, seeded), operands, selected(outputs, seeded))
    return outputs, replaced([_zero_tangent(output) for output in outputs], seeded, pushed)


def _is_nonzero(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and jax.typeof(tangent).dtype != jax.dtypes.float0


def _zero_tangent(primal: Any) -> Any:
    return ad.Zero(jax.typeof(primal).to_tangent_aval())


def _transpose(cotangents: Arrays, *operands: Any, program: Program, avals: Any) -> list[Any]:
    """A linear function's transpose is its vjp, at any point."""
    linear = tuple(position for position, operand in enumerate(operands) if ad.is_undefined_primal(operand))
    used = tuple(position for position, cotangent in enumerate(cotangents) if _is_nonzero(cotangent))
    if not used:
        return [None] * len(operands)
    if not program.is_derivative:
        raise NotImplementedError(f"JAX cannot know that {program.name} is linear; use jax.vjp to transpose it")
    linear_avals = [operand.aval for operand in selected(operands, linear)]
    pullback: Pullback
    if isinstance(program, Pushforward) and linear[0] >= program.first_vector:  # which can use the kept graph
        wanted = tuple(program.wanted[position - program.first_vector] for position in linear)
        pullback = program.primal.vjp(wanted, tuple(selected(program.seeded, used)))
        point = list(operands[: program.first_vector])
    else:
        pullback = program.vjp(linear, used)
        point = [operands[0], *replaced(operands, linear, map(ad.zeros_like_aval, linear_avals))]
    gradients = bind(pullback, [*point, *conjugated(selected(cotangents, used))], linear_avals)
    return replaced([None] * len(operands), linear, conjugated(gradients))


def _batch(operands: Arrays, axes: Arrays, *, program: Program, avals: Any) -> tuple[list[Any], list[int | None]]:
    mapped = tuple(position for position, axis in enumerate(axes) if axis is not None)
    batches = [jnp.moveaxis(operands[position], axes[position], 0) for position in mapped]
    size = len(batches[0])
    with jax.core.eval_context():
        vectorized = program.vectorized(mapped, size) if size else None
    if vectorized is None:
        outputs = jax.lax.map(partial(_bind_row, program, avals, operands, mapped), batches)
        return outputs, [0] * len(outputs)
    output_axes: list[int | None] = [0] * len(avals)
    if isinstance(vectorized, Recording):
        output_axes[-1] = None
    return bind(vectorized, replaced(operands, mapped, batches)), output_axes


def _bind_row(program: Program, avals: Any, operands: Arrays, mapped: Positions, row: Arrays) -> list[Any]:
    return bridge_p.bind(*replaced(operands, mapped, row), program=program, avals=avals)


def _drop_unused(used_outputs: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """A forward pass whose receipt nobody reads, as under `jax.checkpoint`, need not keep its graph."""
    equation = rest[-1]  # JAX 0.12 passes one more argument before it
    program = equation.params["program"]
    if not any(used_outputs) and not equation.effects:
        return [False] * len(equation.invars), None
    if isinstance(program, Recording) and program.wanted and not used_outputs[-1]:
        equation = equation.replace(params=equation.params | {"program": program.plain.recording(())})
    return [True] * len(equation.invars), equation


def _split_known(trace: Any, *tracers: Any, **params: Any) -> list[Any]:
    """Under `grad`, JAX 0.10 moves what is the same in each step out of a `scan`, even if it has effects."""
    if xla_callback.must_run(params["program"]) and _is_hoisting_out_of_scan():
        tracers = tuple(map(trace.instantiate_const, tracers))
    return trace.default_process_primitive(bridge_p, tracers, params)


def _is_hoisting_out_of_scan() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_scan_known_hoisting":
        if frame.f_code is _differentiate.__code__:  # an outer `grad`, to which the forward pass has to stay known
            return False
        frame = frame.f_back
    return frame is not None


ad.primitive_jvps[bridge_p] = _differentiate
ad.primitive_transposes[bridge_p] = _transpose
batching.primitive_batchers[bridge_p] = _batch
pe.dce_rules[bridge_p] = _drop_unused
pe.custom_partial_eval_rules[bridge_p] = _split_known
mlir.register_lowering(bridge_p, xla_callback.lower, cacheable=False)


class JaxCaller(Caller):
    name = "jax"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_jax(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def is_plain(self, arrays: Arrays) -> bool:
        return is_eager()

    def samples(self, arrays: Arrays) -> list[Any]:
        values = [array.to_concrete_value() if self.is_tracked(array) else array for array in arrays]
        with jax.core.eval_context():
            return [None if value is None else jnp.asarray(value) for value in values]  # one may be a Python number

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        with jax.core.eval_context():
            return work()

    def apply(self, call: Call, arrays: Arrays) -> Any:
        return call.nest(bind(call, arrays))


CALLER = JaxCaller()
