"""Convolution, as a matrix product of the weights and the input's windows.

It relates three arrays: the input (..., batch, channels, *extents), the weight (..., filters, channels, *size) and the
output (..., batch, filters, *counts). There is a primitive that gives each from the other two, so each one's gradients
are the others. Their leading axes broadcast, which is how groups work.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.engine.operand_rules import FLOATING
from tensor.engine.promotion import FLOAT64, common_dtype, is_floating, widened
from tensor.engine.recording import current_trace
from tensor.engine.storage import alias_of, is_on_host
from tensor.ops.creation import EMPTY_LIKE
from tensor.ops.linear_algebra import MATMUL
from tensor.ops.manipulation import PERMUTE_DIMS, RESHAPE
from tensor.ops.operands import REVERSED, WHOLE, cast, real_tensor, with_extent
from tensor.ops.windows import ADD_WINDOWS, WINDOWS, Padding, PerAxis, Window, make_window, per_axis, require_fit

# Windows take many times the memory of their input. A few examples at a time, they stay in the cache.
_WINDOW_BYTES = 4 << 20


def _batch_axis(x: Tensor, window: Window) -> int:
    return x.ndim - 2 - len(window.size)


def _channels(x: Tensor, window: Window) -> int:
    """Of an input or a weight."""
    return x.shape[-1 - len(window.size)]


def _swapped(x: Tensor, axis: int) -> Tensor:
    """A view with `axis` and the next one exchanged."""
    return PERMUTE_DIMS(x, (*range(axis), axis + 1, axis, *range(axis + 2, x.ndim)))


def _as_matrices(x: Tensor, axis: int) -> Tensor:
    """`axis` gives the rows, and all later axes the columns."""
    return RESHAPE(x, (*x.shape[: axis + 1], math.prod(x.shape[axis + 1 :])))


def _parts(x: Tensor, axis: int, channels: int, window: Window) -> list[tuple]:
    """Indices that cut the batch, or a leading axis, of an input or an output into parts. They fit both."""
    extent = length = x.shape[axis]
    if current_trace() is None and is_on_host(x):
        others = with_extent(x.shape, axis, 1)[: _batch_axis(x, window)]
        each = math.prod((*others, channels, window.taps, *window.counts, x.dtype.itemsize))
        length = _WINDOW_BYTES // max(each, 1)
    length, later = max(length, 1), [WHOLE] * (x.ndim - 1 - axis)
    return [(..., slice(start, start + length), *later) for start in range(0, max(extent, 1), length)]


def _by_leading_parts(
    compute: Callable[..., Tensor], x: Tensor, other: Tensor, channels: int, window: Window
) -> Tensor:
    """Cuts the leading axes where the windows of one example are too large, as they are under `vmap`."""
    axis = next((axis for axis in range(_batch_axis(x, window)) if x.shape[axis] > 1), None)
    if axis is None or len(parts := _parts(x, axis, channels, window)) == 1:
        return compute(x, other, window)
    axis -= x.ndim
    is_shared = other.ndim < -axis or other.shape[axis] == 1
    result: Any = None
    for index in parts:
        part = _by_leading_parts(compute, x[index], other if is_shared else other[index], channels, window)
        if result is None:
            result = EMPTY_LIKE(part, with_extent(part.shape, part.ndim + axis, x.shape[axis]), part.dtype)
        result[index] = part
    return result


def _rows(y: Tensor, window: Window) -> Tensor:
    """An output as matrices with a row for each filter, and a column for each example and place."""
    axis = _batch_axis(y, window)
    return _as_matrices(_swapped(y, axis), axis)


def _columns(x: Tensor, window: Window) -> Tensor:
    """An input as matrices with a row for each channel and tap, and a column for each example and place."""
    *leading, batch, channels = x.shape[: -len(window.size)]
    taps = WINDOWS(_swapped(x, len(leading)), window.with_first_axis(batch), 0)
    return RESHAPE(taps, (*leading, channels * window.taps, batch * math.prod(window.counts)))


def _by_parts(compute: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """Joins what `compute` gives for each part of `x`, which has its channels before its batch."""
    result: Any = None
    for index in _parts(x, _batch_axis(x, window), _channels(weight, window), window):
        part = compute(x[index])
        axis = _batch_axis(part, window)
        part = _swapped(part, axis)
        if not is_on_host(part):
            return +part  # not a view, which a write would have to follow
        if x.shape[_batch_axis(x, window)] == 1:  # as under vmap of one example, where the swap has moved nothing
            return alias_of(part)
        if result is None:
            result = EMPTY_LIKE(part, with_extent(part.shape, axis, x.shape[_batch_axis(x, window)]), part.dtype)
        result[index] = part
    return result


def _conv(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    filters = _as_matrices(weight, _batch_axis(weight, window))

    def compute(part: Tensor) -> Tensor:
        product = MATMUL(filters, _columns(part, window))
        return RESHAPE(product, (*product.shape[:-1], part.shape[_batch_axis(part, window)], *window.counts))

    return _by_parts(compute, x, weight, window)


def _reversed(window: Window) -> Window | None:
    """The window that slides over the output and meets the same taps backwards, if there is one."""
    before, after = (
        tuple([span - 1 - width for span, width in zip(window.spans, widths, strict=True)])
        for widths in (window.before, window.after)
    )
    if max(window.stride) > 1 or min(before + after) < 0:
        return None
    return window._replace(extents=window.counts, before=before, after=after)


def _conv_transpose(y: Tensor, weight: Tensor, window: Window) -> Tensor:
    axis = _batch_axis(weight, window)
    count, channels = weight.shape[axis : axis + 2]
    # Reading windows takes half as long as adding them, but there is one for each place of the input.
    is_read = count <= channels and math.prod(window.extents) <= 2 * math.prod(window.counts)
    if is_read and (backwards := _reversed(window)):
        return _conv(y, _swapped(weight, axis)[(..., *[REVERSED] * len(window.size))], window=backwards)
    filters = _as_matrices(weight, axis)

    def compute(part: Tensor) -> Tensor:
        product, batch = MATMUL(filters.mT, _rows(part, window)), part.shape[_batch_axis(part, window)]
        taps = RESHAPE(product, (*product.shape[:-2], channels, window.taps, batch, *window.counts))
        return ADD_WINDOWS(taps, window.with_first_axis(batch))

    return _by_parts(compute, y, weight, window)


def _conv_weight(x: Tensor, y: Tensor, window: Window) -> Tensor:
    channels = _channels(x, window)
    parts = _parts(x, _batch_axis(x, window), channels, window)
    products = (MATMUL(_columns(x[index], window), _rows(y[index], window).mT) for index in parts)
    total = functools.reduce(operator.iadd, products).mT  # BLAS is a little quicker this way round
    return +RESHAPE(total, (*total.shape[:-1], channels, *window.size))


CONV = Primitive(
    "conv", lambda x, weight, *, window: _by_leading_parts(_conv, x, weight, _channels(x, window), window), FLOATING
)
CONV_TRANSPOSE = Primitive(
    "conv_transpose",
    lambda y, weight, *, window: _by_leading_parts(_conv_transpose, y, weight, _channels(weight, window), window),
    FLOATING,
)
CONV_WEIGHT = Primitive(
    "conv_weight", lambda x, y, *, window: _by_leading_parts(_conv_weight, x, y, _channels(x, window), window), FLOATING
)


def _check_shapes(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    if weight.ndim < 3:
        raise ValueError(f"conv needs a weight of shape (filters, channels / groups, *size), not {weight.shape}")
    if x.ndim not in (weight.ndim, weight.ndim - 1):
        raise ValueError(
            f"a weight of shape {weight.shape} needs an input of {weight.ndim} axes, (batch, channels, *space), "
            f"or one without the batch; not one of shape {x.shape}"
        )
    filters, channels = weight.shape[0], x.shape[1 - weight.ndim]
    if channels != weight.shape[1] * groups:
        raise ValueError(
            f"a weight of shape {weight.shape} with groups={groups} needs {weight.shape[1] * groups} channels, "
            f"but an input of shape {x.shape} has {channels}"
        )
    if filters % groups:
        raise ValueError(f"{filters} filters do not divide into {groups} groups")
    if bias is not None and bias.shape != (filters,):
        raise ValueError(f"{filters} filters need a bias of shape ({filters},), not {bias.shape}")


def conv(
    x: Any,
    weight: Any,
    /,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """torch's `conv1d`, `conv2d` or `conv3d`, by the axes of `weight`, which are (filters, channels / groups, *size).

    `x` is (batch, channels, *space), or has no batch axis. `padding` gives the width of zeros for all axes or for each,
    where it may be a pair for the two ends; or it is "valid" or "same".

    >>> from tensor import nn
    >>> nn.conv([[1.0, 2.0, 4.0]], [[[-1.0, 1.0]]]).tolist()
    [[1.0, 2.0]]
    """
    x, weight, bias = real_tensor(x), real_tensor(weight), None if bias is None else real_tensor(bias)
    (groups,) = per_axis("groups", groups, 1)
    _check_shapes(x, weight, bias, groups)
    filters, channels, *size = weight.shape
    window = make_window(x.shape[-len(size) :], size, stride, dilation, padding)
    require_fit(window)
    dtype = common_dtype([array.dtype for array in (x, weight, bias) if array is not None])
    dtype = dtype if is_floating(dtype) else FLOAT64
    x, weight = cast(x, widened(dtype)), cast(weight, widened(dtype))

    batch = x.shape[: -1 - len(size)]
    if groups == 1 and batch:
        y = CONV(x, weight, window)
    else:
        grouped = _swapped(RESHAPE(x, (math.prod(batch), groups, channels, *window.extents)), 0)
        y = CONV(grouped, RESHAPE(weight, (groups, filters // groups, channels, *size)), window)
        y = RESHAPE(_swapped(y, 0), (y.size,))  # which makes it row-major, also with one filter in each group
        y = RESHAPE(y, (*batch, filters, *window.counts))
    if bias is not None:
        y = y + RESHAPE(bias, (filters, *[1] * len(size)))
    return cast(y, dtype)
