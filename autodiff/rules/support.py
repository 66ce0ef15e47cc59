"""What several rules need."""

from typing import Any

from tensor.engine.array import Tensor
from tensor.ops import elementwise

Shape = tuple[int, ...]


def conjugate(x: Any) -> Any:
    """The complex conjugate of a Tensor or a Python scalar. A real one comes back as it is, at no cost."""
    if isinstance(x, Tensor):
        return elementwise.conj(x) if x.dtype.kind == "complex floating" else x
    return x.conjugate()


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose of each matrix in a stack."""
    return (elementwise.conj(x) if x.dtype.kind == "complex floating" else x).mT
