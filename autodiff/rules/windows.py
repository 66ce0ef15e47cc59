"""Derivatives of sliding windows, and of the convolution and pooling that are made of them."""

from autodiff.rules.table import define, define_linear, define_product
from tensor.core.dtypes import DTYPES
from tensor.engine.array import Tensor
from tensor.engine.promotion import BOOL, INT64
from tensor.ops.convolution import CONV, CONV_TRANSPOSE, CONV_WEIGHT
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE
from tensor.ops.elementwise import isnan
from tensor.ops.manipulation import RESHAPE
from tensor.ops.operands import cast, with_extent
from tensor.ops.pooling import WINDOW_MAX, tap_axis, taps_of
from tensor.ops.searching import WHERE
from tensor.ops.sequences import CONVOLVE
from tensor.ops.statistical import MAX
from tensor.ops.windows import ADD_WINDOWS, WINDOWS, Window


def _to_first_maximum(g: Tensor, taps: Tensor, out: Tensor, window: Window) -> Tensor:
    """Earlier taps get a higher priority, and the padding none. That takes a fraction of the time of `argmax`."""
    axis = tap_axis(taps, window)
    kept_shape = with_extent(taps.shape, axis, 1)
    countdown = cast(window.taps - RANGE_LIKE(g, window.taps), DTYPES["uint8"] if window.taps < 256 else INT64)
    priority = RESHAPE(countdown, (window.taps, 1, *[1] * len(window.size)))
    if window.padded != window.extents:
        priority = priority * taps_of(FULL_LIKE(g, window.extents, True, BOOL), window, False)
    claims = ((taps == RESHAPE(out, kept_shape)) | isnan(taps)) * priority
    return WHERE(claims == MAX(claims, (axis,), True), RESHAPE(g, kept_shape), 0)


def _correlated(g: Tensor, other: Tensor, shape: tuple[int, ...], mode: str) -> Tensor:
    """The gradient for the operand of `shape`, in a convolution with `other`."""
    is_longer = shape[-1] >= other.shape[-1]
    return CONVOLVE(g, other.conj()[..., ::-1], "full" if mode == "valid" and is_longer else "valid")


define(WINDOWS, lambda g, window: ADD_WINDOWS(g, window))  # not linear, unless its padding is zero
define_linear(ADD_WINDOWS, lambda g, window: WINDOWS(g, window, 0))
define(WINDOW_MAX, _to_first_maximum)
define_product(
    CONV, lambda g, weight, window: CONV_TRANSPOSE(g, weight, window), lambda g, x, window: CONV_WEIGHT(x, g, window)
)
define_product(
    CONV_TRANSPOSE, lambda g, weight, window: CONV(g, weight, window), lambda g, y, window: CONV_WEIGHT(g, y, window)
)
define_product(CONV_WEIGHT, lambda g, y, window: CONV_TRANSPOSE(y, g, window), lambda g, x, window: CONV(x, g, window))
define_product(
    CONVOLVE,
    lambda g, v, a_shape, mode: _correlated(g, v, a_shape, mode),
    lambda g, a, v_shape, mode: _correlated(g, a, v_shape, mode),
)
