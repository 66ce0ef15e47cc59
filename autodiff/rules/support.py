"""What several rules need."""

from typing import Any

from tensor.array import Tensor
from tensor.ops import elementwise
from tensor.ops.shapes import RESHAPE


def conjugate(x: Any) -> Any:
    """The complex conjugate of a Tensor or a Python scalar. A real one comes back as it is, at no cost."""
    if isinstance(x, Tensor):
        return elementwise.conj(x) if x.dtype.kind == "complex floating" else x
    return x.conjugate()


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose of each matrix in a stack."""
    return (elementwise.conj(x) if x.dtype.kind == "complex floating" else x).mT


def with_kept_axes(reduced: Tensor, shape: tuple[int, ...], axes: tuple[int, ...]) -> Tensor:
    """The result of reducing an array of `shape` along `axes`, ready to broadcast against that array."""
    if not reduced.ndim or reduced.ndim == len(shape):
        return reduced
    kept = list(shape)
    for axis in axes:
        kept[axis] = 1
    return RESHAPE(reduced, tuple(kept))
