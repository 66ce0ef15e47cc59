"""Runs a program from inside a compiled JAX function, on XLA's own buffers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, buffer_callback
from jax.extend.mlir import ir
from jax.interpreters import mlir

from interop.bridges.programs import Program, Recording
from interop.bridges.signature import Arrays
from interop.bridges.turns import turn

_as_ndarray = Buffer.__array__
_LINK = jax.core.ShapedArray((1,), np.uint8)
_LINKED = "tensorferry.linked"


def must_run(program: Program) -> bool:
    """Whether XLA must neither merge, move nor drop a call. One that reads values may have a shape to refuse."""
    traits = program.traits
    return not program.is_derivative and (not traits.is_pure or traits.reads_values or traits.leaves_torch)


def _filler(program: Program, avals: Any) -> Callable[[Arrays, Arrays], None]:
    """A function that runs the program on input buffers, into output buffers."""
    callee, traits = program.callee, program.traits
    has_receipt = isinstance(program, Recording)
    shapes = [aval.shape for aval in (avals[:-1] if has_receipt else avals)]

    def write_receipt(destination: Any, receipt: np.ndarray) -> None:
        if type(destination) is np.ndarray:
            destination[...] = receipt
        else:
            callee.write(destination, callee.own(receipt))

    def fill(inputs: Arrays, destinations: Arrays) -> None:
        if traits.modes and not program.is_derivative and traits.changed_mode():
            raise RuntimeError(
                f"{program.name} was switched between train() and eval() after JAX had compiled it. Switch it back "
                "for this call, and use another jitted function, or a static argument, for the other mode."
            )
        loans: list[Any] = []
        outputs = program.run(inputs, loans)
        for position, shape in enumerate(shapes):
            if outputs[position].shape != shape:
                raise ValueError(
                    f"{program.name} returned shape {tuple(outputs[position].shape)} where JAX was compiled for "
                    f"{shape}. Inside jit, a shape cannot depend on the data."
                )
            callee.write(destinations[position], outputs[position])
        if has_receipt:
            write_receipt(destinations[len(shapes)], outputs[-1])
        if loans:
            del outputs
            callee.recall(loans)

    return fill


def _on_stream(context: Any, buffer: Any) -> AbstractContextManager[Any]:
    """Has torch queue its kernels behind XLA's."""
    import torch

    _, device = buffer.__dlpack_device__()
    return torch.cuda.stream(torch.cuda.ExternalStream(context.stream, device))


def _previous_link() -> list[Any]:
    """The link that the last ordered call in the block being built has produced, if there is one."""
    for operation in reversed(list(ir.InsertionPoint.current.block.operations)):
        if _LINKED in operation.attributes:
            return [operation.results[len(operation.results) - 1]]
    return []


def lower(context: Any, *operands: Any, program: Program, avals: Any) -> list[Any]:
    """Calls that draw random numbers have to run in the order written, or a seed would not reproduce them.

    JAX's ordered effects would do that, but after one exception they fail every later call on the thread. So each such
    call gets one more output, which the next takes as one more operand.
    """
    is_ordered = must_run(program)
    if program.traits.slots and is_ordered and getattr(context.module_context.axis_context, "num_devices", 1) > 1:
        raise NotImplementedError(
            f"{program.name} is random or has state, so it cannot be compiled for several devices"
        )
    fill, count = _filler(program, avals), len(operands)
    is_on_host = tuple(context.module_context.platforms) == ("cpu",)

    def callback(execution: Any, destinations: Arrays, *inputs: Any) -> None:
        turn.callbacks += 1
        try:
            if is_on_host:
                return fill(list(map(_as_ndarray, inputs[:count])), list(map(_as_ndarray, destinations)))
            with _on_stream(execution, inputs[0]) if program.callee.name == "torch" else nullcontext():
                return fill(inputs[:count], destinations)
        finally:
            turn.callbacks -= 1

    links = _previous_link() if is_ordered else []
    results = [*avals, _LINK] if is_ordered else list(avals)
    call = buffer_callback(callback, results, has_side_effect=is_ordered)
    context = context.replace(avals_in=[*context.avals_in, *[_LINK] * len(links)], avals_out=results)
    outputs = mlir.lower_fun(call, multiple_results=True)(context, *operands, *links)
    if is_ordered:
        outputs[-1].owner.attributes[_LINKED] = ir.UnitAttr.get()
    return list(outputs[: len(avals)])
