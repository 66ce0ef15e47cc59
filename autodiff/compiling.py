"""`jit`: from a call with nests and static arguments to a cached Program."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from autodiff.programs import ArrayType, Program
from tensor.array import Tensor
from tensor.devices import CPU, Device
from tensor.engine import storage
from tensor.engine.dispatch import as_operand, as_tensor
from tensor.engine.recording import current_trace
from tensor.frameworks.registry import framework_of
from tensor.nests import Structure, flatten

MOST_SIGNATURES = 256  # for each function; the oldest is dropped


class _Static:
    """An argument that is part of the signature. To a nest it is one leaf, whatever it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Specialization:
    """A function for one signature. The Tensors that it reads from outside become inputs after the arguments."""

    def __init__(self, function: Any, structure: Structure, signature: Sequence[Any], device: Device) -> None:
        self.function = function
        self.structure = structure
        self.signature = signature
        self.outer_tensors: list[Any] = []
        input_types = [entry for entry in signature if type(entry) is ArrayType]
        self.program = Program(self._flat, input_types, device)
        if self.program.outer_tensors:  # as constants they would go stale, and would have no gradient
            outer_tensors: list[Any] = [reference() for reference in self.program.outer_tensors]
            self.outer_tensors = self.program.outer_tensors
            self.program = Program(
                self._flat, input_types + [ArrayType(x.shape, x.dtype) for x in outer_tensors], device
            )

    def _flat(self, values: Sequence[Tensor]) -> list[Tensor]:
        remaining = iter(values)
        leaves = [next(remaining) if type(entry) is ArrayType else entry[-1] for entry in self.signature]
        outer_tensors = [reference() for reference in self.outer_tensors]
        for outer, value in zip(outer_tensors, remaining, strict=True):
            if outer is None:
                raise RuntimeError("a Tensor that a jitted function read was replaced before this derivative of it")
            current_trace().substitute(outer, value)
        arguments, keywords = self.structure.unflatten(leaves)
        results, self.result_structure = flatten(self.function(*arguments, **keywords))
        self.result_leaves = [_Static(leaf) if framework_of(leaf) is None else None for leaf in results]
        return [as_tensor(leaf) for leaf in results if framework_of(leaf) is not None]

    def __call__(self, inputs: list[Tensor]) -> Any:
        outputs = iter(self.program(inputs))
        return self.result_structure.unflatten(
            [next(outputs) if leaf is None else leaf.value for leaf in self.result_leaves]
        )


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
    specializations: dict[Any, _Specialization] = {}

    @functools.wraps(function)
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        if positions or names:
            arguments = tuple(
                _Static(value) if place in positions or place - len(arguments) in positions else value
                for place, value in enumerate(arguments)
            )
            keywords = {name: _Static(value) if name in names else value for name, value in keywords.items()}
        leaves, structure = flatten((arguments, keywords))
        if current_trace() is not None or any(type(leaf) is Tensor and storage.is_traced(leaf) for leaf in leaves):
            arguments, keywords = structure.unflatten(map(_inlined, leaves))
            return function(*arguments, **keywords)

        inputs, signature, device = _describe(leaves)
        key = (structure, signature, device)
        try:
            known = specializations.get(key)
        except TypeError as error:
            raise TypeError(f"jit needs each argument to be an array, a number or hashable: {error}") from None
        outer_tensors = [] if known is None else [reference() for reference in known.outer_tensors]
        if known is None or any(x is None for x in outer_tensors):
            if len(specializations) >= MOST_SIGNATURES:
                specializations.pop(next(iter(specializations)), None)
            known = specializations[key] = _Specialization(function, structure, signature, device)
            outer_tensors = [reference() for reference in known.outer_tensors]
        if known.program.has_effects and any(map(storage.is_tracked, inputs + outer_tensors)):
            # A compiled derivative runs the function again, and a bridge in it would draw another dropout mask.
            arguments, keywords = structure.unflatten(map(_inlined, leaves))
            return function(*arguments, **keywords)
        return known(inputs + outer_tensors)

    return compiled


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


def _inlined(leaf: Any) -> Any:
    if type(leaf) is _Static:
        return leaf.value
    return leaf if framework_of(leaf) is None else as_operand(leaf)


def _describe(leaves: list[Any]) -> tuple[list[Tensor], tuple[Any, ...], Device]:
    """The Tensors among the leaves of a call, what the compiled code depends on for each leaf, and the device."""
    inputs, devices = [], set()
    signature: list[Any] = []
    for leaf in leaves:
        is_number = type(leaf) in (float, int, complex)
        if is_number or framework_of(leaf) is not None:
            x = as_tensor(leaf)
            is_weak = is_number or type(as_operand(leaf)) is not Tensor if not x.ndim else False
            inputs.append(x)
            signature.append(ArrayType(x.shape, x.dtype, is_weak))
            if not is_weak:
                devices.add(x.device)
        else:
            value = leaf.value if type(leaf) is _Static else leaf
            # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but each compiles to other code.
            signature.append((type(value), repr(value) if type(value) in (float, tuple) else None, value))
    if len(devices) > 1:
        raise ValueError(f"the arguments are on different devices: {', '.join(sorted(map(str, devices)))}")
    return inputs, tuple(signature), devices.pop() if devices else CPU
