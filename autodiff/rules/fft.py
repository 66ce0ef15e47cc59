"""Derivatives of the Fourier transforms. The transpose of each is the opposite transform, scaled as it is."""

from autodiff.rules.support import Shape
from autodiff.rules.table import define_linear, not_differentiable
from tensor.engine.array import Tensor
from tensor.ops.fft import FFT, FFTFREQ, IFFT, IRFFT, OPPOSITE_NORM, RFFT, RFFTFREQ, WEIGH_MIRRORED
from tensor.ops.indexing import SCATTER_ADD, SLICE
from tensor.ops.operands import along


def _resized(g: Tensor, x_shape: Shape, axis: int) -> Tensor:
    """The transpose of the cutting or padding with which a transform starts."""
    if g.shape[axis] == x_shape[axis]:
        return g
    if g.shape[axis] > x_shape[axis]:
        return SLICE(g, along(axis, slice(x_shape[axis])))
    return SCATTER_ADD(g, along(axis, slice(g.shape[axis])), x_shape)


def _signal_gradient(g: Tensor, x_shape: Shape, n: int, axis: int, norm: str) -> Tensor:
    return _resized(IRFFT(WEIGH_MIRRORED(g, 0.5, n, axis), n, axis, OPPOSITE_NORM[norm]), x_shape, axis)


def _half_spectrum_gradient(g: Tensor, x_shape: Shape, n: int, axis: int, norm: str) -> Tensor:
    return _resized(WEIGH_MIRRORED(RFFT(g, n, axis, OPPOSITE_NORM[norm]), 2, n, axis), x_shape, axis)


define_linear(FFT, lambda g, x_shape, n, axis, norm: _resized(IFFT(g, n, axis, OPPOSITE_NORM[norm]), x_shape, axis))
define_linear(IFFT, lambda g, x_shape, n, axis, norm: _resized(FFT(g, n, axis, OPPOSITE_NORM[norm]), x_shape, axis))
define_linear(RFFT, _signal_gradient)
define_linear(IRFFT, _half_spectrum_gradient)
define_linear(WEIGH_MIRRORED, lambda g, factor, n, axis: WEIGH_MIRRORED(g, factor, n, axis))

not_differentiable(FFTFREQ, RFFTFREQ)
