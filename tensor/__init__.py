"""The array type, and the boundary that it shares with other frameworks."""

from tensor.array import Tensor
from tensor.errors import CopyRequiredError, DLPackError

__all__ = ["CopyRequiredError", "DLPackError", "Tensor"]
