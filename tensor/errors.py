"""The exceptions of the exchange."""


class DLPackError(BufferError):
    """A producer handed over a descriptor or a capsule that breaks the DLPack specification."""


class NotAnArrayError(TypeError, AttributeError):
    """The argument is no array. The array API asks `from_dlpack` for an AttributeError here."""


class CopyRequiredError(BufferError, ValueError):
    """`copy=False` was asked of an array that cannot be shared."""
