"""A check of an argument's values that also holds where they are not known yet, as under `jit`."""

from typing import Any

from tensor.engine.dispatch import Primitive
from tensor.engine.recording import current_trace


def require(xp: Any, is_valid: Any, error: Exception) -> None:
    """For a kernel: raises `error` unless all of `is_valid` is true, or makes the compiled program do so."""
    if (trace := current_trace()) is not None:
        trace.raise_when(~xp.all(is_valid), error)
    elif not xp.all(is_valid):
        raise error


def _checked(xp: Any, x: Any, is_valid: Any, *, message: str) -> Any:
    require(xp, is_valid, ValueError(message))
    return xp.where(is_valid, x, x)


# `x`, broadcast against `is_valid`; or a ValueError unless all of that is true.
CHECKED = Primitive("checked", _checked)
