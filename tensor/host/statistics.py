"""Statistics over the whole of an array, and a reduced picture of it, in little memory."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensor.host.blocks import Blocks, Position, Sliceable, Values
from tensor.host.measuring import Extremes, Peaks, Spread

_EXACT_INTEGERS = 2**53  # in a float64


class Statistics(NamedTuple):
    """The first four are of the finite values, and None if there is none. A complex value counts by its modulus.

    `histogram` has equal bins from `min` to `max`. `positions` has an index for each of "low", "high", "nan" and
    "infinity" that there is.
    """

    min: Any
    max: Any
    mean: float | None
    std: float | None
    zeros: int
    nans: int
    infinities: int
    histogram: tuple[int, ...]
    positions: dict[str, Position]


def statistics_of(array: Values, bins: int) -> Statistics:
    found = _of_floats(array, bins)
    if found.min is None or not ("int" in array.dtype.name or array.dtype == np.bool_):
        return found
    if max(-found.min, found.max) < _EXACT_INTEGERS:
        return found._replace(min=int(found.min), max=int(found.max))
    return _of_large_integers(array, found, bins)


def _of_floats(array: Values, bins: int) -> Statistics:
    blocks, extremes = Blocks(array), Extremes()
    for index in blocks:
        extremes.add(blocks.read(array, index), index)
    positions = {name: blocks.position(*place) for name, place in extremes.places.items()}
    counts = [count * blocks.repeats for count in (extremes.zeros, extremes.nans, extremes.infinities)]
    low, high, finite = extremes.low, extremes.high, math.prod(blocks.shape) - extremes.nans - extremes.infinities
    if not finite:
        return Statistics(None, None, None, None, *counts, (), positions)  # type: ignore[call-arg]

    mean, deviation, histogram = low, 0.0, [finite]
    if low < high:
        spread = _spread_of(array, blocks, low, high, bins)
        distance, histogram = spread.total / finite, list(spread.histogram())
        mean = spread.origin + distance / spread.scale
        deviation = math.sqrt(max(spread.total_of_squares / finite - distance * distance, 0)) / spread.scale
    repeated = tuple(count * blocks.repeats for count in histogram)
    return Statistics(low, high, mean, deviation, *counts, repeated, positions)  # type: ignore[call-arg]


def histogram_of(array: Values, low: float, high: float, bins: int) -> list[int]:
    """Of the values from `low` to `high` alone."""
    blocks = Blocks(array)
    return [count * blocks.repeats for count in _spread_of(array, blocks, low, high, bins).histogram()]


def _spread_of(array: Values, blocks: Blocks, low: float, high: float, bins: int) -> Spread:
    spread = Spread(low, high, bins)
    for index in blocks:
        spread.add(blocks.read(array, index))
    return spread


def _of_large_integers(array: Values, rounded: Statistics, bins: int) -> Statistics:
    """A float64 would round them, and make one value of nearby timestamps. Their distances from the least are kept."""
    blocks, lows, highs = Blocks(array), [], []
    for index in blocks:
        block = blocks.read(array, index)
        lows.append((int(block.min()), blocks.position(index, int(block.argmin()))))
        highs.append((int(block.max()), blocks.position(index, int(block.argmax()))))
    (low, low_at), (high, high_at) = min(lows), max(highs)
    positions = {"low": low_at, "high": high_at}
    if high - low >= _EXACT_INTEGERS:  # then the rounding is small beside their range
        return rounded._replace(min=low, max=high, positions=positions)
    found = _of_floats(Sliceable(array.shape, array.strides, array.dtype, lambda index: array[index] - low), bins)
    return found._replace(min=low, max=high, mean=low + (found.mean or 0), zeros=rounded.zeros, positions=positions)


def pooled(array: Values, axes: Sequence[int], most_cells: int) -> np.ndarray:
    """A matrix over two of the axes, with the value of the largest magnitude in each cell, or NaN if it has one."""
    blocks = Blocks(array)
    stored = [blocks.shape[axis] for axis in axes]
    shape = [min(extent, most_cells) for extent in stored]
    peaks = Peaks(math.prod(shape))
    order = [axis for axis in blocks.order or range(len(blocks.shape)) if blocks.shape[axis] > 1] or [axes[0]]

    @functools.lru_cache(16)  # along most axes, each block has the same part
    def runs_along(axis: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """For each run of places that fall in one cell, what it adds to the cell's number, and its length."""
        if axis not in axes:
            return np.zeros(1, np.int64), np.array([stop - start])
        side = axes.index(axis)
        extent, count = stored[side], shape[side]
        cells = np.arange(start * count // extent, (stop - 1) * count // extent + 2)
        bounds = -(-cells * extent // count)
        bounds[0], bounds[-1] = start, stop
        return cells[:-1] * (1 if side else shape[1]), bounds[1:] - bounds[:-1]

    for index in blocks:
        *outer, (cells, lengths) = [runs_along(axis, index[axis].start, index[axis].stop) for axis in order]
        rows = functools.reduce(np.add.outer, [np.ndarray.repeat(*runs) for runs in outer] or [np.zeros(1, np.int64)])
        peaks.add(blocks.read(array, index), rows, cells, lengths.cumsum())
    return np.broadcast_to(peaks.values().reshape(shape), [min(array.shape[axis], most_cells) for axis in axes])
