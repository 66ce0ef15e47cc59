"""Statistics over the whole of an array, and a reduced picture of it, in little memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensor.host.blocks import Blocks, Position, Values, element_at
from tensor.host.measuring import Extremes, Spread, as_floats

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
        place, histogram = spread.total / finite, list(spread.histogram())
        mean = low * (1 - place) + high * place
        deviation = math.sqrt(max(spread.total_of_squares / finite - place * place, 0))
        deviation = deviation * high - deviation * low
    if "int" in array.dtype.name or array.dtype == np.bool_:
        low, high = _range_of_integers(array, blocks, positions)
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


def _range_of_integers(array: Values, blocks: Blocks, positions: dict[str, Position]) -> tuple[int, int]:
    low, high = (int(element_at(array, positions[name])) for name in ("low", "high"))
    if max(-low, high) >= _EXACT_INTEGERS:
        for index in blocks:
            block = blocks.read(array, index)
            low, high = min(low, int(block.min())), max(high, int(block.max()))
    return low, high


def pooled(array: Values, axes: Sequence[int], most_cells: int) -> np.ndarray:
    """A matrix over two of the axes, with the value of the largest magnitude in each cell, or NaN if it has one."""
    blocks = Blocks(array)
    stored = [blocks.shape[axis] for axis in axes]
    shape = [min(extent, most_cells) for extent in stored]
    lows, highs = np.full(shape, np.inf), np.full(shape, -np.inf)
    others = tuple(axis for axis in range(len(array.shape)) if axis not in axes)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        for index in blocks:
            block = blocks.read(array, index)
            block = as_floats(block).reshape(block.shape).transpose(np.argsort(blocks.order or range(block.ndim)))
            (rows, row_starts), (columns, column_starts) = map(_cells, [index[axis] for axis in axes], stored, shape)
            for extreme, cells in ((np.minimum, lows[rows, columns]), (np.maximum, highs[rows, columns])):
                matrix = extreme.reduce(block, others) if others else block
                extreme(cells, _reduced(extreme, matrix, row_starts, column_starts), out=cells)
        picture = np.where(-lows > highs, lows, highs)
    return np.broadcast_to(picture, [min(array.shape[axis], most_cells) for axis in axes])


def _cells(part: slice, extent: int, count: int) -> tuple[slice, list[int]]:
    """The cells that part of an axis falls in, and where in that part each of them starts."""
    first, last = part.start * count // extent, (part.stop - 1) * count // extent
    starts = [-(-cell * extent // count) - part.start for cell in range(first + 1, last + 1)]
    return slice(first, last + 1), [0, *starts]


def _reduced(extreme: np.ufunc, matrix: np.ndarray, row_starts: list[int], column_starts: list[int]) -> np.ndarray:
    """`reduceat` along both axes. Across the rows of memory it is slow, so those are reduced a run at a time."""
    if abs(matrix.strides[0]) < abs(matrix.strides[1]) and len(matrix) > 1:
        return _reduced(extreme, matrix.T, column_starts, row_starts).T
    if len(row_starts) < len(matrix):
        matrix = np.array([extreme.reduce(rows) for rows in np.split(matrix, row_starts[1:])])
    return extreme.reduceat(matrix, column_starts, axis=1)
