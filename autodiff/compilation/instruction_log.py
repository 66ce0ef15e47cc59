"""Logs the instructions that a call runs in the user's code, so that two runs can be shown to have branched alike."""

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")
InstructionLog = list[tuple[Any, int]]  # each instruction that ran, as its code and its offset

# What these run depends on their caches, and on whether JAX was given a number or a tracer.
_NOT_LOGGED = sys.stdlib_module_names | {
    *("jax", "jaxlib", "numpy", "ml_dtypes", "opt_einsum", "torch", "tensor", "autodiff", "interop"),
    *("jaxtyping", "beartype", "typeguard"),
}


def is_logged(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _NOT_LOGGED and not package.startswith("namedtuple_")  # a generated constructor


def run_logged(function: Callable[[], Result]) -> tuple[Result, InstructionLog]:
    """The result of `function()`, and its log. A debugger or a coverage tool on this thread is paused meanwhile."""
    log: InstructionLog = []

    def on_instruction(frame: FrameType, event: str, _: Any) -> Any:
        if event == "opcode":
            log.append((frame.f_code, frame.f_lasti))
        return on_instruction

    def on_call(frame: FrameType, _event: str, _: Any) -> Any:
        if not is_logged(frame):
            return None
        frame.f_trace = on_instruction
        frame.f_trace_opcodes = True
        return on_instruction

    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked beforehand
    previous, was_collecting = sys.gettrace(), gc.isenabled()
    try:
        gc.disable()  # a collection runs other people's finalizers and callbacks, at no fixed point
        sys.settrace(on_call)
        return function(), log
    finally:
        sys.settrace(previous)
        if was_collecting:
            gc.enable()
