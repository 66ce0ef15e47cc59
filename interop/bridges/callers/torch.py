"""Calls from PyTorch: an autograd.Function whose rules apply it again with a derived program."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import torch
from torch.autograd import forward_ad

from interop import to_torch
from interop.bridges.call import Call
from interop.bridges.callees.torch_graph import is_transformed
from interop.bridges.callers.caller import Caller, Result
from interop.bridges.callers.torch_rows import is_batch, over_rows
from interop.bridges.programs import Program, Recording
from interop.bridges.signature import Arrays, Positions, Spec, jax_narrows, present, replaced, selected
from interop.bridges.turns import turn

Execute = Callable[[Program, Arrays], list[Any]]


def _private_transform_check() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or torch._C._is_tracing()


def _private_check_works() -> bool:
    seen = []

    def look(row: torch.Tensor) -> torch.Tensor:
        seen.append(_private_transform_check())
        return row

    try:
        torch.vmap(look)(torch.empty(1))
        with nullcontext() if _private_transform_check() else forward_ad.dual_level():
            seen.append(_private_transform_check())
    except (AttributeError, RuntimeError):
        return False
    return all(seen)


def _assume_transform() -> bool:
    """torch has no public way to ask, and the path for transforms is right for plain calls too."""
    return True


under_transform = _private_transform_check if _private_check_works() else _assume_transform


def dtype_of(spec: Spec, program: Program) -> torch.dtype:
    is_narrowed = spec.dtype == "int32" and program.callee.name == "jax" and jax_narrows()
    return torch.int64 if is_narrowed else getattr(torch, spec.dtype)


def _widened(program: Program, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    for position in program.int32_outputs:
        tensors[position] = tensors[position].to(dtype_of(program.outputs[position], program))
    return tensors


def _needing_gradient(tensors: Arrays) -> Positions:
    if not torch.is_grad_enabled():
        return ()
    return tuple([position for position, tensor in enumerate(tensors) if tensor.requires_grad])


def _wanted_gradients(ctx: Any, skipped: int) -> Positions:
    return tuple([position for position, is_needed in enumerate(ctx.needs_input_grad[skipped:]) if is_needed])


def step(execute: Execute, program: Program, operands: Arrays) -> list[Any]:
    """Applies a program under any of torch's transforms."""
    recording = program.recording(_needing_gradient(operands))
    return list(_Step.apply(execute, recording, *operands)[: len(program.outputs)])


def _multiply(execute: Execute, derivative: Program, point: Arrays, vectors: Arrays) -> list[Any]:
    if any(map(is_batch, vectors)):
        return over_rows(lambda *rows: step(execute, derivative, [*point, *rows]), vectors)
    return step(execute, derivative, [*point, *vectors])


def _pull_back(
    execute: Execute, program: Program, receipt: Any, operands: Arrays, wanted: Positions, cotangents: Arrays
) -> list[Any]:
    seeded = tuple(position for position in present(cotangents) if program.outputs[position].is_differentiable)
    if not (seeded and wanted):
        return [None] * len(operands)
    gradients = _multiply(execute, program.vjp(wanted, seeded), [receipt, *operands], selected(cotangents, seeded))
    return replaced([None] * len(operands), wanted, gradients)


class _Step(torch.autograd.Function):
    """A program with a receipt among its operands or outputs."""

    @staticmethod
    def forward(execute: Execute, program: Program, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(execute(program, operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.execute, ctx.program, *operands = inputs
        receipt = ctx.program.receipt_among(operands, output)
        ctx.save_for_backward(receipt, *operands)
        ctx.save_for_forward(receipt, *operands)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        receipt, *operands = ctx.saved_tensors
        wanted = _wanted_gradients(ctx, 2)
        return None, None, *_pull_back(ctx.execute, ctx.program, receipt, operands, wanted, cotangents)

    @staticmethod
    def jvp(ctx: Any, _execute: None, _program: None, *tangents: Any) -> tuple[Any, ...]:
        program = ctx.program
        wanted = tuple(position for position in present(tangents) if program.inputs[position].is_differentiable)
        seeded = program.differentiable_outputs
        pushed = _multiply(ctx.execute, program.jvp(wanted, seeded), ctx.saved_tensors, selected(tangents, wanted))
        return tuple(replaced([None] * len(program.outputs), seeded, pushed))

    @staticmethod
    def vmap(info: Any, axes: Any, execute: Execute, program: Program, *operands: Any) -> tuple[Any, Any]:
        mapped = present(axes[2:])
        batches = [operands[position].movedim(axes[2 + position], 0) for position in mapped]
        vectorized = program.vectorized(mapped, int(info.batch_size))
        output_axes: list[int | None] = [0] * len(program.outputs)
        if vectorized is None:
            rows = [step(execute, program, replaced(operands, mapped, row)) for row in zip(*batches, strict=True)]
            return tuple(torch.stack(column) for column in zip(*rows, strict=True)), tuple(output_axes)
        if isinstance(vectorized, Recording):
            output_axes[-1] = None
        return tuple(step(execute, vectorized, replaced(operands, mapped, batches))), tuple(output_axes)


class _Bridged(torch.autograd.Function):
    """A forward pass under plain autograd. Its node holds the callee's graph, which therefore needs no ticket."""

    @staticmethod
    def forward(ctx: Any, recording: Recording, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs, pull_back, receipt = recording.start(operands)
        ctx.forward_pass = [recording, receipt, pull_back]
        ctx.save_for_backward(*operands)
        if len(outputs) > 1:
            ctx.set_materialize_grads(False)
        copy = None if recording.callee.is_traced else True
        return tuple(_widened(recording, [to_torch(output, copy=copy) for output in outputs]))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        operands = ctx.saved_tensors
        recording, receipt, pull_back = ctx.forward_pass
        ctx.forward_pass[2] = None  # frees the residuals; a second backward pass reruns the forward one
        seeded = present(cotangents)
        vectors = selected(cotangents, seeded)
        if pull_back is None or torch.is_grad_enabled() or under_transform() or any(map(is_batch, vectors)):
            receipt = to_torch(receipt.to_array())
            return None, *_pull_back(CALLER.run, recording, receipt, operands, recording.wanted, cotangents)
        gradients: list[Any] = [None] * (1 + len(operands))
        if seeded:
            copy = None if recording.callee.is_traced else True
            for position, gradient in zip(recording.wanted, pull_back(operands, seeded, vectors, None), strict=True):
                gradients[1 + position] = to_torch(gradient, copy=copy)
        return tuple(gradients)


class TorchCaller(Caller):
    name = "torch"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_torch(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return (array.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(array).tangent is not None

    def is_plain(self, arrays: Arrays) -> bool:
        return not (under_transform() or _needing_gradient(arrays))

    def samples(self, arrays: Arrays) -> list[Any]:
        return [array if _has_values(array) else None for array in arrays]

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        """torch's transforms and modes belong to their thread."""
        if not (under_transform() or torch.compiler.is_compiling()):
            return work()
        jax = sys.modules.get("jax")
        if jax is not None:
            work = jax.enable_x64(jax.config.jax_enable_x64)(work)
        with turn.passed_on(), ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(work).result()

    def run(self, program: Program, arrays: Arrays) -> list[Any]:
        return _widened(program, super().run(program, arrays))

    def apply(self, call: Call, arrays: Arrays) -> Any:
        if under_transform():
            return call.nest(step(self.run, call, arrays))
        return call.nest_eagerly(_record, arrays)


def _has_values(tensor: torch.Tensor) -> bool:
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_ordinary and not is_transformed(tensor)


def _record(call: Call, tensors: Arrays) -> Arrays:
    return _Bridged.apply(call.recording(_needing_gradient(tensors)), *tensors)


CALLER = TorchCaller()
