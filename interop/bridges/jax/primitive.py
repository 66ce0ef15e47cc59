"""A program as one JAX primitive, whose rules bind it again with a derived program.

JAX takes an equation without effects to be pure. A function that seems pure declares none, since an effect slows every
jitted call down. The rules here still keep it from being merged, moved or repeated, in case it has effects after all.
"""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core, source_info_util
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from interop.bridges.core.programs import Program, Pullback, Pushforward, Recording
from interop.bridges.core.signature import Arrays
from interop.bridges.jax.callback import lower
from interop.bridges.jax.compiled import aval_of, conjugated
from interop.bridges.jax.placement import placed_like, typed_like, uniformly_typed
from interop.bridges.jax.private import keep_in_loops
from interop.conversions import to_jax
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, replaced, selected

with jax.core.eval_context():
    # JAX has no public way to declare an effect, but this one of its own is allowed under every transform.
    _EFFECTS = jax.make_jaxpr(lambda: jax.debug.callback(print))().effects
source_info_util.register_exclusion(str(Path(__file__).parent.parent))  # so that JAX names the user's line

bridge_p = core.Primitive("bridge")
bridge_p.multiple_results = True


def bind(program: Program, operands: Arrays, like: Arrays | None = None) -> list[Any]:
    """`like` has the shapes of the outputs, which in eager code may depend on the data."""
    avals = tuple(map(aval_of, program.outputs if like is None else map(Spec.of, like)))
    return bridge_p.bind(*uniformly_typed(operands), program=program, avals=avals)


def is_compiling() -> bool:
    """Whether ops go into a program, rather than run at once under an eager `grad` or `vmap`."""
    return isinstance(jax.lax.iota("int8", 0), jax.core.Tracer)


def finished(operands: Arrays) -> list[Any]:
    """The operands, once computed. That may take another bridged call, so we must not wait while we hold the lock."""
    return [x.block_until_ready() if hasattr(x, "block_until_ready") else jnp.asarray(x) for x in operands]


@bridge_p.def_impl
def _run_eagerly(*operands: Any, program: Program, avals: Any) -> list[Any]:
    arrays = finished(operands)
    outputs = program.run(arrays)
    if not program.returns_receipt:
        return placed_like(program, outputs, arrays)
    # A receipt is on no device in particular, so that it can join any, and its memory keeps the graph alive.
    return [*placed_like(program, outputs[:-1], arrays), to_jax(outputs[-1])]


@bridge_p.def_effectful_abstract_eval
def _describe(*operands: Any, program: Program, avals: Any) -> tuple[Any, Any]:
    has_effects = not (program.is_derivative or program.effects.seems_pure)
    return typed_like(operands, avals), _EFFECTS if has_effects else frozenset()


def _differentiate(primals: Arrays, tangents: Arrays, *, program: Program, avals: Any) -> tuple[list[Any], list[Any]]:
    wanted = tuple(position for position, tangent in enumerate(tangents) if _is_nonzero(tangent))
    seeded = program.differentiable_outputs
    if not (wanted and seeded):
        outputs = bind(program, primals, avals)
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


def _transpose(cotangents: Arrays, *operands: Any, program: Program, **_: Any) -> list[Any]:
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
    if not mapped:
        return bind(program, operands, avals), [None] * len(avals)
    batches = [jnp.moveaxis(operands[position], axes[position], 0) for position in mapped]
    size = len(batches[0])
    vectorized = program.vectorized(mapped, size) if size else None
    bind_row = partial(_bind_row, program, avals, operands, mapped)
    if vectorized is not None:
        outputs = bind(vectorized, replaced(operands, mapped, batches))
    elif is_compiling() or not size:
        outputs = jax.lax.map(bind_row, uniformly_typed(batches))
    else:  # `lax.map` would compile at every call
        rows = map(bind_row, zip(*map(jnp.unstack, uniformly_typed(batches)), strict=True))
        outputs = list(map(jnp.stack, zip(*rows, strict=True)))
    return outputs, [0] * len(outputs)


def _bind_row(program: Program, avals: Any, operands: Arrays, mapped: Positions, row: Arrays) -> list[Any]:
    return bind(program, replaced(operands, mapped, row), avals)


def _drop_unused(used_outputs: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """A forward pass always runs, but keeps no graph if nobody reads its receipt."""
    equation = rest[-1]  # JAX 0.12 passes one more argument before it
    if equation.params["program"].is_derivative and not any(used_outputs):
        return [False] * len(equation.invars), None
    return [True] * len(equation.invars), equation if any(used_outputs[-1:]) else _without_graph(equation)


def _split_checkpoint(saveable: Any, unknown: Arrays, at_hand: Arrays, equation: Any) -> Any:
    """`jax.checkpoint` must not repeat a forward pass. One that seems pure drops its graph, for a checked rerun.

    Returns the equation for each of the two passes, whether each output is unknown and at hand in the second, and the
    operands to save for that.
    """
    count, program = len(equation.outvars), equation.params["program"]
    if any(unknown):
        operands = [x for x, is_at_hand in zip(equation.invars, at_hand, strict=True) if not is_at_hand]
        return None, equation, [True] * count, [True] * count, [x for x in operands if type(x) is not core.Literal]
    if (
        program.effects.seems_pure
        and saveable(bridge_p, *[x.aval for x in equation.invars], **equation.params) is not True
    ):
        equation = _without_graph(equation)
    return equation, None, [False] * count, [False] * count, []


def _without_graph(equation: Any) -> Any:
    program = equation.params["program"]
    if not (isinstance(program, Recording) and program.wanted):
        return equation
    return equation.replace(params=equation.params | {"program": program.plain.recording(())})


ad.primitive_jvps[bridge_p] = _differentiate
ad.primitive_transposes[bridge_p] = _transpose
batching.primitive_batchers[bridge_p] = _batch
pe.dce_rules[bridge_p] = _drop_unused
pe.partial_eval_jaxpr_custom_rules[bridge_p] = _split_checkpoint
_STAYS_IN_LOOPS = keep_in_loops(lambda each: each.primitive is bridge_p and not each.params["program"].is_derivative)
mlir.register_lowering(bridge_p, partial(lower, stays_in_loops=_STAYS_IN_LOOPS), cacheable=False)
