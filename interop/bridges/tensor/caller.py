"""Calls from the tape: an Operation whose rules record it again with a derived program."""

from collections.abc import Callable, Hashable
from typing import Any

from autodiff.tape.operations import Derivatives, Operation, followed_among
from interop.bridges.core.call import Call
from interop.bridges.core.caller import Caller, Result
from interop.bridges.core.programs import Program
from interop.bridges.core.receipts import ForwardPass
from interop.bridges.core.signature import Arrays
from interop.conversions import to_tensor
from tensor.engine import storage
from tensor.engine.backends import TraceBackend
from tensor.engine.recording import current_trace, tell_other_threads, thread_state
from tensor.nests.splitting import Positions, present, selected


def _is_traced(tensors: Arrays) -> bool:
    return current_trace() is not None or any(map(storage.is_traced, tensors))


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
    return [storage.traced_tensor(output, backend.device) for output in outputs]


def apply_program(program: Program, operands: Arrays) -> list[Any]:
    """Applies a program whose outputs are known, under any number of tapes and accumulators."""
    execute = _stage if _is_traced(operands) else _run
    followed = followed_among(operands)
    if not followed:
        return execute(program, operands)
    recording = program.recording(followed)
    outputs = execute(recording, operands)
    receipt = recording.receipt_among(operands, outputs)
    return _operation(program, followed, lambda: receipt, None).record(operands, outputs[: len(program.outputs)])


def _operation(
    program: Program, followed: Positions, receipt: Callable[[], Any], forward_pass: ForwardPass | None
) -> Operation:
    """The operation holds the pass, itself or through the receipt, so the graph lasts as long as the tape."""

    def vjp(inputs: Arrays, gradients: Derivatives, wanted: Positions) -> Derivatives:
        seeded, vectors = tuple(gradients), list(gradients.values())
        if forward_pass is not None and not (thread_state().recorders or _is_traced(vectors)):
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


class TensorCaller(Caller):
    name = "tensor"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_tensor(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return storage.is_tracked(array)

    def is_transformed(self, arrays: Arrays) -> bool:
        return _is_traced(arrays)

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
        return [None if storage.is_traced(array) else storage.alias_of(array) for array in arrays]

    def present_trace(self) -> Hashable:
        from interop.bridges.jax import caller as jax_caller

        return jax_caller.CALLER.present_trace()

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        if not _is_traced(arrays):
            return work()
        from interop.bridges.jax import caller as jax_caller

        return jax_caller.CALLER.outside_transforms(work, ())


CALLER = TensorCaller()
