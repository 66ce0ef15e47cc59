"""What several rules need."""

from typing import Any

from tensor.array import Tensor
from tensor.engine.promotion import is_complex
from tensor.ops import elementwise
from tensor.ops.shapes import RESHAPE, matrix_transpose


def conjugate(x: Any) -> Any:
    """The complex conjugate of a Tensor or a Python scalar. A real one comes back as it is, at no cost."""
    if isinstance(x, Tensor):
        return elementwise.conj(x) if is_complex(x.dtype) else x
    return x.conjugate()


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose of each matrix in a stack."""
    return matrix_transpose(conjugate(x))


def with_kept_axes(reduced: Tensor, shape: tuple[int, ...], axes: tuple[int, ...]) -> Tensor:
    """The result of reducing an array of `shape` along `axes`, ready to broadcast against that array."""
    if not reduced.ndim or reduced.ndim == len(shape):
        return reduced
    kept = list(shape)
    for axis in axes:
        kept[axis] = 1
    return RESHAPE(reduced, tuple(kept))
