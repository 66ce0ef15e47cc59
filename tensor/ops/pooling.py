"""Pooling: a reduction over the taps of each window."""

import math
from collections.abc import Sequence
from typing import Any

from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.operand_rules import WIDENED
from tensor.engine.promotion import BOOL, is_floating, widened
from tensor.ops.creation import FULL_LIKE
from tensor.ops.data_types import iinfo
from tensor.ops.manipulation import RESHAPE
from tensor.ops.operands import cast, in_working_precision, real_tensor, rounded_like
from tensor.ops.statistical import MAX, SUM
from tensor.ops.windows import WINDOWS, Padding, PerAxis, Window, make_window, require_fit


def tap_axis(taps: Tensor, window: Window) -> int:
    return taps.ndim - 2 - len(window.size)


def taps_of(x: Tensor, window: Window, fill: Any) -> Tensor:
    """(taps, planes, *counts). With all the leading axes behind the taps, each op on those has long runs of memory."""
    planes = math.prod(x.shape[: -len(window.size)])
    return WINDOWS(RESHAPE(x, (planes, *window.extents)), window.with_first_axis(planes), fill)


def _shaped_for(x: Tensor, pooled: Tensor) -> Tensor:
    """With the leading axes of `x` in the place of the planes."""
    return RESHAPE(pooled, (*x.shape[: 1 - pooled.ndim], *pooled.shape[1:]))


# Unlike `max`, it gives the whole gradient to the first of several equal taps, as torch's pooling does.
WINDOW_MAX = Primitive("window_max", lambda taps, *, window: MAX(taps, (tap_axis(taps, window),), False), WIDENED)


def _window(x: Tensor, size: PerAxis, stride: PerAxis | None, padding: Padding, dilation: PerAxis) -> Window:
    rank = len(size) if isinstance(size, Sequence) else x.ndim - 2
    if not 1 <= rank <= x.ndim:
        raise ValueError(
            f"cannot pool shape {x.shape} with a kernel size of {size!r}: one integer pools the axes after a batch "
            "and a channel axis, and a tuple pools as many of the last axes as it has entries"
        )
    if 0 in x.shape[-rank:]:
        raise ValueError(f"cannot pool an empty axis of shape {x.shape}")
    window = make_window(x.shape[-rank:], size, size if stride is None else stride, dilation, padding)
    if any(width >= span for width, span in zip(window.before + window.after, window.spans * 2, strict=True)):
        raise ValueError(f"a padding of {padding!r} would fill a whole window, which spans {window.spans}")
    return window


def _rounded_up(window: Window) -> Window:
    """With the padding for a last window that overhangs the end, unless that would start in the padding."""
    after = []
    for axis, stride in enumerate(window.stride):
        overhang = (window.spans[axis] - window.padded[axis]) % stride
        start = window.padded[axis] + overhang - window.spans[axis]
        after.append(window.after[axis] + (overhang if start < window.before[axis] + window.extents[axis] else 0))
    return window._replace(after=tuple(after))


def max_pool(
    x: Any,
    /,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window, as in torch. Of equal ones, the first takes the gradient.

    One integer as `kernel_size` pools each axis after the batch and the channels. A tuple pools that many last axes.

    >>> from tensor import nn
    >>> nn.max_pool([1, 5, 3, 2], (2,)).tolist()
    [5, 3]
    """
    x = real_tensor(x)
    window = _window(x, kernel_size, stride, padding, dilation)
    window = _rounded_up(window) if ceil_mode else window
    require_fit(window)
    lowest = -math.inf if is_floating(x.dtype) else False if x.dtype is BOOL else iinfo(x.dtype).min
    return cast(_shaped_for(x, WINDOW_MAX(taps_of(cast(x, widened(x.dtype)), window, lowest), window)), x.dtype)


def _sums(x: Tensor, window: Window) -> Tensor:
    return _shaped_for(x, SUM(taps_of(x, window, 0), (0,), False))


def avg_pool(
    x: Any,
    /,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window, as in torch. The axes are those of `max_pool`.

    The padding counts as zeros, or with `count_include_pad=False` does not count.
    """
    x = real_tensor(x)
    asked = _window(x, kernel_size, stride, padding, 1)
    window = _rounded_up(asked) if ceil_mode else asked
    require_fit(window)
    sums = _sums(in_working_precision(x), window)
    counted = window  # its array is the elements that count, and its padding the others
    if count_include_pad:
        overhang = tuple([whole - part for whole, part in zip(window.after, asked.after, strict=True)])
        counted = window._replace(extents=asked.padded, before=(0,) * len(overhang), after=overhang)
    if counted.padded == counted.extents:
        return rounded_like(sums / window.taps, x)
    return rounded_like(sums / _sums(FULL_LIKE(sums, counted.extents, 1, sums.dtype), counted), x)
