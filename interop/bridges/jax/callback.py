"""Runs a program from inside a compiled JAX function, on XLA's own buffers, be they on the host or on a device."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.mlir import ir

from interop.bridges.core.callee import Runner
from interop.bridges.core.locks import locked, this_thread
from interop.bridges.core.programs import Program, Recording
from interop.bridges.core.reruns import run_if_pure
from interop.bridges.core.signature import Arrays
from interop.bridges.jax.buffers import as_tensors, give_back, write_all
from interop.bridges.jax.private import lower_callback
from interop.conversions import to_tensor
from tensor.engine.array import Tensor
from tensor.nests.specs import Spec

_TOKEN = jax.core.ShapedArray((1,), np.uint8)
_TOKEN_ELEMENTS = 4096  # a larger output should not stay alive only to be a token
_GIVES_TOKEN = "tensorferry.gives_token"
_NARROWED = {("int64", "int32"), ("uint64", "uint32")}

_HOISTED = "and this release of JAX would move it out of a loop; upgrade JAX"
_ON_SEVERAL_DEVICES = (
    "so it cannot run on several devices, whose calls come in no fixed order. Pass it random numbers as an argument, "
    "and return what it updates, as a module's `apply_stateful` does, or call it in eval mode"
)


def _refusal(program: Program, reason: str) -> Exception:
    return NotImplementedError(f"{program.effects.name} is random or updates a buffer, {reason}")


def _without_effects(program: Program, reason: str, run: Runner, operands: Arrays) -> list[Any]:
    outputs = locked(run_if_pure, program.effects, run, operands)
    if outputs is None:
        raise _refusal(program, reason)
    return outputs


class _Callback:
    """Runs a program from input buffers into output buffers, and checks all that was assumed when it was compiled."""

    def __init__(self, program: Program, first_result: int, why_pure: str | None, line: str) -> None:
        self._program = program
        self._operand_count = len(program.inputs)
        self._first_result = first_result
        run = program.run_and_keep if isinstance(program, Recording) else program.run
        self._run = run if why_pure is None else partial(_without_effects, program, why_pure, run)
        self._title = f"{program.name}, called at {line}," if line else program.name

    def run(self, execution: Any, *buffers: Any) -> tuple[()]:
        """The buffers are the operands, any token, and then the results."""
        effects, operands = self._program.effects, as_tensors(buffers[: self._operand_count], execution)
        if effects.modules and not self._program.is_derivative and effects.changed_mode():
            raise RuntimeError(
                f"{self._title} was switched between train() and eval() after JAX had compiled it. Switch it back "
                "for this call, and use another jitted function, or a static argument, for the other mode."
            )
        was_in_callback = this_thread.is_in_callback
        try:
            this_thread.is_in_callback = True
            write_all(self._run(operands), buffers[self._first_result :], execution, self._narrowed)
        finally:
            this_thread.is_in_callback = was_in_callback
            give_back(operands)
        return ()

    def _narrowed(self, values: Tensor, destination: Tensor) -> Tensor:
        actual, expected = Spec.of(values), Spec.of(destination)
        if actual.shape != expected.shape:
            raise ValueError(
                f"{self._title} returned shape {actual.shape} where JAX was compiled for {expected.shape}. "
                "Inside jit, a shape cannot depend on the data."
            )
        if (actual.dtype, expected.dtype) not in _NARROWED:
            raise TypeError(f"{self._title} returned {actual.dtype} where JAX was compiled for {expected.dtype}")
        try:
            return to_tensor(values, dtype=destination.dtype)
        except BufferError:
            raise BufferError(f"a result of {self._title} does not fit {expected.dtype}; turn on JAX's x64") from None


def _previous_token() -> list[tuple[Any, Any]]:
    """The token that the last ordered call in the block being built has produced, and its type, if there is one."""
    for operation in reversed(list(ir.InsertionPoint.current.block.operations)):
        if _GIVES_TOKEN in operation.attributes:
            token = operation.results[len(operation.results) - 1]
            dtype = np.dtype(ir.StringAttr(operation.attributes[_GIVES_TOKEN]).value)
            return [(token, jax.core.ShapedArray(tuple(token.type.shape), dtype))]
    return []


def _device_count(axis_context: Any) -> int:
    mesh = getattr(axis_context, "mesh", None)  # inside a `shard_map`
    return getattr(axis_context, "num_devices", 1) if mesh is None else mesh.size


def _is_manual(axis_context: Any) -> bool:
    """Whether each device runs the code as written. XLA cannot partition a call with side effects by itself."""
    return hasattr(axis_context, "mesh") and set(axis_context.manual_axes) == set(axis_context.mesh.axis_names)


def lower(context: Any, *operands: Any, program: Program, avals: Any, stays_in_loops: bool) -> list[Any]:
    """Forward passes run in the order written, or a seed would not reproduce the random numbers that they may draw.

    JAX's ordered effects would do that, but after one exception they fail every later call on the thread. So each such
    call takes an output of the one before as one more operand. That token is its last output, or a byte added for it.
    """
    why_pure = None if stays_in_loops else _HOISTED
    if _device_count(context.module_context.axis_context) > 1:
        why_pure = _ON_SEVERAL_DEVICES
    if program.is_derivative:
        why_pure = None
    elif why_pure is not None and program.effects.advances_state:
        raise _refusal(program, why_pure)
    is_ordered = not program.is_derivative and (why_pure is None or _is_manual(context.module_context.axis_context))
    tokens = _previous_token() if is_ordered else []
    results = list(context.avals_out)
    if is_ordered and not (results and 0 < results[-1].size <= _TOKEN_ELEMENTS):
        results.append(_TOKEN)
    context = context.replace(avals_in=[*context.avals_in, *[aval for _, aval in tokens]], avals_out=results)
    line = source_info_util.summarize(source_info_util.SourceInfo(context.traceback, context.name_stack))
    callback = _Callback(program, len(operands) + len(tokens), why_pure, line)
    outputs = lower_callback(context, callback.run, [*operands, *[token for token, _ in tokens]], is_ordered)
    if is_ordered:
        outputs[-1].owner.attributes[_GIVES_TOKEN] = ir.StringAttr.get(results[-1].dtype.name)
    return list(outputs[: len(avals)])
