"""The wrapper around a user's function: it picks the caller, and finds the program for the arguments' signature."""

import contextlib
import functools
import importlib
import itertools
import uuid
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from autodiff.compilation.signatures import static_key
from interop.bridges.call import Call, Wrappings
from interop.bridges.callees.callee import Callee
from interop.bridges.callers.caller import Caller
from interop.bridges.signature import MAX_SIGNATURES, Layout, Positions, Spec, jax_narrows, signature_of, take_apart
from interop.bridges.traits import studies
from tensor.frameworks.registry import framework_of

BRIDGES: weakref.WeakValueDictionary[str, "Bridge"] = weakref.WeakValueDictionary()
_WITH_AUTODIFF = ("torch", "jax", "tensor")
_uses = itertools.count()


@functools.cache
def caller_named(name: str) -> Caller:
    return importlib.import_module(f"interop.bridges.callers.{name}").CALLER


@dataclass(slots=True)
class _Entry:
    caller: Caller
    call: Call
    guests: Positions  # the arrays that are not the caller's
    last_use: int = 0


class Bridge:
    def __init__(self, fn: Callable[..., Any], callee_name: str) -> None:
        self.fn = fn
        self.callee: Callee = importlib.import_module(f"interop.bridges.callees.{callee_name}").CALLEE
        self.key = uuid.uuid4().hex
        self._entries: dict[Hashable, _Entry] = {}
        BRIDGES[self.key] = self

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arrays, signature = signature_of(args, kwargs, self.callee)
        if signature is None:
            return self.fn(*args, **kwargs)
        entry = self._known(signature)
        if entry is None:
            return self._call_afresh(args, kwargs, signature)
        if entry.guests:
            self._convert_guests(entry.caller, arrays, entry.guests)
        return _apply(entry.caller, entry.call, arrays)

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
            entry = self._entries[signature]
        except (KeyError, TypeError):  # a static value may have no hash
            return None
        entry.last_use = next(_uses)
        return None if entry.call.may_go_stale and entry.call.traits.is_stale() else entry

    def _remember(self, signature: Hashable, entry: _Entry) -> None:
        entry.last_use = next(_uses)
        with contextlib.suppress(TypeError):
            self._entries[signature] = entry
        if len(self._entries) > MAX_SIGNATURES:
            self._entries.pop(min(list(self._entries.items()), key=lambda item: item[1].last_use)[0], None)

    def _call_afresh(self, args: tuple[Any, ...], kwargs: dict[str, Any], signature: Hashable) -> Any:
        arrays, layout = take_apart((args, kwargs))
        names = [framework_of(array).name for array in arrays]
        caller = self._choose_caller(names)
        guests = tuple(position for position, name in enumerate(names) if name != caller.name)
        wrappings = self._convert_guests(caller, arrays, guests)
        if caller.name == self.callee.name:
            args, kwargs = layout.fill(arrays)
            return self.fn(*args, **kwargs)
        for_real = not self.callee.is_traced and studies.innermost is None and caller.is_plain(arrays)
        call = self._study(caller, arrays, list(map(Spec.of, arrays)), layout, wrappings, for_real)
        first_run, call.first_run = call.first_run, None
        if all(hasattr(array, "shape") and hasattr(array, "dtype") for array in take_apart((args, kwargs))[0]):
            self._remember(signature, _Entry(caller, call, guests))
        if first_run is None:
            return _apply(caller, call, arrays)
        caller.check_closure(call)
        outputs, results = first_run
        return results.fill([caller.receive(output) for output in outputs])

    def _choose_caller(self, names: list[str]) -> Caller:
        """The framework that is not the callee's. NumPy's arrays, and the callee's own, can come along as constants."""
        others = sorted({name for name in names if name in _WITH_AUTODIFF and name != self.callee.name})
        if len(others) > 1:
            raise TypeError(f"the arguments mix {others[0]} and {others[1]} arrays; convert them to one of the two")
        if others:
            return caller_named(others[0])
        return caller_named(self.callee.name if self.callee.name in names else "numpy")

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
