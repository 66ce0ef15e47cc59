"""Calls from PyTorch: an autograd.Function whose rules apply it again with a derived program."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.autograd import forward_ad

from interop.bridges.core.call import Call
from interop.bridges.core.caller import Caller, Result
from interop.bridges.core.locks import unlocked
from interop.bridges.core.programs import Program
from interop.bridges.core.signature import Arrays, jax_narrows
from interop.bridges.torch import private
from interop.bridges.torch.legacy_vmap import is_batch, over_rows
from interop.conversions import to_torch
from tensor.nests.specs import Spec
from tensor.nests.splitting import Positions, present, replaced, selected

Execute = Callable[[Program, Arrays], list[Any]]


def dtype_of(spec: Spec, program: Program) -> torch.dtype:
    is_narrowed = spec.dtype == "int32" and program.callee.name == "jax" and jax_narrows()
    return torch.int64 if is_narrowed else getattr(torch, spec.dtype)


def _needing_gradient(tensors: Arrays) -> Positions:
    positions = []
    if torch.is_grad_enabled():
        for position, tensor in enumerate(tensors):  # a comprehension would take twice as long
            if tensor.requires_grad:
                positions.append(position)
    return tuple(positions)


def _wanted_gradients(ctx: Any, skipped: int) -> Positions:
    return tuple([position for position, is_needed in enumerate(ctx.needs_input_grad[skipped:]) if is_needed])


def apply_program(execute: Execute, program: Program, operands: Arrays) -> list[Any]:
    """Applies a program under any of torch's transforms."""
    recording = program.recording(_needing_gradient(operands))
    return list(_Apply.apply(execute, recording, *operands)[: len(program.outputs)])


def _multiply(execute: Execute, derivative: Program, point: Arrays, vectors: Arrays) -> list[Any]:
    if any(map(is_batch, vectors)):
        return over_rows(lambda *rows: apply_program(execute, derivative, [*point, *rows]), vectors)
    return apply_program(execute, derivative, [*point, *vectors])


def _pull_back(
    execute: Execute, program: Program, receipt: Any, operands: Arrays, wanted: Positions, cotangents: Arrays
) -> list[Any]:
    seeded = tuple(position for position in present(cotangents) if program.outputs[position].is_differentiable)
    wanted = program.connected(wanted, seeded) if seeded and wanted else ()
    if not wanted:
        return [None] * len(operands)
    gradients = _multiply(execute, program.vjp(wanted, seeded), [receipt, *operands], selected(cotangents, seeded))
    return replaced([None] * len(operands), wanted, gradients)


class _Apply(torch.autograd.Function):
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
        output_axes = (0,) * len(program.outputs)
        if vectorized is None and info.batch_size == 0:
            empty = [torch.empty((0, *spec.shape), dtype=dtype_of(spec, program)) for spec in program.outputs]
            return tuple(tensor.to(batches[0].device) for tensor in empty), output_axes
        if vectorized is None:
            rows = [
                apply_program(execute, program, replaced(operands, mapped, row)) for row in zip(*batches, strict=True)
            ]
            return tuple(torch.stack(column) for column in zip(*rows, strict=True)), output_axes
        return tuple(apply_program(execute, vectorized, replaced(operands, mapped, batches))), output_axes


class _Recorded(torch.autograd.Function):
    """Joins a forward pass that has just run to plain autograd. The node holds the callee's graph."""

    @staticmethod
    def forward(ctx: Any, recorded: tuple[Any, ...], *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.program, ctx.forward_pass, outputs = recorded
        ctx.save_for_backward(*operands)
        if len(outputs) > 1:
            ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        operands, program, forward_pass = ctx.saved_tensors, ctx.program, ctx.forward_pass
        seeded = present(cotangents)
        vectors = selected(cotangents, seeded)
        if torch.is_grad_enabled() or private.under_transform() or any(map(is_batch, vectors)):
            receipt = to_torch(forward_pass.to_array())
            return None, *_pull_back(CALLER.run, program, receipt, operands, forward_pass.wanted, cotangents)
        gradients: list[Any] = [None] * (1 + len(operands))
        if seeded:
            is_last = not private.retains_graph()
            pulled = program.pull_back(forward_pass, operands, seeded, vectors, is_last)
            if is_last:
                ctx.forward_pass = None
            copy = None if program.callee.is_traced else True
            for position, gradient in zip(forward_pass.wanted, pulled, strict=True):
                if gradient is not None:
                    gradients[1 + position] = to_torch(gradient, copy=copy)
        return tuple(gradients)


_join = private.direct_apply(_Recorded)


class TorchCaller(Caller):
    name = "torch"

    def receive(self, array: Any, copy: bool | None = None) -> Any:
        return to_torch(array, copy=copy)

    def is_tracked(self, array: Any) -> bool:
        return (array.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(array).tangent is not None

    def is_transformed(self, arrays: Arrays) -> bool:
        return private.under_transform()

    def call_now(self, call: Call, arrays: Arrays) -> Any:
        wanted = _needing_gradient(arrays)
        if not wanted:
            return super().call_now(call, arrays)
        outputs, forward_pass = call.record(arrays, wanted)
        tensors = self.received(call, outputs, arrays)
        return call.nest(_join((call.after_run(outputs), forward_pass, tensors), *arrays), outputs)

    def apply(self, call: Call, arrays: Arrays) -> Any:
        if private.is_making_fx() or torch.jit.is_tracing():
            raise NotImplementedError(
                f"make_fx, torch.jit.trace and torch.func.linearize cannot record {call.name}; "
                "use torch.compile or torch.func.jvp"
            )
        call.require_differentiable(call.outputs, call.results)
        return call.nest(apply_program(_run_in_grad_mode if torch.is_grad_enabled() else self.run, call, arrays))

    def received(self, program: Program, outputs: Arrays, operands: Arrays) -> list[Any]:
        if not program.callee.is_traced:
            return super().received(program, outputs, operands)
        tensors = list(map(to_torch, outputs))
        for position in program.int32_outputs:
            tensors[position] = tensors[position].to(dtype_of(program.outputs[position], program))
        return tensors

    def samples(self, arrays: Arrays) -> list[Any]:
        return [array if _has_values(array) else None for array in arrays]

    def outside_transforms(self, work: Callable[[], Result], arrays: Arrays) -> Result:
        """torch's transforms and modes belong to their thread."""
        if not (private.under_transform() or torch.compiler.is_compiling()):
            return work()
        jax = sys.modules.get("jax")
        if jax is not None:
            work = jax.enable_x64(jax.config.jax_enable_x64)(work)
        with ThreadPoolExecutor(1) as elsewhere:
            return unlocked(elsewhere.submit(torch.set_grad_enabled(torch.is_grad_enabled())(work)).result)


def _run_in_grad_mode(program: Program, operands: Arrays) -> list[Any]:
    """A Function's forward pass turns gradients off, which would hide that the closure has a tensor that needs one."""
    with torch.enable_grad():
        return CALLER.run(program, operands)


def _has_values(tensor: torch.Tensor) -> bool:
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_ordinary and not private.is_transformed(tensor)


CALLER = TorchCaller()
