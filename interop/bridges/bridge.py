"""The wrapper around a user's function: it picks the caller, and finds the program for the arguments' signature."""

import contextlib
import functools
import importlib
import sys
import types
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from autodiff.compiling import static_key
from interop.bridges.call import Call, Wrappings
from interop.bridges.callees.callee import Callee
from interop.bridges.callers.caller import Caller
from interop.bridges.signature import MAX_SIGNATURES, Layout, Positions, Spec, jax_narrows, take_apart
from interop.bridges.traits import studies
from tensor.frameworks.registry import framework_of
from tensor.nests import flatten

BRIDGES: weakref.WeakValueDictionary[str, "Bridge"] = weakref.WeakValueDictionary()
_WITH_AUTODIFF = ("torch", "jax", "tensor")


@functools.cache
def caller_named(name: str) -> Caller:
    return importlib.import_module(f"interop.bridges.callers.{name}").CALLER


class _Entry(NamedTuple):
    caller: Caller
    call: Call
    guests: Positions  # the arrays that are not the caller's


class Bridge:
    def __init__(self, fn: Callable[..., Any], callee_name: str) -> None:
        self.fn = fn
        self.callee: Callee = importlib.import_module(f"interop.bridges.callees.{callee_name}").CALLEE
        self.key = uuid.uuid4().hex
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        BRIDGES[self.key] = self

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arrays, signature = _signature_of(args, kwargs)
        entry = self._known(signature)
        if entry is None:
            return self._call_afresh(args, kwargs, signature)
        caller, call, guests = entry
        if guests:
            self._convert_guests(caller, arrays, guests)
        return _apply(caller, call, arrays)

    def call_in_graph(self, caller: Caller, arrays: list[Any], layout: Layout, specs: list[Spec]) -> Call:
        """The program for a caller that is being compiled. Its `specs` may be symbolic."""
        signature = (layout.structure, *map(static_key, layout.statics), layout.positions, *specs, jax_narrows())
        entry = self._known(signature)
        if entry is None:
            entry = _Entry(caller, self._study(caller, arrays, specs, layout, {}, for_real=False), ())
            self._remember(signature, entry)
        caller.check_closure(entry.call)
        return entry.call

    def _known(self, signature: Hashable) -> _Entry | None:
        try:
            self._entries.move_to_end(signature)
            entry = self._entries[signature]
        except (KeyError, TypeError):  # a static value may have no hash
            return None
        return None if entry.call.may_go_stale and entry.call.traits.is_stale() else entry

    def _remember(self, signature: Hashable, entry: _Entry) -> None:
        with contextlib.suppress(TypeError):
            self._entries[signature] = entry
        if len(self._entries) > MAX_SIGNATURES:
            self._entries.popitem(last=False)

    def _call_afresh(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: Hashable) -> Any:
        arrays, layout = take_apart((args, kwargs))
        names = [framework_of(array).name for array in arrays]
        caller = self._choose_caller(names)
        guests = tuple(position for position, name in enumerate(names) if name != caller.name)
        wrappings = self._convert_guests(caller, arrays, guests)
        if caller.name == self.callee.name:
            args, kwargs = layout.fill(arrays) if guests else (args, kwargs)
            return self.fn(*args, **kwargs)
        for_real = not self.callee.is_traced and studies.innermost is None and caller.is_plain(arrays)
        call = self._study(caller, arrays, list(map(Spec.of, arrays)), layout, wrappings, for_real)
        outputs, call.first_outputs = call.first_outputs, None
        if all(hasattr(array, "shape") and hasattr(array, "dtype") for array in take_apart((args, kwargs))[0]):
            self._remember(signature, _Entry(caller, call, guests))
        if outputs is None:
            return _apply(caller, call, arrays)
        caller.check_closure(call)
        return call.nest([caller.receive(output) for output in outputs])

    def _choose_caller(self, names: list[str]) -> Caller:
        """The framework that is not the callee's. NumPy's arrays, and the callee's own, can come along as constants."""
        others = sorted({name for name in names if name in _WITH_AUTODIFF and name != self.callee.name})
        if len(others) > 1:
            raise TypeError(f"the arguments mix {others[0]} and {others[1]} arrays; convert them to one of the two")
        if others:
            return caller_named(others[0])
        return caller_named(self.callee.name if self.callee.name in names or not names else "numpy")

    def _convert_guests(self, caller: Caller, arrays: list[Any], guests: Positions) -> Wrappings:
        """Makes all arrays the caller's. Returns what the callee needs to get back those of a type of its own."""
        wrappings = {}
        for position in guests:
            array, name = arrays[position], framework_of(arrays[position]).name
            if name in _WITH_AUTODIFF and caller_named(name).is_tracked(array):
                raise TypeError(
                    f"{name} is following an argument of shape {tuple(array.shape)}, but others are {caller.name} "
                    f"arrays; convert those to {name}, or detach this one"
                )
            array, wrapping = self.callee.unwrap(array)
            if wrapping is not None:
                wrappings[position] = wrapping
            arrays[position] = caller.receive(array)
        return wrappings

    def _study(
        self, caller: Caller, arrays: list[Any], specs: list[Spec], layout: Layout, wrappings: Wrappings, for_real: bool
    ) -> Call:
        samples = caller.samples(arrays)
        make = functools.partial(Call, self.callee, self.fn, layout, wrappings, specs, samples, for_real)
        with contextlib.nullcontext() if studies.innermost is None else studies.innermost.in_bridge():
            return caller.outside_transforms(make, arrays)


def _signature_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Hashable]:
    leaves, structure = flatten((args, kwargs))
    arrays, signature = [], [structure, jax_narrows()]
    for leaf in leaves:
        framework = framework_of(leaf)
        if framework is None:
            signature.append(static_key(leaf))
        else:
            arrays.append(leaf)
            signature.append((framework, getattr(leaf, "shape", None), getattr(leaf, "dtype", None)))
    return arrays, tuple(signature)


def _apply(caller: Caller, call: Call, arrays: list[Any]) -> Any:
    if call.has_captured:
        caller.check_closure(call)
    if call.returns_only_numbers and not caller.is_plain(arrays):
        raise RuntimeError(f"{call.name} returns a Python number, which cannot be differentiated; return an array")
    study = studies.innermost
    if study is None:
        return call.nest_eagerly(caller.run, arrays) if caller.is_plain(arrays) else caller.apply(call, arrays)
    with study.in_bridge():
        study.absorb(call.traits)
        return call.nest_eagerly(caller.run, arrays) if caller.is_plain(arrays) else caller.apply(call, arrays)


def wrap(fn: Callable[..., Any], callee_name: str) -> Any:
    if not callable(fn):
        raise TypeError(f"expected a function written in {callee_name}, not {type(fn).__name__}")
    bridge = Bridge(fn, callee_name)
    key, call, is_torch = bridge.key, bridge.call, callee_name == "torch"

    def bridged(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            if is_torch:
                return fn(*args, **kwargs)
            from interop.bridges.callers.torch_compile import call_in_graph

            return call_in_graph(key, args, kwargs)
        return call(args, kwargs)

    # Dynamo counts recompilations per code object, so each bridge gets its own.
    own = types.FunctionType(bridged.__code__.replace(), globals(), closure=bridged.__closure__)
    return functools.update_wrapper(own, fn, updated=())
