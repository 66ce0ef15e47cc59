"""`jit`: from a call with nests and static arguments to the code that was compiled for its signature."""

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol, TypeVar, overload

from autodiff.compilation.signatures import Static, describe, is_held_weakly, is_input, is_weak, value_of
from tensor.core.extras import require
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_operand, as_values
from tensor.engine.recording import current_trace
from tensor.exchange.frameworks.registry import framework_of
from tensor.nests.walk import Structure, flatten

MOST_SIGNATURES = 256  # for each function; the oldest is dropped
_MOST_VERSIONS = 2  # for each signature, under different guards: enough to alternate training and evaluation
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
    cache = _Cache(function)

    @functools.wraps(function)
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        if positions or names:
            arguments = tuple(
                Static(value) if place in positions or place - len(arguments) in positions else value
                for place, value in enumerate(arguments)
            )
            keywords = {name: Static(value) if name in names else value for name, value in keywords.items()}
        return cache.call(*flatten((arguments, keywords)))

    return compiled


class _Cache:
    """What has been compiled of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._specializations: dict[Hashable, list[Any]] = {}  # the newest first
        self._shared: Any = None

    def call(self, leaves: list[Any], structure: Structure) -> Any:
        inputs, statics, signature = describe(leaves, structure) if current_trace() is None else ([], [], None)
        if signature is None:  # inside another trace, which this function becomes part of
            return _call_uncompiled(self.function, leaves, structure)
        try:
            candidates = self._specializations.get(signature, ())
        except TypeError as error:
            raise TypeError(f"jit needs each argument to be an array, a number or hashable: {error}") from None
        for known in candidates:
            outer_tensors = known.outer_tensors(statics)
            if outer_tensors is not None:
                break
        else:
            known = self._specialize(signature, leaves, structure, inputs)
            if known is None:
                return _call_uncompiled(self.function, leaves, structure)
            outer_tensors = known.first_outer_tensors()
        inputs += outer_tensors
        if known.program.has_effects and any(map(storage.is_tracked, inputs)):
            # A compiled derivative runs the function again, and a bridge in it would draw another dropout mask.
            return _call_uncompiled(self.function, leaves, structure)
        try:
            return known(inputs, statics)
        except RuntimeError:
            if not known.is_outdated:
                raise
        return self.call(leaves, structure)

    def _specialize(self, signature: Hashable, leaves: list[Any], structure: Structure, inputs: list[Tensor]) -> Any:
        """None if no trace could serve a second call, as when the function advances an iterator."""
        require("jax")
        from autodiff.compilation.specializations import Specialization
        from autodiff.guards import Guards
        from autodiff.guards.reuse import SharedPrograms

        statics = [value_of(leaf) for leaf in leaves if not is_input(leaf)]
        guards = Guards(self.function, statics, *structure.unflatten(map(value_of, leaves)))
        if guards.have_expired:
            return None
        earlier = self._specializations.get(signature, [])
        keeps_changing = len(earlier) == _MOST_VERSIONS
        if keeps_changing and self._shared is None:
            self._shared = SharedPrograms()
        shared = self._shared if keeps_changing else None
        known = Specialization(self.function, leaves, structure, inputs, guards, shared)
        forget = functools.partial(self._specializations.pop, signature)
        known.watchers = [weakref.ref(static, forget) for static in statics if is_held_weakly(static)]
        if not earlier and len(self._specializations) >= MOST_SIGNATURES:
            self._specializations.pop(next(iter(self._specializations)), None)
        self._specializations[signature] = [known, *earlier][:_MOST_VERSIONS]
        return known


def _call_uncompiled(function: Any, leaves: list[Any], structure: Structure) -> Any:
    arguments, keywords = structure.unflatten(map(_as_argument, leaves))
    return function(*arguments, **keywords)


def _as_argument(leaf: Any) -> Any:
    if framework_of(leaf) is None:
        return value_of(leaf)
    return as_operand(leaf) if is_weak(leaf) else as_values(leaf)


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
