"""The exceptions of the exchange."""


class DLPackError(BufferError):
    """A producer handed over a descriptor or a capsule that breaks the DLPack specification."""


class NotAnArrayError(TypeError, AttributeError):
    """The argument is no array. The array API asks `from_dlpack` for an AttributeError here."""


class CopyRequiredError(BufferError, ValueError):
    """`copy=False` was asked of an array that cannot be shared."""


class NotNumericError(BufferError):
    """An array holds text, dates or JAX's float0. In a nest it stays as it is, like any other leaf without numbers."""


def cast_refusal(given: str, wanted: str, loss: str, is_narrowing: bool) -> BufferError:
    """The error for a cast that would do more than round. One that `is_narrowing` for JAX was not asked for."""
    if is_narrowing:
        return BufferError(
            f"JAX has no {given} without x64, and {loss}; call jax.config.update('jax_enable_x64', True)"
        )
    return BufferError(f"cannot cast {given} to {wanted}: {loss}; choose a wider dtype, or change the values first")


def in_column(error: BufferError, name: object) -> BufferError:
    """The same refusal, naming the column if it has a name."""
    return error if name is None else type(error)(f"in column {name!r}: {error}")
