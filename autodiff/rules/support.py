"""What several rules need."""

from typing import Any

from tensor.engine.array import Tensor
from tensor.engine.promotion import FLOAT32, FLOAT64
from tensor.engine.recording import current_trace, thread_state
from tensor.engine.storage import is_on_host
from tensor.ops import elementwise
from tensor.ops.manipulation import RESHAPE

_SAFE_MAGNITUDES = {FLOAT32: (1e-25, 1e25), FLOAT64: (1e-200, 1e200)}  # with room for the gradient as a factor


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


def can_divide_out(products: Tensor) -> bool:
    """Whether dividing real products by one of their factors gives the products of the others, to within rounding.

    It does not at a zero, near an overflow or an underflow, or for a later derivative, which would cancel large terms.
    """
    if thread_state().recorders or current_trace() is not None or not is_on_host(products) or not products.size:
        return False
    if products.dtype not in _SAFE_MAGNITUDES:
        return False
    least, most = _SAFE_MAGNITUDES[products.dtype]
    magnitudes = abs(products)
    return least <= magnitudes.min().item() and magnitudes.max().item() <= most
