"""The exceptions of the exchange."""

from typing import Any, NamedTuple


class Cause(NamedTuple):
    """Why an array is copied or refused, and what the user can do about it."""

    reason: str
    cure: str


class DLPackError(BufferError):
    """A producer handed over a descriptor or a capsule that breaks the DLPack specification."""


class NotAnArrayError(TypeError, AttributeError):
    """The argument is no array. The array API asks `from_dlpack` for an AttributeError here."""


class CopyRequiredError(BufferError, ValueError):
    """`copy=False` was asked of an array that cannot be shared."""


class NotNumericError(BufferError):
    """An array holds text, dates or JAX's float0. In a nest it stays as it is, like any other leaf without numbers."""


def refusal(reason: str, cure: str, kind: type[BufferError] = BufferError) -> BufferError:
    """The error for an array that cannot cross. `explain` shows the two parts of its message apart."""
    error: Any = kind(f"{reason}; {cure}" if cure else reason)
    error.cause = Cause(reason, cure)
    return error


def cause_of(error: BufferError) -> Cause:
    """An error that `refusal` did not make, such as a producer's own, has no cure."""
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, Cause) else Cause(str(error), "")


def cast_refusal(given: str, wanted: str, loss: str, is_narrowing: bool) -> BufferError:
    """The error for a cast that would do more than round. One that `is_narrowing` for JAX was not asked for."""
    if is_narrowing:
        return refusal(f"JAX has no {given} without x64, and {loss}", "call jax.config.update('jax_enable_x64', True)")
    return refusal(f"cannot cast {given} to {wanted}: {loss}", "choose a wider dtype, or change the values first")


def located(error: BufferError, place: str) -> BufferError:
    """The same refusal, saying where in a nest or a table it arose."""
    reason, cure = cause_of(error)
    return refusal(f"{place}: {reason}", cure, type(error))


def in_column(error: BufferError, name: object) -> BufferError:
    return error if name is None else located(error, f"in column {name!r}")
