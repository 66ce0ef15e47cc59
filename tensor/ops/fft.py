"""The Fourier transform extension. Four primitives work along one axis, and the rest repeat them."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_index

from tensor.core.dtypes import as_dtype
from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes, as_shape
from tensor.engine.backends import device_of
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import FLOATING
from tensor.engine.promotion import COMPLEX64, FLOAT64, is_complex, promote_types
from tensor.ops.creation import with_dtype_and_device
from tensor.ops.data_types import astype
from tensor.ops.elementwise import conj
from tensor.ops.manipulation import ROLL
from tensor.ops.operands import in_working_precision, require_countable, rounded_like

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Norm = Literal["backward", "ortho", "forward"]
Axes = Sequence[int] | None

# The mode in which the opposite transform scales as this one does.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str) -> Primitive:
    def kernel(xp: Any, x: Any, *, n: int, axis: int, norm: str) -> Any:
        return getattr(xp.fft, name)(x, n=n, axis=axis, norm=norm)

    return Primitive(name, kernel, FLOATING)


def _weigh_mirrored(xp: Any, x: Any, *, factor: float, n: int, axis: int) -> Any:
    """Scales the terms of a half spectrum that stand for their mirror images too, as the transposed transforms must."""
    terms = xp.reshape(xp.arange(x.shape[axis], device=device_of(x)), (-1,) + (1,) * (x.ndim - 1 - axis))
    return xp.where((terms > 0) & (2 * terms < n), x * factor, x)


WEIGH_MIRRORED = Primitive("weigh_mirrored", _weigh_mirrored)
FFT = _transform("fft")
IFFT = _transform("ifft")
RFFT = _transform("rfft")
IRFFT = _transform("irfft")
FFTFREQ = Primitive("fftfreq", lambda xp, *, n: xp.fft.fftfreq(n))
RFFTFREQ = Primitive("rfftfreq", lambda xp, *, n: xp.fft.rfftfreq(n))


def _opposite(norm: str) -> str:
    if norm not in OPPOSITE_NORM:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return OPPOSITE_NORM[norm]


def _along_one_axis(primitive: Primitive, x: Any, n: int | None, axis: int, norm: str) -> Tensor:
    x = as_tensor(x)
    axis = normalize_axis_index(axis, x.ndim)
    _opposite(norm)
    if primitive is RFFT and is_complex(x.dtype):
        raise TypeError(f"a transform of real input cannot take {x.dtype}; use fft, or take real(x) first")
    if n is None:
        n = 2 * (x.shape[axis] - 1) if primitive is IRFFT else x.shape[axis]
    if operator.index(n) < 1:
        raise ValueError(f"a transform needs at least one point, not {n}")
    return primitive(x, operator.index(n), axis, norm)


def _along_axes(last: Primitive, others: Primitive, x: Any, s: Axes, axes: Axes, norm: str) -> Tensor:
    """Applies `last` along the last of the axes, and `others` along the rest."""
    given = as_tensor(x)
    x = in_working_precision(given)
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = as_shape(axes)
    sizes = [None] * len(axes) if s is None else as_shape(s)
    if len(sizes) != len(axes):
        raise ValueError(f"s needs one size for each of the axes {axes}, not {s}")
    if not axes:
        if last is not others:
            raise ValueError("a transform from or to real values needs at least one axis")
        return astype(x, promote_types(x.dtype, COMPLEX64))
    steps = [(others, n, axis) for n, axis in zip(sizes, axes, strict=True)]
    steps[-1] = (last, sizes[-1], axes[-1])
    for primitive, n, axis in steps if last is IRFFT else reversed(steps):
        x = _along_one_axis(primitive, x, x.shape[axis] if n == -1 else n, axis, norm)
    return rounded_like(x, given)


def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform along `axis`, of `x` cut or padded with zeros to `n` points."""
    return _along_one_axis(FFT, x, n, axis, norm)


def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _along_one_axis(IFFT, x, n, axis, norm)


def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `n // 2 + 1` terms of `fft` that determine the transform of a real `x`."""
    return _along_one_axis(RFFT, x, n, axis, norm)


def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`, with `n` real points: an even number unless given."""
    return _along_one_axis(IRFFT, x, n, axis, norm)


def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `n` real terms of the transform of a Hermitian signal, whose first half is `x`."""
    return _along_one_axis(IRFFT, conj(x), n, axis, _opposite(norm))


def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return conj(_along_one_axis(RFFT, x, n, axis, _opposite(norm)))


def fftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fft` along each of `axes`, or along all, with the sizes `s`."""
    return _along_axes(FFT, FFT, x, s, axes, norm)


def ifftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _along_axes(IFFT, IFFT, x, s, axes, norm)


def rfftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _along_axes(RFFT, FFT, x, s, axes, norm)


def irfftn(x: Any, /, *, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return _along_axes(IRFFT, IFFT, x, s, axes, norm)


def _frequencies(primitive: Primitive, n: int, d: Any, dtype: Any, device: Any) -> Tensor:
    if operator.index(n) < 1:
        raise ValueError(f"a transform needs at least one point, not {n}")
    require_countable(primitive.name, n)
    frequencies = primitive(operator.index(n))
    if type(d) is not float or d != 1:
        frequencies = frequencies / d
    return with_dtype_and_device(frequencies, FLOAT64 if dtype is None else as_dtype(dtype), device)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(FFTFREQ, n, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(RFFTFREQ, n, d, dtype, device)


def _shift_by_half(x: Any, axes: Any, direction: int) -> Tensor:
    x = as_tensor(x)
    axes = as_axes(axes, x.ndim)
    return ROLL(x, tuple([direction * (x.shape[axis] // 2) for axis in axes]), axes) if axes else astype(x, x.dtype)


def fftshift(x: Any, /, *, axes: int | Axes = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of each of `axes`."""
    return _shift_by_half(x, axes, 1)


def ifftshift(x: Any, /, *, axes: int | Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shift_by_half(x, axes, -1)
