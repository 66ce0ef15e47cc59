"""Sliding windows over the last axes of an array. Convolution and pooling are both made of these."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensor.engine.backends import device_of, library_of
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import WIDENED
from tensor.engine.storage import backend_array
from tensor.ops.creation import FULL
from tensor.ops.data_types import ASTYPE
from tensor.ops.operands import WHOLE, require_countable, with_extent

Extents = tuple[int, ...]
PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]

_MOST_TRACED_SLICES = 49  # XLA runs slices faster than one gather, but takes longer to compile each

_remembered = functools.lru_cache(256)  # a small layer asks for its window's measures dozens of times in each call


class Window(NamedTuple):
    """How a window slides, with an entry for each axis in each field. The elements of one window are its taps."""

    extents: Extents  # of the array, before it is padded
    size: Extents
    stride: Extents
    dilation: Extents
    before: Extents  # the padding
    after: Extents

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    @property
    @_remembered
    def padded(self) -> Extents:
        return tuple(map(sum, zip(self.before, self.extents, self.after, strict=True)))

    @property
    @_remembered
    def spans(self) -> Extents:
        """How many elements lie from the first tap to the last."""
        return tuple([(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True)])

    @property
    @_remembered
    def counts(self) -> Extents:
        """How many places the window stops at."""
        axes = zip(self.padded, self.spans, self.stride, strict=True)
        return tuple([(padded - span) // stride + 1 for padded, span, stride in axes])

    @property
    @_remembered
    def interior(self) -> tuple:
        """The index of the array within its padding."""
        return (..., *[slice(start, start + extent) for start, extent in zip(self.before, self.extents, strict=True)])

    @_remembered
    def with_first_axis(self, extent: int) -> "Window":
        """The same window on one more axis, of which it takes one element at a time."""
        return Window(*[(first, *field) for first, field in zip((extent, 1, 1, 1, 0, 0), self, strict=True)])


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> Extents:
    """An argument that is one integer for all `rank` axes, or one for each."""
    try:
        values = tuple(map(operator.index, value)) if isinstance(value, Sequence) else (operator.index(value),) * rank
    except TypeError as error:
        raise TypeError(f"{name} must be an integer or a sequence of them, static under jit, not {value!r}") from error
    if len(values) != rank or min(values, default=least) < least:
        raise ValueError(f"{name} must be one integer of at least {least}, or {rank} of them, not {value!r}")
    return values


def make_window(extents: Extents, size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding | str) -> Window:
    """Checks a user's arguments. `padding` has a width or a pair of them for each axis, or is "valid" or "same"."""
    rank = len(extents)
    steps = per_axis("the kernel size", size, rank), per_axis("stride", stride, rank)
    window = Window(extents, *steps, per_axis("dilation", dilation, rank), (0,) * rank, (0,) * rank)
    if not isinstance(padding, str):
        widths = padding if isinstance(padding, Sequence) else (padding,) * rank
        if len(widths) != rank:
            raise ValueError(f"padding needs a width or a pair of widths for each of {rank} axes, not {padding!r}")
        pairs = [per_axis("padding", width, 2, least=0) for width in widths]
    elif padding == "same":  # a place for each stride that starts in the array
        axes = zip(extents, window.spans, window.stride, strict=True)
        totals = [max(span - 1 - (extent - 1) % step, 0) for extent, span, step in axes]
        pairs = [(total // 2, total - total // 2) for total in totals]
    elif padding == "valid":
        return window
    else:
        raise ValueError(f"padding must be 'valid', 'same' or integers, not {padding!r}")
    before, after = zip(*pairs, strict=True)
    return window._replace(before=before, after=after)


def require_fit(window: Window) -> None:
    if min(window.counts) < 1:
        raise ValueError(f"a window that spans {window.spans} does not fit in {window.padded}, padding included")
    require_countable("this window", math.prod(window.padded) + window.taps * math.prod(window.counts))


def _tap_slices(window: Window) -> list[list[slice]]:
    """For each axis and each tap along it, the elements that the tap reads from the padded array."""
    axes = zip(window.spans, window.dilation, window.counts, window.stride, strict=True)
    return [
        [slice(start, start + (count - 1) * stride + 1, stride) for start in range(0, span, dilation)]
        for span, dilation, count, stride in axes
    ]


def _strided_view(padded: np.ndarray, window: Window) -> np.ndarray:
    """The axes of the window's size, and then those of its places."""
    rank = len(window.size)
    steps = [*map(operator.mul, padded.strides[-rank:] * 2, window.dilation + window.stride)]
    return as_strided(padded, (*padded.shape[:-rank], *window.size, *window.counts), (*padded.strides[:-rank], *steps))


def _ours(xp: Any, array: Any) -> Any:
    """An ndarray as a Tensor: our own copies and sums have threads, and are quicker than NumPy's on short rows."""
    return as_tensor(array) if xp is np else array


def _full(xp: Any, shape: Extents, fill: Any, like: Any) -> Any:
    """On the host it is in our own memory, where NumPy's would be fresh pages."""
    if xp is np:
        return backend_array(FULL(shape, fill, as_tensor(like).dtype))
    return xp.full(shape, fill, dtype=like.dtype, device=device_of(like))


def _padded(xp: Any, x: Any, window: Window, fill: Any) -> Any:
    if window.padded == window.extents:
        return x
    leading = x.shape[: -len(window.size)]
    if library_of(xp) == "jax":
        return xp.pad(
            x, [(0, 0)] * len(leading) + [*zip(window.before, window.after, strict=True)], constant_values=fill
        )
    padded = _full(xp, (*leading, *window.padded), fill, x)
    _ours(xp, padded)[window.interior] = _ours(xp, x)
    return padded


def _copied_taps(padded: np.ndarray, window: Window) -> np.ndarray:
    view = _ours(np, _strided_view(padded, window))
    return backend_array(ASTYPE(view, view.dtype))


def _taps_in_long_runs(x: np.ndarray, window: Window, fill: Any) -> np.ndarray:
    """For a window with a place for each element of a row. Unpadded, the rows that a tap reads are one run of memory.

    Past the end of a row it then reads the next one, so those places are filled afterwards.
    """
    rank, width = len(window.size), window.extents[-1]
    extents, before, after = (
        (*field[:-2], field[-2] * width + more)
        for field, more in ((window.extents, 0), (window.before, window.before[-1]), (window.after, window.after[-1]))
    )
    ones = (1,) * (rank - 1)
    flat = _padded(np, x.reshape(*x.shape[:-rank], *extents), Window(extents, ones, ones, ones, before, after), fill)
    strides = (*flat.strides[:-1], width * flat.itemsize, flat.itemsize)
    taps = _copied_taps(as_strided(flat, (*x.shape[:-rank], *window.padded), strides), window)
    for tap in range(window.size[-1]):
        if shift := tap * window.dilation[-1] - window.before[-1]:
            outside = slice(-shift) if shift < 0 else slice(-shift, None)
            _ours(np, taps)[(..., tap, *[WHOLE] * (rank - 1), outside)] = fill
    return taps


def _windows(xp: Any, x: Any, *, window: Window, fill: Any) -> Any:
    rank = len(window.size)
    shape = (*x.shape[:-rank], window.taps, *window.counts)
    if xp is np and window.stride[-2:] == (1, 1) and window.counts[-1] == window.extents[-1] < window.padded[-1]:
        return _taps_in_long_runs(x, window, fill).reshape(shape)
    padded = _padded(xp, x, window, fill)
    if xp is np:
        return _copied_taps(padded, window).reshape(shape)
    if window.taps <= _MOST_TRACED_SLICES or library_of(xp) != "jax":
        return xp.stack([padded[index] for index in itertools.product([...], *_tap_slices(window))], axis=-1 - rank)
    grids = xp.indices(window.size + window.counts, sparse=True)
    index = [grids[axis] * window.dilation[axis] + grids[rank + axis] * window.stride[axis] for axis in range(rank)]
    return xp.reshape(padded[(..., *index)], shape)


def _add_windows(xp: Any, values: Any, *, window: Window) -> Any:
    rank = len(window.size)
    leading = values.shape[: -1 - rank]
    if library_of(xp) == "jax":
        import jax

        model = jax.ShapeDtypeStruct((*leading, *window.extents), values.dtype)
        return jax.linear_transpose(lambda x: _windows(xp, x, window=window, fill=0), model)(values)[0]
    values = xp.reshape(values, (*leading, *window.size, *window.counts))
    if xp is np and all(map(operator.le, window.spans, window.stride)):  # no two windows overlap
        total = _full(xp, (*leading, *window.padded), 0, values)
        places, values = _ours(xp, _strided_view(total, window)), _ours(xp, values)
        for tap in np.ndindex(window.size) if window.size[-1] < window.counts[-1] else [(WHOLE,) * rank]:
            index = (..., *tap, *[WHOLE] * rank)  # given all taps at once, the inner loop would run over them
            places[index] = values[index]
        return total[window.interior]
    # One axis at a time: all but the last are then added in long runs of memory.
    for axis, slices in enumerate(_tap_slices(window)):
        taps, later = xp.unstack(values, axis=len(leading)), (WHOLE,) * (rank - 1 - axis)
        shape = with_extent(taps[0].shape, taps[0].ndim - rank + axis, window.padded[axis])
        if len(taps) == 1 and shape == taps[0].shape:
            total = taps[0]
        else:
            total = _full(xp, shape, 0, values)
            for tap, part in zip(taps, slices, strict=True):
                operator.iadd(_ours(xp, total[(..., part, *later)]), _ours(xp, tap))
        values = total[(..., window.interior[1 + axis], *later)]
    return values


# From (..., *extents) to (..., taps, *counts): what each tap reads at each place. The padding holds `fill`.
WINDOWS = Primitive("windows", _windows)
# Its transpose: each value is added to the element that it would have been read from.
ADD_WINDOWS = Primitive("add_windows", _add_windows, WIDENED)
