"""Calls from the tape: an Operation whose rules record it again with a derived program."""

import weakref
from collections.abc import Callable
from typing import Any

from autodiff.custom import Operation
from interop import to_tensor
from interop.bridges.call import Call
from interop.bridges.callers.caller import Caller, Result
from interop.bridges.programs import Program, Recording
from interop.bridges.receipts import Receipt, kept_graphs
from interop.bridges.signature import Arrays, present, replaced, selected
from tensor.engine import storage
from tensor.engine.backends import TraceBackend
from tensor.engine.recording import current_trace, thread_state


def _is_traced(tensors: Arrays) -> bool:
    return current_trace() is not None or any(map(storage.is_traced, tensors))


def _stage(program: Program, tensors: Arrays) -> list[Any]:
    """Inside a JAX trace, such as that of `autodiff.jit`, the caller is JAX."""
    from interop.bridges.callers import jax as jax_caller

    backend = current_trace() or TraceBackend()
    arrays = [backend.array_of(tensor) for tensor in tensors]
    if program.callee.is_traced and not program.traits.slots:
        outputs = program.function(*arrays)
        if isinstance(program, Recording):
            outputs = [*outputs, backend.xp.asarray(Receipt().to_array())]
    else:
        outputs = jax_caller.bind(program, arrays)
    return [storage.traced_tensor(output, backend.device) for output in outputs]


def step(program: Program, operands: Arrays) -> list[Any]:
    """Applies a program under any number of tapes and accumulators."""
    is_traced = _is_traced(operands)
    execute = _stage if is_traced else CALLER.run
    followed = tuple([position for position, tensor in enumerate(operands) if storage.is_tracked(tensor)])
    if not followed:
        return execute(program, operands)
    recording = program.recording(followed)
    outputs = execute(recording, operands)
    receipt, count = recording.receipt_among(operands, outputs), len(program.outputs)

    def pull_back(inputs: Arrays, gradients: Arrays, needed: list[bool]) -> list[Any]:
        wanted, seeded = tuple(position for position in followed if needed[position]), present(gradients)
        pulled = step(program.vjp(wanted, seeded), [receipt, *inputs, *selected(gradients, seeded)])
        return replaced([None] * len(inputs), wanted, pulled)

    def push_forward(inputs: Arrays, tangents: Arrays) -> list[Any]:
        wanted, seeded = present(tangents), program.differentiable_outputs
        pushed = step(program.jvp(wanted, seeded), [receipt, *inputs, *selected(tangents, wanted)])
        return replaced([None] * count, seeded, pushed)

    operation = Operation(pull_back, push_forward, name=program.name)
    if recording is not program and not is_traced:
        weakref.finalize(operation, kept_graphs.take, Receipt.from_array(receipt, 0).ticket)
        return operation.record(operands, outputs[:-1])
    return operation.record(operands, outputs[:count])


class TensorCaller(Caller):
    name = "tensor"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_tensor(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return storage.is_tracked(array)

    def is_plain(self, arrays: Arrays) -> bool:
        return not (_is_traced(arrays) or (thread_state().recorders and any(map(storage.is_tracked, arrays))))

    def samples(self, arrays: Arrays) -> list[Any]:
        return [None if storage.is_traced(array) else storage.alias_of(array) for array in arrays]

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        if not _is_traced(arrays):
            return work()
        from interop.bridges.callers import jax as jax_caller

        return jax_caller.CALLER.outside_transforms(work, ())

    def run(self, program: Program, arrays: Arrays) -> list[Any]:
        outputs = super().run(program, arrays)
        if program.callee.is_traced:  # nothing else holds these JAX arrays, so the caller may write to them
            for output in outputs:
                storage.make_private(output)
        return outputs

    def apply(self, call: Call, arrays: Arrays) -> Any:
        return call.nest(step(call, arrays)) if _is_traced(arrays) else call.nest_eagerly(step, arrays)


CALLER = TensorCaller()
