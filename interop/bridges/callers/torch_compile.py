"""Calls from inside `torch.compile`, where a program is one opaque op."""

import contextlib
import uuid
import weakref
from typing import Any

import torch
import torch._dynamo

from interop.bridges.bridge import BRIDGES, Bridge
from interop.bridges.call import Call
from interop.bridges.callers.symbolic_shapes import output_shapes, symbolic_specs
from interop.bridges.callers.torch import CALLER, dtype_of, step
from interop.bridges.programs import Program, Recording
from interop.bridges.signature import Arrays, Layout, Spec, take_apart

# Compiled graphs name a program by its key. torch caches them on disk, so no other process may use the same one.
_programs: dict[str, Program] = {}
_keys: dict[Program, str] = {}
_MODULE_PREFIX = f"module {uuid.uuid4().hex} "
_modules: weakref.WeakValueDictionary[str, torch.nn.Module] = weakref.WeakValueDictionary()


@torch.library.custom_op("tensorferry::bridge", mutates_args=())
def _bridge_op(key: str, operands: list[torch.Tensor]) -> list[torch.Tensor]:
    program = _programs[key]
    outputs = CALLER.run(program, operands)
    for output, shape in zip(outputs, output_shapes(program, operands), strict=True):
        if output.shape != shape:
            raise ValueError(
                f"{program.name} returned shape {tuple(output.shape)} where torch was compiled for {shape}. "
                "Inside torch.compile, a shape cannot depend on the data."
            )
    return [output.contiguous() for output in outputs]


@_bridge_op.register_fake
def _describe(key: str, operands: list[torch.Tensor]) -> list[torch.Tensor]:
    program = _programs[key]
    devices = [operands[-1].device] * len(program.outputs)
    if isinstance(program, Recording):
        devices[-1] = torch.device("cpu")
    return [
        torch.empty(shape, dtype=dtype_of(spec, program), device=device)
        for spec, shape, device in zip(program.outputs, output_shapes(program, operands), devices, strict=True)
    ]


def _execute(program: Program, operands: Arrays) -> list[Any]:
    if program not in _keys:
        _keys[program] = uuid.uuid4().hex
        _programs[_keys[program]] = program
    return _bridge_op(_keys[program], list(operands))


def _specialized(value: Any) -> Any:
    """Dynamo turns a number that varies into a symbol. Asking for its value makes the graph depend on that."""
    if type(value) is str:
        return _modules.get(value, value)
    plain_type = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return value if plain_type is None else plain_type(value)


def _call_for(bridge: Bridge, tensors: list[Any], layout: Layout) -> Call:
    specs = list(map(Spec.of, tensors))
    if bridge.callee.is_traced and any(spec.is_symbolic for spec in specs):
        with contextlib.suppress(Exception):  # the function needs exact shapes, or has a fault that those will show too
            call = bridge.call_in_graph(CALLER, tensors, layout, symbolic_specs(tensors))
            if all(value is None for value in call.results.statics):  # other results might have been made from a symbol
                return call
    exact = [spec._replace(shape=tuple(map(int, spec.shape))) for spec in specs]
    return bridge.call_in_graph(CALLER, tensors, layout, exact)


@torch.compiler.assume_constant_result  # which has Dynamo run it, rather than trace it
def _register(module: torch.nn.Module) -> None:
    _modules[f"{_MODULE_PREFIX}{id(module)}"] = module


def _name_of(module: torch.nn.Module) -> str:
    _register(module)
    return f"{_MODULE_PREFIX}{id(module)}"


def call_from_dynamo(bridge_key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A graph cannot take a module, such as a method's `self`, so it takes a name. `id` ties it to that module."""
    args = tuple(_name_of(arg) if isinstance(arg, torch.nn.Module) else arg for arg in args)
    return _call_in_graph(bridge_key, args, kwargs)


# One function for all bridges: Dynamo would take closures that share their code for one and the same.
@getattr(torch.compiler, "nonstrict_trace", torch._dynamo.nonstrict_trace)  # public from torch 2.14
def _call_in_graph(bridge_key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors, layout = take_apart((args, kwargs))
    layout.statics = [_specialized(value) for value in layout.statics]
    call = _call_for(BRIDGES[bridge_key], tensors, layout)
    if call.traits.slots:
        raise NotImplementedError(
            f"{call.name} calls torch code that is random or has state, which torch.compile could merge or repeat; "
            "call it outside the compiled function"
        )
    return call.nest(step(_execute, call, tensors))
