"""The user's function at one signature, as a program."""

import contextlib
import enum
import functools
import math
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

from autodiff.guards import Guards
from autodiff.guards.fingerprints import fingerprint
from interop.bridges.core.callee import EagerCallee, TracedCallee
from interop.bridges.core.effects import Effects
from interop.bridges.core.errors import describe_function, note_if_swapped
from interop.bridges.core.learning import assume_the_worst, before_first_run, learn
from interop.bridges.core.locks import locked
from interop.bridges.core.observation import Observation, current
from interop.bridges.core.probe import probe
from interop.bridges.core.programs import Program
from interop.bridges.core.reruns import run_if_pure
from interop.bridges.core.signature import Arrays
from tensor.core.dtypes import DTYPES
from tensor.nests.specs import Spec
from tensor.nests.splitting import Layout, Positions, reference_to, replaced, selected, split
from tensor.nests.walk import flatten, is_array

Wrappings = dict[int, Hashable]  # by input position, what `Callee.rewrap` needs
_DEFINITIONS = (type, types.ModuleType, types.BuiltinFunctionType, enum.Enum)


class Outputs(list[Any]):
    """The arrays of a result that is more than one array, with the rest of that result."""

    layout: Layout


class WithoutEffects(functools.partial[Any]):
    """Marks a function that must neither draw from a generator nor update an array outside itself."""


class Call(Program):
    results: Layout | None = None  # the nest around the outputs; None for a bare array

    def match(self, statics: list[Any]) -> Self | None:
        """Itself, if it can serve another call, whose static arguments are equal to its own."""
        return self if self.effects.is_current() else None

    def nest(self, outputs: Arrays, source: Arrays = ()) -> Any:
        """The function's result, around the caller's `outputs`, which were made from the callee's in `source`."""
        layout = source.layout if type(source) is Outputs else self.results
        return outputs[0] if layout is None else layout.fill(outputs)

    def after_run(self, outputs: Arrays) -> Program:
        """The program to differentiate, for a caller that has recorded a run which gave these outputs."""
        if self.callee.is_traced:
            return self
        specs = tuple(map(Spec.of, outputs))
        self.require_differentiable(specs, getattr(outputs, "layout", None))
        return self.returning(specs)

    def require_differentiable(self, outputs: Sequence[Spec], layout: Layout | None) -> None:
        if layout is None or not self.effects.leaves_torch or any(spec.is_differentiable for spec in outputs):
            return
        if any(isinstance(value, float) for value in layout.statics):
            raise RuntimeError(f"{self.name} returns a Python number, which cannot be differentiated; return an array")


class TracedCall(Call):
    """A JAX function, traced now. The static arguments at the `floats` positions become one more input, if they can."""

    callee: TracedCallee

    def __init__(
        self,
        callee: TracedCallee,
        fn: Callable[..., Any],
        arguments: Layout,
        wrappings: Wrappings,
        inputs: Sequence[Spec],
        floats: Positions = (),
    ) -> None:
        def run(numbers: Sequence[Any], *arrays: Any) -> tuple[list[Any], Layout | None]:
            rewrapped = [callee.rewrap(arrays[position], wrapping) for position, wrapping in wrappings.items()]
            args, kwargs = arguments.with_statics(floats, numbers).fill(replaced(arrays, tuple(wrappings), rewrapped))
            result = fn(*args, **kwargs)
            outputs, layout = split(result)
            return list(map(callee.own, outputs)), None if outputs and outputs[0] is result else layout

        effects = Effects(describe_function(fn), [])
        observation = Observation(effects)
        placeholders = arguments.fill([_Placeholder(spec) for spec in inputs])
        values = selected(arguments.statics, floats)
        with note_if_swapped(callee.name), Guards(fn, arguments.others(), *placeholders) as self._guards:
            traced = observation.run(observation.inside_function, callee.trace, run, inputs, values)
        for ref in traced.state:
            observation.buffers.append(ref)
            effects.roots.append(ref.key)
        observation.reads_values = bool(traced.state)
        learn(effects, observation)
        self._converted = observation.converted  # kept alive, since one that needs a gradient may be a temporary
        self._inner, self._settings = observation.inner_callees, _settings_of(observation.inner_callees)
        statics = list(map(reference_to, arguments.others()))
        effects.still_holds = lambda guards=self._guards: guards.hold([static() for static in statics])
        self.results, self.floats = traced.results, traced.floats
        super().__init__(effects.name, callee, effects, traced.function, traced.inputs, traced.outputs)

    def match(self, statics: list[Any]) -> Self | None:
        effects = self.effects
        if effects.is_stale or not self._guards.hold(statics):
            return None
        if effects.are_possible and not (effects.is_current() and self._settings == _settings_of(self._inner)):
            return None
        return self


class EagerCall(Call):
    """A torch or Tensor function. It may return anything at each run, until `describe` has fixed its outputs."""

    callee: EagerCallee

    def __init__(
        self,
        callee: EagerCallee,
        fn: Callable[..., Any],
        arguments: Layout,
        inputs: Sequence[Spec],
        own: Positions,
        is_from_jax: bool,
    ) -> None:
        name = describe_function(fn)
        self._fn = fn
        self._own_arguments = own  # the inputs that the user passed as the callee's own arrays
        self._arguments = arguments
        self._takes_only_arrays = not arguments.others() and arguments.structure == flatten(((0,) * len(inputs), {}))[1]
        self._is_described = self._is_declared = False
        self._withheld: Positions = ()
        effects = Effects(name, [fn, *arguments.others()])
        run = self._run_without_effects if isinstance(fn, WithoutEffects) else self._run
        super().__init__(name, callee, effects, callee.adapt(run, inputs, is_from_jax), inputs, ())

    def _run_without_effects(self, *inputs: Any) -> list[Any]:
        observation = current.observation
        if self.effects.is_observed or observation is None:
            outputs = run_if_pure(self.effects, self._run, *inputs)
        else:
            outputs = self._run(*inputs)
            if observation.changed_refs() or observation.has_advanced_a_number():
                observation.undo()
                outputs = None
        if outputs is None:
            raise NotImplementedError(
                f"{self.name} draws from a generator other than torch's default one, or updates a number or an array "
                "that is not among the buffers passed in, so `apply_stateful` cannot make it pure; use `apply`"
            )
        return outputs

    def _run(self, *inputs: Any) -> list[Any]:
        observation = current.observation
        if observation is None or observation.owner is not self.effects:
            return self._call_function(*inputs)
        constants = selected(inputs, self._own_arguments) if observation.learns else []
        before = [observation.outside_function(fingerprint, array) for array in constants]
        with note_if_swapped(self.callee.name):
            outputs = self.callee.observe(observation, self._call_function, inputs)
        if before != [observation.outside_function(fingerprint, array) for array in constants]:
            raise TypeError(
                f"{self.name} writes to a {self.callee.name} array among its arguments, but it gets a copy, so the "
                "write would be lost; return the new array, or pass it inside an object of your own"
            )
        return outputs

    def _call_function(self, *inputs: Any) -> list[Any]:
        if self._takes_only_arrays:
            result = self._fn(*inputs)
        else:
            args, kwargs = self._arguments.fill(inputs)
            result = self._fn(*args, **kwargs)
        if type(result) is self.callee.array_type and self.results is None:
            return [result]
        arrays, layout = split(result)
        outputs = Outputs(map(self.callee.own, arrays))
        if self._is_described:
            return self._as_described(outputs, layout)
        outputs.layout = layout
        return outputs

    def _as_described(self, outputs: Arrays, layout: Layout) -> list[Any]:
        expected = self.results or _BARE
        if layout.matches(expected, self._withheld):
            return list(outputs)
        if self._is_declared:
            with contextlib.suppress(ValueError):  # a list may stand for a tuple, and a dict have another order
                leaves = expected.structure.leaves_of(layout.fill(outputs))
                positions = tuple(position for position, leaf in enumerate(leaves) if is_array(leaf))
                if Layout(expected.structure, leaves, positions).matches(expected):
                    return selected(leaves, positions)
            raise RuntimeError(f"{self.name} returned {layout}, where `result=` declares {expected}")
        self.effects.is_stale = True
        raise RuntimeError(
            f"what {self.name} returns has changed, from {expected} to {layout}. Under a transform, only arrays can "
            "vary: wrap the function in one that returns just those."
        )

    def describe(self, samples: Arrays, declare: Callable[..., Any] | None) -> None:
        """Fixes the outputs. `samples` has an array for each input whose values are known, and None for the others."""
        if declare is None:
            outputs, layout = locked(probe, self._probe, self.inputs, samples, self.name)
        else:
            outputs, layout = self._declared_by(declare)
            locked(assume_the_worst, self.effects)
        self.set_outputs(outputs)
        self.results = None if layout is None or layout.matches(_BARE) else layout
        self._is_described, self._is_declared = True, declare is not None

    def _probe(self, arrays: Arrays, are_made_up: bool) -> tuple[list[Spec], Layout | None]:
        observation = before_first_run(self.effects, are_made_up)
        existing = set(observation.reach.objects)
        try:
            outputs = observation.run(self.callee.runner(self.function, self.effects, self.inputs, False), arrays)
            specs, layout = list(map(Spec.of, outputs)), getattr(outputs, "layout", None)
            del outputs
            if layout is not None:
                self._withheld = tuple(at for at, leaf in enumerate(layout.statics) if _may_be_new(leaf, existing))
                layout = layout.with_statics(self._withheld, map(Withheld, selected(layout.statics, self._withheld)))
            learn(self.effects, observation)
        finally:
            observation.undo()
        return specs, layout

    def _declared_by(self, declare: Callable[..., Any]) -> tuple[list[Spec], Layout]:
        args, kwargs = self._arguments.fill([_Placeholder(spec) for spec in self.inputs])
        shapes, layout = split(declare(*args, **kwargs), lambda leaf: hasattr(leaf, "shape") and hasattr(leaf, "dtype"))
        if not shapes:
            raise TypeError(
                f"`result=` of {self.name} must return objects with a shape and a dtype, such as jax.ShapeDtypeStruct"
            )
        return list(map(Spec.of, shapes)), layout


_BARE = Layout(flatten(None)[1], [None], (0,))


def _settings_of(callees: Sequence[Any]) -> list[Any]:
    return [callee.settings() for callee in callees]


def _may_be_new(leaf: Any, existing: set[int]) -> bool:
    """Whether the run may have made an object that equals only itself. Any other is compared at every call."""
    is_opaque = leaf is not None and type(leaf).__eq__ is object.__eq__
    is_definition = isinstance(leaf, _DEFINITIONS) or type(leaf).__module__ == "torch"  # a dtype or a layout
    return is_opaque and not is_definition and id(leaf) not in existing


class _Placeholder:
    """An argument of `result=`."""

    def __init__(self, spec: Spec) -> None:
        self.shape, self.dtype = spec.shape, DTYPES[spec.dtype].numpy
        self.ndim, self.size = len(spec.shape), math.prod(spec.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape}>"


class Withheld:
    """Under a transform, stands for an object that each run makes anew, such as a language model's cache."""

    _name = "result"  # of a copy that is being built

    def __init__(self, value: Any) -> None:
        self._name = type(value).__name__

    def __repr__(self) -> str:
        return f"<a {self._name}, which cannot leave a bridge under a transform, since it is no nest of arrays>"

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"{self!r} has no {attribute!r}; take the arrays out of it inside the bridged function")
