"""The array type, and the boundary that it shares with other frameworks."""

from tensor import dlpack, ops
from tensor.array import Tensor
from tensor.errors import CopyRequiredError, DLPackError
from tensor.exchange import from_dlpack

__all__ = ["CopyRequiredError", "DLPackError", "Tensor", "dlpack", "from_dlpack", "ops"]
