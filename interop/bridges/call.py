"""The user's function at one signature, as a program."""

import gc
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from interop.bridges.callees.callee import Callee
from interop.bridges.programs import Program
from interop.bridges.signature import Arrays, Layout, Positions, Spec, take_apart

_AN_ARRAY = np.empty(0)

Wrappings = dict[int, Hashable]  # by input position, what `Callee.rewrap` needs


class _Surprise(threading.local):
    """Results that are nested otherwise than when the function was watched, on their way to an eager caller."""

    layout: Layout | None = None
    is_welcome = False


class _Withheld:
    """Under a transform, stands for an object that each run makes anew, such as a language model's cache."""

    _name = "result"  # of a copy that is being built

    def __init__(self, kind: type) -> None:
        self._name = kind.__name__

    def __repr__(self) -> str:
        return f"<a {self._name}, which cannot leave a bridge under a transform, since it is no nest of arrays>"

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"{self!r} has no {attribute!r}; take the arrays out of it inside the bridged function")


def _made_by_the_run(statics: list[Any]) -> Positions:
    """The objects that equal only themselves, and that nothing but this list holds."""
    opaque = [at for at, leaf in enumerate(statics) if leaf is not None and type(leaf).__eq__ is object.__eq__]
    if opaque:
        gc.collect()
    alone = [object()]
    return tuple(at for at in opaque if sys.getrefcount(statics[at]) == sys.getrefcount(alone[0]))


class Call(Program):
    """Making one watches the function, which for a torch or Tensor function means running it.

    `samples` has an array for each input whose values are known, and None for the others. With `for_real`, the run is
    the call itself, and leaves its outputs and their layout in `first_run`. Otherwise it is a rehearsal.
    """

    def __init__(
        self,
        callee: Callee,
        fn: Callable[..., Any],
        arguments: Layout,
        wrappings: Wrappings,
        inputs: list[Spec],
        samples: Arrays,
        for_real: bool,
    ) -> None:
        self._fn = fn
        self._arguments = arguments
        self._takes_only_arrays = arguments.matches(take_apart(((_AN_ARRAY,) * len(inputs), {}))[1])
        self._wrappings = wrappings
        self._surprise = _Surprise()
        self._is_bare = False
        self.results: Layout
        self.callee = callee
        self.name = getattr(fn, "__name__", type(fn).__name__)
        function, traits, outputs = callee.study(self._run_watched, self._run_flat, inputs, samples, for_real)
        super().__init__(self.name, callee, traits, function, inputs, [Spec.of(output) for output in outputs])
        self._withheld = () if callee.is_traced else _made_by_the_run(self.results.statics)
        self.first_run = (outputs, self.results) if for_real else None
        withheld = [_Withheld(type(self.results.statics[position])) for position in self._withheld]
        self.results = self.results.with_statics(self._withheld, withheld)
        self.may_go_stale = bool(traits.modules or traits.constants or traits.slots)
        has_numbers = traits.takes_numbers and any(isinstance(value, float) for value in self.results.statics)
        self.returns_only_numbers = has_numbers and not self.differentiable_outputs
        self.has_captured = bool(traits.captured)

    def _run_watched(self, *inputs: Any) -> list[Any]:
        arrays = list(inputs)
        for position, wrapping in self._wrappings.items():
            arrays[position] = self.callee.rewrap(arrays[position], wrapping)
        args, kwargs = self._arguments.fill(arrays)
        result = self._fn(*args, **kwargs)
        outputs, self.results = take_apart(result)
        self._is_bare = len(outputs) == 1 and outputs[0] is result
        return [self.callee.own(output) for output in outputs]

    def _run_flat(self, *inputs: Any) -> list[Any]:
        if self._takes_only_arrays:
            result = self._fn(*inputs)
        else:
            args, kwargs = self._arguments.fill(inputs)
            result = self._fn(*args, **kwargs)
        if self._is_bare and type(result) is self.callee.array_type:
            return [result]
        outputs, results = take_apart(result)
        if not results.matches(self.results):
            if not (self._surprise.is_welcome or results.matches(self.results, self._withheld)):
                raise RuntimeError(
                    f"what {self.name} returns besides arrays has changed, from {self.results.statics} to "
                    f"{results.statics} (None stands for an array). Under a transform, only arrays can vary: wrap the "
                    "function in one that returns just those."
                )
            if self._surprise.is_welcome:
                self._surprise.layout = results
        return [self.callee.own(output) for output in outputs]

    def nest(self, outputs: Arrays) -> Any:
        """The function's result, around the caller's `outputs`."""
        return outputs[0] if self._is_bare else self.results.fill(outputs)

    def nest_eagerly(self, run: Callable[["Call", Arrays], Arrays], arrays: Arrays) -> Any:
        """Like `nest(run(self, arrays))`, for a `run` that calls the function now: any result will do."""
        if self.callee.is_traced:
            return self.nest(run(self, arrays))
        surprise = self._surprise
        surprise.is_welcome, surprise.layout = True, None
        try:
            outputs = run(self, arrays)
            return self.nest(outputs) if surprise.layout is None else surprise.layout.fill(outputs)
        finally:
            surprise.is_welcome, surprise.layout = False, None
