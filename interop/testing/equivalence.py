"""Assertions that values, or functions and their derivatives, agree across frameworks to within a tolerance."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

import tensor
from interop.conversions import to_tensor
from interop.measures.comparisons import compare, dotted_form
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_complex, is_floating
from tensor.nests.splitting import map_leaves
from tensor.nests.walk import flatten, is_array

Function = Callable[..., Any]
_CURE = "wrap it in interop.jax_function, torch_function or tensor_function"


def assert_close(
    a: Any, b: Any, /, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = True
) -> None:
    """Asserts that `interop.compare` finds two arrays or nests close. Its report is the message."""
    __tracebackhide__ = True
    if not (comparison := compare(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)):
        raise AssertionError(repr(comparison))


def assert_equivalent(
    f: Function,
    g: Function,
    /,
    *args: Any,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
) -> None:
    """Asserts that two bridges have close results at `args`, and close derivatives up to `order`.

    Each gets its own copy of the arrays in `args`, as Tensors. A derivative is the gradient, for every float array
    among them, of the results of the order below, weighted by seeded random numbers.

    >>> import interop, jax, torch
    >>> silu = interop.jax_function(jax.nn.silu), interop.torch_function(torch.nn.functional.silu)
    >>> assert_equivalent(*silu, torch.linspace(-3, 3, 7), order=2)
    """
    __tracebackhide__ = True
    if order < 0:
        raise ValueError(f"order is 0 for the values alone, or higher, not {order}")
    arguments = map_leaves(to_tensor, args, _is_numeric_array)
    if order and not any(map(_is_float_tensor, flatten(arguments)[0])):
        raise TypeError("no argument is a float array, so there is no derivative to compare; pass order=0")
    f, g = _on_copies(f, "f"), _on_copies(g, "g")
    for level in range(order + 1):
        if not (comparison := compare(f(*arguments), g(*arguments), rtol=rtol, atol=atol, equal_nan=equal_nan)):
            what = f"derivatives of order {level}, by the place of their argument," if level else "results"
            raise AssertionError(f"The {what} differ between f (a) and g (b). {comparison!r}")
        f, g = _gradient_of(f, level), _gradient_of(g, level)


def _is_numeric_array(leaf: Any) -> bool:
    return is_array(leaf) and not str(getattr(leaf, "dtype", "")).startswith("key<")


def _is_float_tensor(leaf: Any) -> bool:
    return type(leaf) is Tensor and is_floating(leaf.dtype)


def _on_copies(function: Function, name: str) -> Function:
    """A function may write to its arguments. One that returns no Tensors would seem to have no derivative."""
    from interop.bridges.wrappers import BridgedFunction  # not for a process that only runs the conformance kit

    is_bridge = isinstance(getattr(function, "func", function), BridgedFunction)  # a bound one is a `partial`

    def call(*arguments: Any) -> Any:
        try:
            result = function(*map_leaves(Tensor.copy, arguments, lambda leaf: type(leaf) is Tensor))
        except (TypeError, AttributeError) as error:
            error.add_note(f"{name} is called with Tensors. If it is no bridge, {_CURE}.")
            raise
        if is_bridge:  # NumPy code in a `tensor_function` gives ndarrays for the Tensors that no tape follows
            return map_leaves(to_tensor, result, lambda leaf: _is_numeric_array(leaf) and type(leaf) is not Tensor)
        for leaf in flatten(result)[0]:
            if _is_numeric_array(leaf) and type(leaf) is not Tensor:
                raise TypeError(f"{name} was called with Tensors and returned a {type(leaf).__name__}; {_CURE}")
        return result

    return call


def _gradient_of(function: Function, level: int) -> Function:
    from autodiff import GradientTape  # not for a process that only runs the conformance kit

    def gradient(*arguments: Any) -> Any:
        leaves, structure = flatten(arguments)
        sources = [leaf.reshape(leaf.shape) if _is_float_tensor(leaf) else None for leaf in leaves]
        variables = [leaf if source is None else source for leaf, source in zip(leaves, sources, strict=True)]
        with GradientTape() as tape:
            tape.watch(sources)
            results, result_structure = flatten(function(*structure.unflatten(variables)))
        targets = {path: x for path, x in zip(result_structure.paths(), results, strict=True) if _is_float_tensor(x)}
        if not targets:
            raise TypeError("no result is a float array, so there is no derivative to compare; pass order=0")
        weights = {path: _weights_for(target, path, level) for path, target in targets.items()}
        return structure.unflatten(tape.gradient(targets, sources, weights, unconnected_gradients="zero"))

    return gradient


def _weights_for(result: Tensor, path: str, level: int) -> Tensor:
    """Seeded by the path as `compare` matches it, since the two results may hold their leaves in other orders."""
    random = np.random.default_rng([level, zlib.crc32(dotted_form(path).encode())])
    real, imaginary = random.standard_normal((2, *result.shape))
    values = real + 1j * imaginary if is_complex(result.dtype) else real
    return tensor.astype(np.asarray(values), result.dtype, device=result.device)
