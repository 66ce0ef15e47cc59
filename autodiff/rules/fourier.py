"""Derivatives of the Fourier transforms. The transpose of each is the opposite transform, scaled as it is."""

from autodiff.rules.table import define_linear, not_differentiable
from tensor.array import Tensor
from tensor.ops.creation import RANGE_LIKE
from tensor.ops.elementwise import WHERE
from tensor.ops.filling import FULL_LIKE
from tensor.ops.fourier import FFT, FFTFREQ, IFFT, IRFFT, OPPOSITE_NORM, RFFT, RFFTFREQ
from tensor.ops.indexing import SCATTER_ADD, SLICE
from tensor.ops.operands import along
from tensor.ops.shapes import RESHAPE

Shape = tuple[int, ...]


def _resized(g: Tensor, x_shape: Shape, axis: int) -> Tensor:
    """The transpose of the cutting or padding with which a transform starts."""
    if g.shape[axis] == x_shape[axis]:
        return g
    if g.shape[axis] > x_shape[axis]:
        return SLICE(g, along(axis, slice(x_shape[axis])))
    return SCATTER_ADD(g, along(axis, slice(g.shape[axis])), x_shape)


def _mirrored_terms_times(factor: float, half_spectrum: Tensor, n: int, axis: int) -> Tensor:
    """Scales the terms that stand for their mirror images too: all but the first, and the last if `n` is even."""
    terms = RESHAPE(RANGE_LIKE(half_spectrum, n // 2 + 1), (-1,) + (1,) * (half_spectrum.ndim - 1 - axis))
    return half_spectrum * WHERE((terms > 0) & (2 * terms < n), factor, FULL_LIKE(terms, (), 1, half_spectrum.dtype))


def _signal_gradient(g: Tensor, x_shape: Shape, n: int, axis: int, norm: str) -> Tensor:
    return _resized(IRFFT(_mirrored_terms_times(0.5, g, n, axis), n, axis, OPPOSITE_NORM[norm]), x_shape, axis)


def _half_spectrum_gradient(g: Tensor, x_shape: Shape, n: int, axis: int, norm: str) -> Tensor:
    return _resized(_mirrored_terms_times(2, RFFT(g, n, axis, OPPOSITE_NORM[norm]), n, axis), x_shape, axis)


define_linear(FFT, lambda g, x_shape, n, axis, norm: _resized(IFFT(g, n, axis, OPPOSITE_NORM[norm]), x_shape, axis))
define_linear(IFFT, lambda g, x_shape, n, axis, norm: _resized(FFT(g, n, axis, OPPOSITE_NORM[norm]), x_shape, axis))
define_linear(RFFT, _signal_gradient)
define_linear(IRFFT, _half_spectrum_gradient)

not_differentiable(FFTFREQ, RFFTFREQ)
