"""The table from NumPy's functions and ufuncs to ours. The other modules of this package fill it."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

# Marks a parameter of NumPy's that we honour only at its default. Any other value raises before the function runs.
Fixed = Annotated[Any, "only the default"]


class FixedParameter(NamedTuple):
    position: int
    name: str
    default: Any


class Entry(NamedTuple):
    run: Function
    fixed: tuple[FixedParameter, ...]
    free_count: int  # how many leading arguments reach no fixed parameter


FUNCTIONS: dict[Any, Entry] = {}
UFUNCS: dict[Any, Function] = {}  # each takes Tensors that are already in the dtypes of NumPy's loop
_NEVER = 1 << 30  # the position of a keyword-only parameter


def implements(*functions: Any) -> Callable[[F], F]:
    """Enters a function that has NumPy's parameters, in NumPy's order, for each of `functions`."""

    def enter(run: F) -> F:
        fixed = tuple(
            FixedParameter(_NEVER if parameter.kind is parameter.KEYWORD_ONLY else position, name, parameter.default)
            for position, (name, parameter) in enumerate(inspect.signature(run).parameters.items())
            if parameter.annotation is Fixed
        )
        entry = Entry(run, fixed, min([_NEVER, *[parameter.position for parameter in fixed]]))
        FUNCTIONS.update(dict.fromkeys(functions, entry))
        return run

    return enter
