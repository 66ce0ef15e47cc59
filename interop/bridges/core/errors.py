"""Names the user's function, argument and line in an error."""

import contextlib
import functools
import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from tensor.nests.walk import flatten

_OTHER = {"jax": ("torch", "PyTorch"), "torch": ("jax", "JAX")}


def describe_function(fn: Any) -> str:
    """As in `step (train.py:12)`."""
    fn = fn.func if isinstance(fn, functools.partial) and not hasattr(fn, "__name__") else fn
    name, code = getattr(fn, "__name__", type(fn).__name__), getattr(inspect.unwrap(fn), "__code__", None)
    return name if code is None else f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"


def describe_argument(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], leaf: Any) -> str:
    """Where a leaf is among the arguments, as in `batch['labels']`."""
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
    except (TypeError, ValueError):
        names = []
    else:
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    labels = [names[place] if place < len(names) else f"args[{place}]" for place in range(len(args))]
    for label, argument in [*zip(labels, args, strict=True), *kwargs.items()]:
        leaves, structure = flatten(argument)
        for position, candidate in enumerate(leaves):
            if candidate is leaf:
                return f"argument `{label}{structure.path(position)}` of {describe_function(fn)}"
    return f"an argument of {describe_function(fn)}"


@contextlib.contextmanager
def note_if_swapped(callee_name: str) -> Iterator[None]:
    """Adds a hint to an error that looks as if the function had been written for the other framework."""
    try:
        yield
    except (TypeError, AttributeError, ValueError) as error:
        if callee_name in _OTHER and _looks_swapped(error, callee_name):
            other, title = _OTHER[callee_name]
            error.add_note(
                f"interop.{callee_name}_function wraps a function that is written in {_OTHER[other][1]}. If this one "
                f"is written in {title}, wrap it with interop.{other}_function."
            )
        raise


def _looks_swapped(error: Exception, callee_name: str) -> bool:
    if callee_name == "jax":  # torch names the type that it was given, and so does a missing method
        text = str(error)
        return "Tracer" in text and ("Tensor" in text or isinstance(error, AttributeError))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_from_jax = frames[-1].f_globals.get("__name__", "").startswith("jax.")
    is_missing_method = isinstance(error, AttributeError) and error.name in ("at", "astype")
    return is_from_jax or is_missing_method or ("torch.Tensor" in str(error) and "abstract array" in str(error))
