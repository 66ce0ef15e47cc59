"""Calls from inside `torch.compile`, where a program is one opaque op."""

import contextlib
import ctypes
import uuid
import weakref
from collections import OrderedDict
from typing import Any, NoReturn

import torch

from interop.bridges.core.bridge import BRIDGES, Bridge
from interop.bridges.core.call import Call
from interop.bridges.core.locks import locked
from interop.bridges.core.programs import Program, Recording
from interop.bridges.core.receipts import Receipt
from interop.bridges.core.reruns import run_if_pure
from interop.bridges.core.signature import Arrays, jax_narrows, key_by_value_or_identity
from interop.bridges.torch import private
from interop.bridges.torch.caller import CALLER, apply_program, dtype_of
from interop.bridges.torch.symbolic_shapes import output_shapes, symbolic_specs
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, split

_MODULE_PREFIX = f"module {uuid.uuid4().hex} "
_NONE = -0x4E6F6E654E6F6E65  # stands for None, which Dynamo cannot pass to or from a function that it does not trace
_modules: weakref.WeakValueDictionary[str, torch.nn.Module] = weakref.WeakValueDictionary()
# Compiled graphs name an op by its key. torch caches them on disk, so no other process may use the same one.
_ops: "weakref.WeakValueDictionary[str, _Op]" = weakref.WeakValueDictionary()


class _Site:
    """A bridge at one signature, in compiled graphs. Dynamo cannot guard what a JAX function reads, so its ops do."""

    def __init__(self, bridge: Bridge, tensors: Arrays, layout: Layout, specs: list[Spec]) -> None:
        self._bridge, self._layout, self._specs = bridge, layout, specs
        self._changes = 0
        self._statics = layout.others()
        self._ops: dict[Program, _Op] = {}
        self.first = self._latest = bridge.make_call(CALLER, tensors, layout, specs, True)

    def is_current(self) -> bool:
        return self._latest is self.first and self.first.match(self._statics) is not None

    def latest(self) -> Call:
        """The function as it is now. The graph stays right for as long as the outputs are the same."""
        if self.first.callee.is_traced and not self._latest.match(self._statics):
            self._changes += 1
            call = self._bridge.make_call(CALLER, (), self._layout, self._specs, True, self._changes)
            if call.outputs != self.first.outputs or repr(call.results) != repr(self.first.results):
                raise RuntimeError(
                    f"what {call.name} returns has changed since torch compiled the call, because something that it "
                    "reads has; compile again after torch.compiler.reset()"
                )
            self._latest = call
        return self._latest

    def execute(self, program: Program, operands: Arrays) -> list[Any]:
        if program not in self._ops:
            self._ops[program] = _Op(self, program)
        return _bridge_op(self._ops[program].key, list(operands))


class _Op:
    def __init__(self, site: _Site, program: Program) -> None:
        self.site, self.program = site, program
        self.key = uuid.uuid4().hex
        _ops[self.key] = self

    def run(self, operands: Arrays) -> list[Any]:
        """A derivative belongs to the function as its forward pass found it."""
        if self.program.is_derivative:
            forward_pass = Receipt(operands[0]).held_pass()
            call = self.site.latest() if forward_pass is None else forward_pass.origin[1]
        else:
            call = self.site.latest()
            CALLER.check_closure(call)
        program: Any = call
        for method, *arguments in self.program.derivation:
            program = getattr(program, method)(*arguments)
        options = {"size": program.receipt_bytes, "origin": (self, call)} if isinstance(program, Recording) else {}
        return CALLER.run(program, operands, **options)


# The tag keeps it out of CUDA graphs, whose replays would not run the function.
@torch.library.custom_op("tensorferry::bridge", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _bridge_op(key: str, operands: list[torch.Tensor]) -> list[torch.Tensor]:
    op = _ops[key]
    program = op.program
    outputs = locked(run_if_pure, program.effects, op.run, operands) if program.effects.state else op.run(operands)
    if outputs is None:
        _refuse_effects(program)
    for output, shape in zip(outputs, output_shapes(program, operands), strict=True):
        if output.shape != shape:
            raise ValueError(
                f"{program.name} returned shape {tuple(output.shape)} where torch was compiled for {shape}. "
                "Inside torch.compile, a shape cannot depend on the data."
            )
    return [output.contiguous() for output in outputs]


@_bridge_op.register_fake
def _describe(key: str, operands: list[torch.Tensor]) -> list[torch.Tensor]:
    program = _ops[key].program
    devices = [operands[-1].device] * len(program.outputs)
    if program.returns_receipt:
        devices[-1] = torch.device("cpu")
    return [
        torch.empty(shape, dtype=dtype_of(spec, program), device=device)
        for spec, shape, device in zip(program.outputs, output_shapes(program, operands), devices, strict=True)
    ]


def _refuse_effects(program: Program) -> NoReturn:
    raise NotImplementedError(
        f"{program.effects.name} is random or has state, itself or in the torch code that it calls, which "
        "torch.compile could merge or repeat; call it outside the compiled function"
    )


def _specialized(value: Any) -> Any:
    """Dynamo turns a number that varies into a symbol. Asking for its value makes the graph depend on that."""
    if type(value) is str:
        return _modules.get(value, value)
    plain_type = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return value if plain_type is None else plain_type(value)


def _site_for(bridge: Bridge, tensors: list[Any], layout: Layout) -> _Site:
    specs = list(map(CALLER.spec_of, tensors))
    if bridge.callee.is_traced and any(spec.is_symbolic for spec in specs):
        with contextlib.suppress(Exception):  # the function needs exact shapes, or has a fault that those will show too
            site = _site_at(bridge, tensors, layout, symbolic_specs(specs))
            results = site.first.results
            if results is None or all(value is None for value in results.statics):  # others may come from a symbol
                return site
    return _site_at(bridge, tensors, layout, [spec._replace(shape=tuple(map(int, spec.shape))) for spec in specs])


def _site_at(bridge: Bridge, tensors: list[Any], layout: Layout, specs: list[Spec]) -> _Site:
    """Dynamo traces a call several times. A site that is out of date stays, for the graphs that have it."""
    statics = map(key_by_value_or_identity, layout.statics)
    signature = (layout.structure, *statics, layout.positions, *specs, jax_narrows())
    sites = bridge.compiled_sites.setdefault(signature, [])
    if not sites or not sites[-1].is_current():
        sites.append(_Site(bridge, tensors, layout, specs))
    return sites[-1]


@torch.compiler.assume_constant_result  # which has Dynamo run it, rather than trace it
def _register(address: int) -> None:
    """Takes the `id` of a module that its caller holds, since torch 2.10 passes only constants to such a function."""
    _modules[f"{_MODULE_PREFIX}{address}"] = ctypes.cast(address, ctypes.py_object).value


def _name_of(module: torch.nn.Module) -> str:
    _register(id(module))
    return f"{_MODULE_PREFIX}{id(module)}"


def call_from_dynamo(bridge_key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A graph cannot take a module, such as a method's `self`, so it takes a name. `id` ties it to that module."""
    args = tuple(_name_of(arg) if isinstance(arg, torch.nn.Module) else arg for arg in args)
    return _replacing(_call_in_graph(bridge_key, *_replacing((args, kwargs), None, _NONE)), _NONE, None)


def _replacing(nest: Any, old: int | None, new: int | None) -> Any:
    """A walk that Dynamo can trace, over the containers that it can pass."""
    if type(nest) in (dict, OrderedDict):
        return type(nest)({key: _replacing(item, old, new) for key, item in nest.items()})
    if type(nest) in (tuple, list):
        return type(nest)([_replacing(item, old, new) for item in nest])
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return type(nest)(*[_replacing(item, old, new) for item in nest])
    return new if type(nest) is type(old) and nest == old else nest


# One function for all bridges: Dynamo would take closures that share their code for one and the same.
@private.nonstrict_trace
def _call_in_graph(bridge_key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors, layout = split(_replacing((args, kwargs), _NONE, None))
    layout = Layout(layout.structure, list(map(_specialized, layout.statics)), layout.positions)
    site = _site_for(BRIDGES[bridge_key], tensors, layout)
    call = site.first
    CALLER.check_closure(call)
    if call.effects.advances_state:
        _refuse_effects(call)
    return _replacing(call.nest(apply_program(site.execute, call, tensors)), None, _NONE)
