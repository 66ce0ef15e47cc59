"""`jit`: from a call with nests and static arguments to the code that was compiled for its signature."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar, overload

from tensor.array import Tensor
from tensor.engine import storage
from tensor.engine.dispatch import as_operand, as_tensor
from tensor.engine.recording import current_trace
from tensor.frameworks.registry import framework_named, framework_of
from tensor.nests import Structure, flatten

MOST_SIGNATURES = 256  # for each function; the oldest is dropped
Result = TypeVar("Result")


class _Decorator(Protocol):
    def __call__(self, function: Callable[..., Result], /) -> Callable[..., Result]: ...


class _Static:
    """An argument that is part of the signature. To a nest it is one leaf, whatever it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value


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
    specializations: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        if positions or names:
            arguments = tuple(
                _Static(value) if place in positions or place - len(arguments) in positions else value
                for place, value in enumerate(arguments)
            )
            keywords = {name: _Static(value) if name in names else value for name, value in keywords.items()}
        return _call(function, specializations, *flatten((arguments, keywords)))

    return compiled


def _call(function: Any, specializations: dict[Hashable, Any], leaves: list[Any], structure: Structure) -> Any:
    if current_trace() is not None:
        return _call_uncompiled(function, leaves, structure)
    inputs, signature = _describe(leaves, structure)
    if any(map(storage.is_traced, inputs)):
        return _call_uncompiled(function, leaves, structure)
    try:
        known = specializations.get(signature)
    except TypeError as error:
        raise TypeError(f"jit needs each argument to be an array, a number or hashable: {error}") from None
    if known is not None and known.outer_tensors:
        outer_tensors = [reference() for reference in known.outer_tensors]
        known.is_outdated |= any(x is None for x in outer_tensors)
    if known is None or known.is_outdated:
        if len(specializations) >= MOST_SIGNATURES:
            specializations.pop(next(iter(specializations)), None)
        known = specializations[signature] = _specialize(function, leaves, structure, inputs)
    if known.outer_tensors:
        inputs += [reference() for reference in known.outer_tensors]
    if known.program.has_effects and any(map(storage.is_tracked, inputs)):
        # A compiled derivative runs the function again, and a bridge in it would draw another dropout mask.
        return _call_uncompiled(function, leaves, structure)
    try:
        return known(inputs)
    except RuntimeError:
        if not known.is_outdated:
            raise
    return _call(function, specializations, leaves, structure)


def _call_uncompiled(function: Any, leaves: list[Any], structure: Structure) -> Any:
    arguments, keywords = structure.unflatten(
        [_value_of(leaf) if framework_of(leaf) is None else as_operand(leaf) for leaf in leaves]
    )
    return function(*arguments, **keywords)


def _specialize(function: Any, leaves: list[Any], structure: Structure, inputs: list[Tensor]) -> Any:
    framework_named("jax")  # which names the extra, should JAX be missing
    from autodiff.specializations import Specialization

    statics = [None if _is_input(leaf) else _Static(_value_of(leaf)) for leaf in leaves]

    def call(tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        arguments, keywords = structure.unflatten([next(remaining) if leaf is None else leaf.value for leaf in statics])
        return function(*arguments, **keywords)

    return Specialization(call, inputs, [_is_weak(leaf) for leaf in leaves if _is_input(leaf)])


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


def _value_of(leaf: Any) -> Any:
    return leaf.value if type(leaf) is _Static else leaf


def _is_input(leaf: Any) -> bool:
    return framework_of(leaf) is not None or type(leaf) in (float, int, complex)


def _is_weak(leaf: Any) -> bool:
    """Whether an input is a number, which takes the dtype of the arrays that it meets."""
    return type(leaf) is not Tensor and not getattr(leaf, "ndim", 0) and type(as_operand(leaf)) is not Tensor


def _describe(leaves: list[Any], structure: Structure) -> tuple[list[Tensor], Hashable]:
    """The Tensors among the leaves of a call, and all that the compiled code depends on."""
    inputs = []
    signature: list[Any] = [structure]
    for leaf in leaves:
        if _is_input(leaf):
            x = as_tensor(leaf)
            inputs.append(x)
            signature += (x.dtype, x.shape, x.device, x is not leaf and _is_weak(leaf))
        else:
            signature.append(static_key(_value_of(leaf)))
    return inputs, tuple(signature)


def static_key(value: Any) -> tuple[Any, ...]:
    """Tells apart static values that are equal but give other results: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    return type(value), value
