"""Runs a trace in JAX, with torch's derivatives.

An op whose JAX form has the same derivative as torch's is left to JAX. Any other gets a custom rule, which is torch's
own backward pass for that op, traced and run here in turn. If the user has customised the backward pass, the whole
function gets such a rule. A rule is the *transpose* of the backward pass, so it serves forward mode too, and reverse
mode transposes it back.

Under a rule, and inside a decomposition, nodes run *bare*: with no rules and no stopped gradients.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax.custom_derivatives import SymbolicZero

from autodiff.compilation.xla_faults import FEWEST_UNSAFE_AXES, has_faulty_reductions
from interop.bridges.core.signature import jax_narrows
from interop.bridges.jax.compiled import conjugated
from interop.modules.translate import graph, ops
from interop.modules.translate.backward import Backward, Trace, why_no_forward_mode
from interop.modules.translate.decompositions import decomposition_of, trace_of
from interop.modules.translate.errors import Unsupported, refusal
from interop.modules.translate.graph import Node, Value, as_list, nodes_behind
from interop.modules.translate.linearity import is_linear
from interop.modules.translate.ops import jax_dtype
from interop.modules.translate.ops.reductions import axes_of
from interop.modules.translate.reverse_only import without_forward_mode
from interop.modules.translate.schemas import by_name
from interop.modules.translate.sharding import varying_alike
from interop.modules.translate.x64 import in_64_bits
from tensor.engine.jax_namespace import opaque
from tensor.nests.splitting import Positions, replaced, selected

_ONCE = "the backward pass is not differentiable, so torch has no second derivative either"


@contextlib.contextmanager
def _promoting() -> Iterator[None]:
    """The table broadcasts and mixes dtypes as torch does, whatever the caller allows in JAX code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@_promoting()
def run(inputs: Sequence[Value], arrays: Sequence[Any], outputs: Sequence[Value], is_bare: bool = False) -> list[Any]:
    known: dict[Any, Any] = dict(zip(inputs, arrays, strict=True))
    for node in nodes_behind(outputs, known):
        operands = [known[operand] for operand in node.operands]
        values = list(filter(None, node.outputs))
        try:
            if not jax_narrows() or not any(map(is_wide, [*node.operands, *values])):
                results = _run_node(node, is_bare, *operands)
            else:
                results = in_64_bits(functools.partial(_run_node, node, is_bare), *operands)
        except Unsupported as error:
            if node.line is None:  # it is part of a decomposition, so the op that the user called follows
                raise Unsupported(f"it needs {node.op}, and {error}") from None
            raise refusal(node.op, str(error), node.line) from None
        for value, result in zip(values, results, strict=True):
            known.setdefault(value, result)
    return [known[output] for output in outputs]


def is_wide(value: Value) -> bool:
    return value.dtype is not None and value.dtype.itemsize == (16 if value.dtype.is_complex else 8)


def _run_node(node: Node, is_bare: bool, *operands: Any) -> list[Any]:
    if isinstance(node.op, str):
        return [_run_marker(node, is_bare, *operands)]
    if not is_bare and any(value and value.is_active for value in node.outputs) and ops.needs_torchs_rule(node.op):
        node, arrays = _with_broadcast_operands(node, operands)
        return _with_forward_rule(trace_of(node), arrays, node)
    outputs = list(filter(None, node.outputs))
    if (translation := ops.translation_of(node.op)) is not None:
        results = _translated(translation, node, operands)
    elif all(operand.is_constant for operand in node.operands):
        results = [ops.as_array(tensor) for tensor in graph.fold(outputs)]
    else:
        parts = decomposition_of(node)
        results = run(parts.inputs, operands, parts.outputs, is_bare=True)
    return [_checked(result, value) for result, value in zip(results, outputs, strict=True)]


def _translated(translation: Any, node: Node, operands: Sequence[Any]) -> list[Any]:
    rank = max(len(value.shape) for value in (*node.operands, *node.outputs) if value is not None)
    can_crash = rank >= FEWEST_UNSAFE_AXES and not getattr(node.op, "is_view", False) and has_faulty_reductions()
    if can_crash and hasattr(node.op, "tags"):
        node, operands = _with_broadcast_operands(node, operands)
    remaining = map(opaque, operands) if can_crash else iter(operands)
    results = as_list(translation(node, *node.arguments(lambda _: next(remaining))))
    results = [result for result, value in zip(results, node.outputs, strict=True) if value is not None]
    return list(map(opaque, results)) if can_crash else results


def _with_broadcast_operands(node: Node, operands: Sequence[Any]) -> tuple[Node, Sequence[Any]]:
    """Lets an elementwise op have a slope for each element. With several dtypes, this could change the result's."""
    if torch.Tag.pointwise not in node.op.tags or len({operand.dtype for operand in node.operands}) > 1:
        return node, operands
    shape = next(filter(None, node.outputs)).shape
    args, kwargs = node.arguments(lambda operand: dataclasses.replace(operand, shape=shape))
    return Node(node.op, args, kwargs, node.outputs, node.line), [jnp.broadcast_to(x, shape) for x in operands]


def _checked(result: Any, value: Value) -> Any:
    if result is None:  # only a backward op that has no translation reads it
        return jnp.zeros(value.shape, jax_dtype(value.dtype))
    if jnp.shape(result) != value.shape:
        raise Unsupported(f"its translation gives shape {jnp.shape(result)} here, where torch gives {value.shape}")
    return result if value.dtype is None else ops.cast(result, jax_dtype(value.dtype))


def _run_marker(node: Node, is_bare: bool, *operands: Any) -> Any:
    if node.op == graph.CONSTANT:
        return jnp.asarray(ops.as_array(node.args[0]))
    if is_bare or node.op == graph.IDENTITY:
        return operands[0]
    if node.op == graph.STOP_GRADIENT:
        return jax.lax.stop_gradient(operands[0])
    if node.op == graph.STRAIGHT_THROUGH:
        return _straight_through(*varying_alike(operands))
    return _without_derivative(node.args[1], operands[0])


@jax.custom_jvp
def _straight_through(value: Any, other: Any) -> Any:
    return value


_straight_through.defjvp(lambda primals, tangents: (_straight_through(*primals), tangents[1]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _without_derivative(reason: str, value: Any) -> Any:
    return value


@_without_derivative.defjvp
def _refuse_derivative(reason: str, *_: Any) -> Any:
    raise refusal("this derivative", reason, None)


def with_torchs_backward(trace: Trace) -> Callable[[Sequence[Any]], list[Any]]:
    """Runs a trace whose backward pass the user has customised. That pass is traced now, as part of the snapshot."""
    try:
        can_transpose = _is_linear(trace.whole_backward())
    except Exception as error:  # a function that is only ever called needs no backward pass
        reason = f"tracing the backward pass raised {type(error).__name__}: {error}"
        return lambda arrays: without_any_derivative(trace, reason, arrays)
    obstacle = why_no_forward_mode(trace) if can_transpose else "its backward pass is not linear"
    if obstacle is None:
        return functools.partial(_with_forward_rule, trace)
    return lambda arrays: _with_reverse_rule(trace, [without_forward_mode(obstacle, array) for array in arrays])


def has_linear_backward(trace: Trace) -> bool:
    try:
        return _is_linear(trace.whole_backward())
    except NotImplementedError:
        return False


def without_any_derivative(trace: Trace, reason: str, arrays: Sequence[Any]) -> list[Any]:
    return run(trace.inputs, [_without_derivative(reason, array) for array in arrays], trace.outputs, is_bare=True)


def _is_linear(backward: Backward) -> bool:
    if backward.is_linear is None:
        inputs, outputs = backward.residuals + backward.cotangents, list(backward.gradients.values())
        with jax.enable_x64(True):
            types = [jax.ShapeDtypeStruct(value.shape, jax_dtype(value.dtype)) for value in inputs]
            traced = jax.make_jaxpr(lambda *arrays: run(inputs, arrays, outputs, is_bare=True))(*types)
        backward.is_linear = is_linear(traced, [value in backward.cotangents for value in inputs])
    return backward.is_linear


def _values_of(trace: Trace) -> Callable[..., list[Any]]:
    return lambda *arrays: varying_alike(run(trace.inputs, arrays, trace.outputs, is_bare=True), arrays)


def _with_forward_rule(trace: Trace, arrays: Sequence[Any], node: Node | None = None) -> list[Any]:
    """`node` is given if the trace is of that one op."""
    function = jax.custom_jvp(_values_of(trace))
    has_x64 = not jax_narrows()

    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        moving = tuple(at for at in trace.differentiable_inputs if not isinstance(tangents[at], SymbolicZero))
        try:
            with jax.enable_x64(has_x64):
                return _push_forward(trace, primals, tangents, moving, node)
        except (Unsupported, RuntimeError) as error:
            if node is None:
                raise
            reason = str(error).partition("\n")[0].removeprefix("cannot translate ")
            raise refusal(f"the derivative of {node.op}", reason, node.line) from None

    function.defjvp(rule, symbolic_zeros=True)
    return function(*varying_alike(arrays))


@_promoting()
def _push_forward(
    trace: Trace, primals: Sequence[Any], tangents: Sequence[Any], moving: Positions, node: Node | None
) -> tuple[list[Any], list[Any]]:
    seeded = trace.differentiable_outputs
    if not moving or not seeded:
        outputs = _with_forward_rule(trace, primals, node)
        return outputs, list(map(_zero_tangent, outputs))
    backward = trace.backward(seeded, moving)
    reached = [at for at in moving if at in backward.gradients]
    axes = _axes_summed_by(node, reached) if node is not None and reached and len(trace.outputs) == 1 else None
    if axes is None and not _is_linear(backward):
        return jax.jvp(
            lambda *moved: _with_reverse_rule(trace, replaced(primals, moving, moved)),
            selected(primals, moving),
            selected(tangents, moving),
        )
    results = _with_forward_rule(backward.forward, _as_differentiable_as(backward, primals), node)
    outputs, residuals = results[: len(trace.outputs)], results[len(trace.outputs) :]
    inputs, gradients = backward.residuals + backward.cotangents, selected(backward.gradients, reached)
    if axes is not None:
        slopes = run(inputs, [*residuals, _zeros_like(outputs[0]) + 1], gradients)
        # Where torch masks a gradient, as `clamp` does, not even NaN gets through. It would through a slope of zero.
        probes = run(inputs, [*residuals, _zeros_like(outputs[0]) + jnp.nan], gradients)
        unmasked = [jnp.where(probe == 0, 0, tangents[at]) for probe, at in zip(probes, reached, strict=True)]
        terms = list(map(jnp.multiply, slopes, unmasked))
        tangent = functools.reduce(jnp.add, terms).sum(axes).reshape(outputs[0].shape).astype(outputs[0].dtype)
        return outputs, [tangent]

    def pull_back(*cotangents: Any) -> list[Any]:
        found = run(inputs, [*residuals, *conjugated(cotangents)], gradients, is_bare=True)
        return varying_alike(conjugated(found), primals)

    _, transposed = jax.vjp(pull_back, *map(_zeros_like, selected(outputs, seeded)))
    return outputs, replaced(map(_zero_tangent, outputs), seeded, transposed(selected(tangents, reached)))


def _axes_summed_by(node: Node, reached: Sequence[int]) -> tuple[int, ...] | None:
    """For an op in which each element of an operand moves just one of the result, and None for any other.

    Its tangent is a product with its slopes. A transposed backward pass would give the same, except that it masks
    before it divides where the original masks after, and so turns the zero slope of a norm at zero into NaN.
    """
    (output, *others), operands = node.outputs, selected(node.operands, reached)
    if output is None or others or any(value.dtype.is_complex for value in (output, *operands)):
        return None
    if node.op.overloadpacket.__name__ in ("linalg_vector_norm", "norm", "std"):
        return axes_of(len(operands[0].shape), by_name(node.op, node.args, node.kwargs).get("dim"))
    is_elementwise = torch.Tag.pointwise in node.op.tags and all(value.shape == output.shape for value in operands)
    return () if is_elementwise else None


def _as_differentiable_as(backward: Backward, arrays: Sequence[Any]) -> Sequence[Any]:
    return arrays if backward.is_differentiable else [_without_derivative(_ONCE, array) for array in arrays]


def _zero_tangent(array: Any) -> Any:
    return SymbolicZero(jax.typeof(array).to_tangent_aval())


def _zeros_like(array: Any) -> Any:
    with jax.enable_x64(True):
        return varying_alike([jnp.zeros(array.shape, array.dtype)], [array])[0]


def _with_reverse_rule(trace: Trace, arrays: Sequence[Any]) -> list[Any]:
    """For a backward pass that is not linear, and so has no transpose. XLA merges its forward pass with the first."""
    function = jax.custom_vjp(_values_of(trace))

    def forward(*primals: Any) -> tuple[list[Any], list[Any]]:
        values = [primal.value for primal in primals]
        return function(*values), values

    def pull_back(primals: list[Any], cotangents: list[Any]) -> tuple[Any, ...]:
        seeded = tuple(at for at in trace.differentiable_outputs if not isinstance(cotangents[at], SymbolicZero))
        if not seeded:
            return (None,) * len(primals)
        backward = trace.backward(seeded, trace.differentiable_inputs)
        results = _with_reverse_rule(backward.forward, _as_differentiable_as(backward, primals))
        seeds = _as_differentiable_as(backward, conjugated(selected(cotangents, seeded)))
        operands = [*results[len(trace.outputs) :], *seeds]
        found = run(backward.residuals + backward.cotangents, operands, list(backward.gradients.values()))
        found = varying_alike(conjugated(found), primals)
        return tuple(replaced([None] * len(primals), list(backward.gradients), found))

    function.defvjp(forward, pull_back, symbolic_zeros=True)
    return function(*varying_alike(arrays))
