"""Picks the caller for a call's arguments, and finds the program for their signature."""

import functools
import uuid
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from autodiff.compilation.traces import Traces, keeps_changing
from interop.bridges.core.call import Call, EagerCall, TracedCall, Wrappings
from interop.bridges.core.callee import Callee, EagerCallee, TracedCallee
from interop.bridges.core.caller import Caller
from interop.bridges.core.errors import describe_argument
from interop.bridges.core.floats import FloatHistory
from interop.bridges.core.observation import Observation, current
from interop.bridges.core.signature import MAX_SIGNATURES, Arrays, BridgeSplitter
from tensor.exchange.frameworks.registry import framework_of
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions, selected

BRIDGES: weakref.WeakValueDictionary[str, "Bridge"] = weakref.WeakValueDictionary()
_WITH_AUTODIFF = ("torch", "jax", "tensor")
# The other libraries whose arrays are known to hold values and nothing else.
_WITHOUT_AUTODIFF = {"builtins", "array", "numpy", "ml_dtypes", "cupy", "pandas", "polars", "pyarrow", "xarray", "PIL"}


@dataclass(slots=True)
class _Entry:
    """What is known of one signature."""

    caller: Any = None
    foreign: Positions = ()  # the arrays that are not the caller's
    calls: Traces = field(default_factory=Traces)  # for a caller that runs the function at once
    described: Call | None = None  # for one that needs its outputs first
    trace: Hashable = None  # the caller's, which `described` was made for


class Bridge:
    def __init__(
        self,
        fn: Callable[..., Any],
        callee: Callee,
        declare: Callable[..., Any] | None,
        caller_named: Callable[[str], Caller],
    ) -> None:
        self.fn = fn
        self.callee = callee
        self._caller_named = caller_named
        self.key = uuid.uuid4().hex
        self.compiled_sites: dict[Hashable, Any] = {}  # what `torch.compile` has made of it, which goes with it
        self._declare = declare
        self._executables: Any = None
        self._splitter = BridgeSplitter(callee)
        self._entry_at = functools.lru_cache(MAX_SIGNATURES)(lambda signature: _Entry())
        self._history_at = functools.lru_cache(MAX_SIGNATURES)(lambda signature: FloatHistory())
        BRIDGES[self.key] = self

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], enclosing: Observation | None = None) -> Any:
        """`enclosing` observes another bridge's function, which is making this call and so has its effects."""
        arrays, statics, floats, signature = self._splitter.signature_of(args, kwargs)
        if signature is None:
            return self.fn(*args, **kwargs)
        observation = current.observation
        if observation is not None and observation.is_in_function:
            return observation.outside_function(self.call, args, kwargs, observation)
        history = None
        lifted: Positions = ()
        if floats:
            history = self._history_at(signature)
            lifted = history.changing(floats)
            signature = signature, history.key(floats, lifted)
        entry = self._entry_at(signature)
        caller = entry.caller or self._choose_caller(entry, arrays, args, kwargs)
        try:
            wrappings = self._convert_foreign(entry, arrays, args, kwargs) if entry.foreign else None
            if caller.name == self.callee.name:
                args, kwargs = self._layout_of(args, kwargs).fill(arrays)
                return self.fn(*args, **kwargs)
            is_transformed = caller.is_transformed(arrays)
            if is_transformed and not self.callee.is_traced:
                call = self._described_call(entry, arrays, statics, args, kwargs, wrappings)
            elif (call := entry.calls.find(statics)) is None:
                call = self._new_call(entry, arrays, self._layout_of(args, kwargs), wrappings, history, lifted)
            if history and lifted:
                if (vector := history.vector(call, floats, lifted)) is None:
                    return self.call(args, kwargs, enclosing)
                arrays.append(caller.receive(vector))
            if enclosing is not None:
                enclosing.include(call.effects, self.callee)
            result = caller.apply(call, arrays) if is_transformed else caller.call_now(call, arrays)
        except BufferError as error:
            raise self._with_argument(error, args, kwargs) from error.__cause__
        if call.effects.has_captured:
            caller.check_closure(call)
        return result

    def _layout_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Layout:
        return self._splitter.split((args, kwargs))[1]

    def _choose_caller(self, entry: _Entry, arrays: Arrays, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Caller:
        """The caller is the framework that is not the callee's. Other arrays can come along as constants."""
        names = [framework_of(array).name for array in arrays]
        others = sorted({name for name in names if name in _WITH_AUTODIFF and name != self.callee.name})
        if len(others) > 1:
            first, second = (describe_argument(self.fn, args, kwargs, arrays[names.index(name)]) for name in others[:2])
            raise TypeError(
                f"the arguments mix {others[0]} and {others[1]} arrays, in {first} and {second}; "
                "convert them to one of the two"
            )
        name = others[0] if others else self.callee.name if self.callee.name in names else "numpy"
        entry.foreign = tuple(position for position in range(len(arrays)) if names[position] != name)
        entry.caller = self._caller_named(name)
        return entry.caller

    def _convert_foreign(
        self, entry: _Entry, arrays: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Wrappings:
        """Makes all arrays the caller's. For each that was the callee's, returns what `rewrap` needs, or None."""
        caller, wrappings = entry.caller, {}
        for position in entry.foreign:
            array, name = arrays[position], framework_of(arrays[position]).name
            if name in _WITH_AUTODIFF and self._caller_named(name).is_tracked(array):
                raise TypeError(
                    f"{name} is following {describe_argument(self.fn, args, kwargs, array)}, but others are "
                    f"{caller.name} arrays; convert those to {name}, or detach this one"
                )
            if name not in (*_WITH_AUTODIFF, "numpy") and not _has_only_values(type(array)):
                raise TypeError(
                    f"{describe_argument(self.fn, args, kwargs, array)} is a {type(array).__name__}, whose gradient a "
                    "bridge cannot follow; pass the array inside it, or interop.to_numpy(x) for its values alone"
                )
            array, wrapping = self.callee.unwrap(array)
            if name == self.callee.name:
                wrappings[position] = wrapping
            arrays[position] = caller.receive(array)
        return wrappings

    def _described_call(
        self,
        entry: _Entry,
        arrays: Arrays,
        statics: list[Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        wrappings: Wrappings | None,
    ) -> Call:
        """A torch or Tensor function is probed afresh for each program that its caller compiles."""
        caller, call = entry.caller, entry.described
        trace = caller.present_trace() or caller.hidden_devices(arrays)
        if call is None or trace != entry.trace or not call.match(statics):
            specs = list(map(caller.spec_of, arrays))
            call = self.make_call(caller, arrays, self._layout_of(args, kwargs), specs, True, wrappings=wrappings)
            entry.described, entry.trace = call, trace
        return call

    def _new_call(
        self,
        entry: _Entry,
        arrays: Arrays,
        layout: Layout,
        wrappings: Wrappings | None,
        history: FloatHistory | None,
        lifted: Positions,
    ) -> Call:
        floats = [position for position, leaf in enumerate(layout.statics) if type(leaf) is float]
        specs = list(map(entry.caller.spec_of, arrays))
        changes = entry.calls.count + (history.count_trace() if history else 0)
        call = self.make_call(entry.caller, arrays, layout, specs, False, changes, wrappings, selected(floats, lifted))
        entry.calls.add(call)
        if history and not call.effects.still_holds():
            history.pin_all()
        return call

    def make_call(
        self,
        caller: Caller,
        arrays: Arrays,
        layout: Layout,
        specs: Sequence[Spec],
        is_described: bool,
        changes: int = 0,
        wrappings: Wrappings | None = None,
        floats: Sequence[int] = (),
    ) -> Call:
        """Traces or probes the function afresh, after as many `changes` at this signature.

        For a caller that is being compiled, `specs` may be symbolic.
        """
        callee, fn = self.callee, self.fn
        if isinstance(callee, TracedCallee):
            if changes:
                callee.forget_traces()
            trace = functools.partial(TracedCall, callee, fn, layout, wrappings or {}, specs, tuple(floats))
            traced = caller.outside_transforms(trace, arrays)
            if keeps_changing(changes):
                self._executables = traced.effects.executables = self._executables or callee.new_executable_cache()
            return traced
        assert isinstance(callee, EagerCallee)
        call = EagerCall(callee, fn, layout, specs, tuple(wrappings or ()), caller.name == "jax")
        if is_described:
            samples = caller.samples(arrays) if self._declare is None else ()
            caller.outside_transforms(functools.partial(call.describe, samples, self._declare), arrays)
        return call

    def _with_argument(self, error: BufferError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BufferError:
        """The refusal, with the name of the argument that cannot cross, if there is one."""
        for array in self._splitter.split((args, kwargs))[0]:
            name = framework_of(array).name
            if name in _WITH_AUTODIFF and self._caller_named(name).samples([array])[0] is None:
                continue
            try:
                self.callee.own(self.callee.unwrap(array)[0])
            except BufferError:
                return type(error)(f"{describe_argument(self.fn, args, kwargs, array)}: {error}")
        return error


def _has_only_values(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in _WITHOUT_AUTODIFF for base in kind.__mro__[:-1])
