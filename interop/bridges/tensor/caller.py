"""Calls from the tape: an Operation whose rules record it again with a derived program."""

import sys
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from autodiff.compilation.scan import scan
from autodiff.tape.batching.mapping import call_with_rows
from autodiff.tape.operations import Derivatives, Operation, followed_among
from interop.bridges.core.call import Call
from interop.bridges.core.caller import Caller, Result
from interop.bridges.core.programs import Program
from interop.bridges.core.receipts import ForwardPass
from interop.bridges.core.signature import Arrays
from interop.conversions import to_tensor
from tensor.engine import storage
from tensor.engine.backends import TraceBackend
from tensor.engine.batches import all_rows, innermost_scope
from tensor.engine.recording import current_trace, seen_only_by, tell_other_threads, thread_state
from tensor.nests.splitting import Positions, present, replaced, selected
from tensor.ops.creation import zeros


def _is_transformed(tensors: Arrays) -> bool:
    """Whether a trace is under way, or some of the Tensors are batched."""
    return current_trace() is not None or any(map(storage.is_traced, tensors))


def _is_staged(tensors: Arrays) -> bool:
    """Whether ops on the Tensors go into a JAX trace."""
    return current_trace() is not None or any(storage.is_traced(all_rows(tensor)) for tensor in tensors)


def _values_of(tensors: Arrays) -> list[Any]:
    return list(map(storage.alias_of, tensors))


def _run(program: Program, tensors: Arrays) -> list[Any]:
    return CALLER.run(program, _values_of(tensors))


def _stage(program: Program, tensors: Arrays) -> list[Any]:
    """Inside a JAX trace, such as that of `autodiff.jit`, the caller is JAX."""
    from interop.bridges.jax.primitive import bind

    backend = current_trace() or TraceBackend()
    arrays = [backend.array_of(tensor) for tensor in tensors]
    if program.effects.are_possible:
        outputs = bind(program, arrays)
    else:  # JAX code, with no bridge inside it
        outputs = program.function(*arrays)
        if program.returns_receipt:
            outputs = [*outputs, backend.xp.zeros(program.outputs[-1].shape, "uint8")]
    return list(map(storage.traced_tensor if current_trace() is None else current_trace().tensor_of, outputs))


def _execute(program: Program, tensors: Arrays) -> list[Any]:
    """The outputs, unseen by recorders."""
    scope = innermost_scope(tensors)
    if scope is None:
        return _stage(program, tensors) if _is_staged(tensors) else _run(program, tensors)
    with seen_only_by():
        return call_with_rows(partial(_apply_to_rows, program), tensors, scope)


def _apply_to_rows(program: Program, operands: Arrays, mapped: Positions, size: int) -> list[Any]:
    """All at once if the callee can do that, and otherwise in order, so that each row has its own effects."""
    if not size:
        return [
            zeros((0, *spec.shape), dtype=spec.dtype, device=operands[mapped[0]].device) for spec in program.outputs
        ]
    vectorized = program.vectorized(mapped, size)
    if vectorized is not None:
        return apply_program(vectorized, operands)

    def step(_: None, rows: list[Any]) -> tuple[None, list[Any]]:
        return None, apply_program(program, replaced(operands, mapped, rows))

    return scan(step, None, selected(operands, mapped))[1]


def apply_program(program: Program, operands: Arrays) -> list[Any]:
    """Applies a program whose outputs are known, under any number of tapes and accumulators."""
    scope = innermost_scope(operands)
    if scope is not None and not scope.is_followed_inside(operands):
        return call_with_rows(partial(_apply_to_rows, program), operands, scope)
    followed = followed_among(operands)
    if not followed:
        return _execute(program, operands)
    recording = program.recording(followed)
    outputs = _execute(recording, operands)
    receipt = recording.receipt_among(operands, outputs)
    return _operation(program, followed, lambda: receipt, None).record(operands, outputs[: len(program.outputs)])


def _operation(
    program: Program, followed: Positions, receipt: Callable[[], Any], forward_pass: ForwardPass | None
) -> Operation:
    """The operation holds the pass, itself or through the receipt, so the graph lasts as long as the tape."""

    def vjp(inputs: Arrays, gradients: Derivatives, wanted: Positions) -> Derivatives:
        seeded, vectors = tuple(gradients), list(gradients.values())
        if forward_pass is not None and not (thread_state().recorders or _is_transformed(vectors)):
            pulled = program.pull_back(forward_pass, _values_of(inputs), seeded, vectors, False)
            used = present(pulled)
            wanted, pulled = selected(followed, used), CALLER.received(program, selected(pulled, used), inputs)
        else:
            wanted = program.connected(tuple(position for position in followed if position in wanted), seeded)
            pulled = apply_program(program.vjp(wanted, seeded), [receipt(), *inputs, *vectors]) if wanted else []
        return dict(zip(wanted, pulled, strict=True))

    def jvp(inputs: Arrays, tangents: Derivatives) -> Derivatives:
        seeded = program.differentiable_outputs
        pushed = apply_program(program.jvp(tuple(tangents), seeded), [receipt(), *inputs, *tangents.values()])
        return dict(zip(seeded, pushed, strict=True))

    return Operation(vjp, jvp, name=program.name.partition(" (")[0])


def _sample_of(tensor: Any) -> Any:
    """Its values, or those of its first row if it is batched, or None if it has none."""
    rows = storage.alias_of(all_rows(tensor))
    if storage.is_traced(rows) or 0 in rows.shape[: rows.ndim - tensor.ndim]:
        return None
    return rows if rows.ndim == tensor.ndim else rows[(0,) * (rows.ndim - tensor.ndim) + (...,)]


class TensorCaller(Caller):
    name = "tensor"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_tensor(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return storage.is_tracked(array)

    def is_transformed(self, arrays: Arrays) -> bool:
        return _is_transformed(arrays)

    def call_now(self, call: Call, arrays: Arrays) -> Any:
        followed = followed_among(arrays)
        if not followed:
            outputs = call.run(arrays)
            tensors = self.received(call, outputs, arrays)
            tell_other_threads(None, tuple(arrays), tuple(tensors))
            return call.nest(tensors, outputs)
        outputs, forward_pass = call.record(_values_of(arrays), followed)
        tensors = self.received(call, outputs, arrays)
        program = call.after_run(outputs)
        operation = _operation(program, followed, lambda: to_tensor(forward_pass.to_array()), forward_pass)
        return call.nest(operation.record(arrays, tensors), outputs)

    def apply(self, call: Call, arrays: Arrays) -> Any:
        if followed_among(arrays):
            call.require_differentiable(call.outputs, call.results)
        return call.nest(apply_program(call, arrays))

    def received(self, program: Program, outputs: Arrays, operands: Arrays) -> list[Any]:
        tensors = super().received(program, outputs, operands)
        if program.callee.is_traced:  # nothing else holds these JAX arrays, so the caller may write to them
            for tensor in tensors:
                storage.make_private(tensor)
        return tensors

    def samples(self, arrays: Arrays) -> list[Any]:
        return list(map(_sample_of, arrays))

    def present_trace(self) -> Hashable:
        if "jax" not in sys.modules:
            return None
        from interop.bridges.jax import caller as jax_caller

        return jax_caller.CALLER.present_trace()

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        if not _is_staged(arrays):
            return work()
        from interop.bridges.jax import caller as jax_caller

        return jax_caller.CALLER.outside_transforms(work, ())


CALLER = TensorCaller()
