"""Walks over large arrays in blocks that stay in the cache, whatever their layouts."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

BLOCK_SIZE = 1 << 16  # elements
Index = tuple[slice, ...]
Position = tuple[int, ...]


class Sliceable:
    """Stands for an ndarray whose values have to be fetched, unpacked or computed, which `read` does for an Index.

    Its `strides` only say which axes are quickest to walk along, and which repeat one value.
    """

    def __init__(self, shape: Sequence[int], strides: Sequence[int], dtype: Any, read: Callable[[Index], Any]) -> None:
        self.shape, self.strides, self.dtype, self._read = tuple(shape), tuple(strides), dtype, read

    def __getitem__(self, index: Index) -> np.ndarray:
        return self._read(index)

    def transpose(self, axes: Sequence[int]) -> "Sliceable":
        def read(index: Index) -> np.ndarray:
            return self[tuple(index[place] for place in np.argsort(axes))].transpose(axes)

        return Sliceable([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes], self.dtype, read)


Values = np.ndarray | Sliceable


class Blocks:
    """Blocks of arrays of one shape. Of an axis that all of them broadcast, only the start is visited."""

    def __init__(self, *arrays: Values) -> None:
        self.shape, self.repeats = arrays[0].shape, 1
        self.order: list[int] | None = None  # in which a block's axes are read, unless it is their own
        self.extents = list(self.shape)
        is_plain = all(type(array) is np.ndarray and array.flags.c_contiguous for array in arrays)
        self._is_one = is_plain and math.prod(self.shape) <= BLOCK_SIZE
        if not self._is_one:
            self._plan(arrays)

    def _plan(self, arrays: Sequence[Values]) -> None:
        axes, size = range(len(self.shape)), math.prod(self.shape)
        if size:
            self.shape = tuple(self.shape[axis] if any(x.strides[axis] for x in arrays) else 1 for axis in axes)
        self.repeats = size // max(math.prod(self.shape), 1)
        quickest = [sorted(axes, key=lambda axis: abs(x.strides[axis]) or math.inf) for x in arrays]
        self.order, self.extents = quickest[-1][::-1], [1] * len(axes)
        # Each array in turn extends the block along its own memory, so a transposed pair gets squares.
        for order in itertools.cycle(quickest):
            axis = next((axis for axis in order if self.extents[axis] < self.shape[axis]), None)
            if axis is None or 2 * math.prod(self.extents) > BLOCK_SIZE:
                break
            self.extents[axis] = min(2 * self.extents[axis], self.shape[axis])

    def __iter__(self) -> Iterator[Index]:
        if 0 in self.shape:
            return
        if self._is_one:
            yield tuple([slice(0, extent) for extent in self.shape])
            return
        order = self.order or []
        counts = [-(-self.shape[axis] // self.extents[axis]) for axis in order]
        for number in range(math.prod(counts)):
            index = [slice(0)] * len(order)
            for axis, step in zip(order, _digits(number, counts), strict=True):
                index[axis] = slice(step * self.extents[axis], min((step + 1) * self.extents[axis], self.shape[axis]))
            yield tuple(index)

    def read(self, array: Values, index: Index) -> np.ndarray:
        """A block with its axes in the order of memory."""
        block = np.asarray(array[index])
        return block if self.order is None else block.transpose(self.order)

    def position(self, index: Index, offset: int) -> Position:
        """Where an element of what `read` gave is in the whole array."""
        if self._is_one:
            return tuple(_digits(offset, self.shape))
        order = self.order or []
        position = [part.start for part in index]
        for axis, step in zip(order, _digits(offset, [index[at].stop - index[at].start for at in order]), strict=True):
            position[axis] += step
        return tuple(position)


def _digits(number: int, bases: Sequence[int]) -> list[int]:
    """As `np.unravel_index`, which takes ten times as long."""
    digits = []
    for base in reversed(bases):
        number, digit = divmod(number, base)
        digits.append(digit)
    return digits[::-1]


def element_at(array: Values, position: Position) -> Any:
    """As a Python number."""
    if type(array) is np.ndarray:
        return array.item(position)
    return array[tuple([slice(at, at + 1) for at in position])].item()
