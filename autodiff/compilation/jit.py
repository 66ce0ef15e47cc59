"""`jit`: from a call with nests and static arguments to the code that was compiled for its signature."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar, overload

from autodiff.compilation.arguments import SPLITTER, Static, scalars_among
from autodiff.compilation.traces import Traces, keeps_changing
from tensor.core.extras import require
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.batches import EscapedBatchError, all_rows, is_batched
from tensor.engine.dispatch import as_operand, as_values
from tensor.engine.recording import current_trace
from tensor.nests.specs import Spec
from tensor.nests.splitting import flatten_call, is_held_weakly, is_scalar, map_leaves, selected
from tensor.nests.walk import flatten, is_array

_MOST_SIGNATURES = 256  # for each function; the one that was used least recently is dropped
Result = TypeVar("Result")


class _Decorator(Protocol):
    def __call__(self, function: Callable[..., Result], /) -> Callable[..., Result]: ...


@overload
def jit(
    function: Callable[..., Result],
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[..., Result]: ...
@overload
def jit(*, static_argnums: int | Iterable[int] = (), static_argnames: str | Iterable[str] = ()) -> _Decorator: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Compiles a Tensor function with XLA, once for each combination of shapes, dtypes and static arguments.

    Arrays and Python numbers are traced. Other leaves, and the arguments named as static, must be hashable.

    >>> import autodiff
    >>> autodiff.jit(autodiff.grad(lambda x: x**3))(2.0).item()
    12.0
    """
    if function is None:
        return functools.partial(jit, static_argnums=static_argnums, static_argnames=static_argnames)
    positions, names = _static_parameters(function, static_argnums, static_argnames)
    jitted = _Jitted(function)

    @functools.wraps(function)
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        if positions or names:
            arguments = tuple(
                Static(value) if place in positions or place - len(arguments) in positions else value
                for place, value in enumerate(arguments)
            )
            keywords = {name: Static(value) if name in names else value for name, value in keywords.items()}
        return jitted.call(arguments, keywords)

    return compiled


class _Jitted:
    """What has been compiled of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traces_at = functools.lru_cache(_MOST_SIGNATURES)(lambda signature, scalars: Traces())
        self._executables: Any = None  # an ExecutableCache, once some constant keeps changing
        self._latest: Callable[[], Any] = lambda: None  # a weak reference to the last Specialization

    def call(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        if current_trace() is not None:  # this function becomes part of the other one's trace
            return self._call_uncompiled(args, kwargs)
        inputs, statics, signature = SPLITTER.signature(*flatten_call(args, kwargs))
        try:
            traces = self._traces_at(signature, scalars_among(inputs))
        except TypeError as error:
            raise TypeError(f"jit needs each argument to be an array, a number or hashable: {error}") from error
        try:
            found = traces.find(statics) or self._specialize(traces, args, kwargs, inputs)
        except EscapedBatchError:  # it reads from outside a Tensor that a `vmap` has batched, which cannot be an input
            found = None
        if found is None or (found[1] and any(map(is_batched, found[1]))):
            return self._call_uncompiled(args, kwargs)
        specialization, outer_tensors = found
        inputs += outer_tensors
        if specialization.compiled.has_effects and any(map(storage.is_tracked, inputs)):
            # A compiled derivative runs the function again, and a bridge in it would draw another dropout mask.
            return self._call_uncompiled(args, kwargs)
        try:
            return specialization.run(inputs, statics)
        except RuntimeError:
            if not specialization.is_outdated:
                raise
        return self.call(args, kwargs)

    def _specialize(self, traces: Traces, args: tuple, kwargs: dict[str, Any], inputs: list[Tensor]) -> Any:
        """Traces the function. Returns what `traces.find` would, or None if the call must run uncompiled."""
        if any(storage.is_traced(all_rows(x)) for x in inputs):  # JAX is tracing the caller
            return None
        require("jax")
        from autodiff.compilation.executable_cache import ExecutableCache
        from autodiff.compilation.specializations import Specialization
        from autodiff.guards import Guards

        _, layout = SPLITTER.split((args, kwargs))
        leaves = selected(flatten((args, kwargs))[0], layout.positions)
        guards = Guards(self._function, layout.others(), *layout.fill(leaves))
        if guards.have_expired:  # no trace could serve a second call, as when the function advances an iterator
            return None
        cache = None
        if keeps_changing(traces.count):
            cache = self._executables = self._executables or ExecutableCache()
        specs = [Spec(x.shape, x.dtype.name, x.device, is_scalar(leaf)) for x, leaf in zip(inputs, leaves, strict=True)]
        specialization = Specialization(self._function, layout, guards, scalars_among(inputs))
        outer_tensors = specialization.trace(inputs, specs, cache)
        if (latest := self._latest()) is not None:
            specialization.share_code_of(latest)
        self._latest = weakref.ref(specialization)
        weakly_held = filter(is_held_weakly, layout.others())
        specialization.watchers = [weakref.ref(static, lambda _: traces.clear()) for static in weakly_held]
        traces.add(specialization)
        return specialization, outer_tensors

    def _call_uncompiled(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_leaves(_as_argument, (args, kwargs), lambda leaf: is_array(leaf) or type(leaf) is Static)
        return self._function(*args, **kwargs)


def _as_argument(leaf: Any) -> Any:
    if type(leaf) is Static:
        return leaf.value
    return as_operand(leaf) if is_scalar(leaf) else as_values(leaf)


def _static_parameters(function: Any, numbers: Any, names: Any) -> tuple[set[int], set[str]]:
    """The static parameters by position and by name, so that a call may pass each either way."""
    positions = {numbers} if isinstance(numbers, int) else set(numbers)
    names = {names} if isinstance(names, str) else set(names)
    if positions or names:
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and (place in positions or parameter.name in names):
                positions.add(place)
                names.add(parameter.name)
    return positions, names
