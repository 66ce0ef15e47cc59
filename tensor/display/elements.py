"""Reads the values of a Tensor, with no recorder told and nothing lent."""

import operator
from collections.abc import Sequence

import numpy as np

from tensor.core.dtypes import DTYPES
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.recording import current_trace
from tensor.host.blocks import Index, Sliceable, Values


class Elements:
    """The values of a Tensor that the host can read. Float4 pairs double the last extent."""

    def __init__(self, tensor: Tensor) -> None:
        if current_trace() is not None:
            current_trace().note_values_read(tensor)
        start, self.memory = storage.spanned_bytes(tensor)
        self.shape: tuple[int, ...] = tensor.shape
        self.strides: tuple[int, ...] = tensor.strides
        self.dtype = tensor.dtype
        self.first = (tensor.address - start) // self.dtype.itemsize
        self.is_paired = self.dtype.lanes == 2
        self.is_packed = storage.is_packed(tensor) or self.is_paired
        if self.is_paired:
            *leading, last = self.shape or (1,)
            self.shape, self.strides = (*leading, 2 * last), self.strides or (1,)
            self.dtype, self.first = DTYPES["float4_e2m1fn"], 2 * self.first

    def whole(self, place: Sequence[int] = ()) -> Values:
        """All the values, or those under an index into the leading axes, with no copy."""
        shape, strides = self.shape[len(place) :], self.strides[len(place) :]
        if not self.is_packed:
            size = self.dtype.itemsize
            first = self.first + sum(map(operator.mul, place, self.strides))
            return np.ndarray(shape, self.dtype.numpy, self.memory, first * size, [size * step for step in strides])

        def read(index: Index) -> np.ndarray:
            chosen = [[at] for at in place] + [range(part.start, part.stop) for part in index]
            return self.take(chosen)[(0,) * len(place) + (...,)]

        last = strides[-1] or self.is_paired  # the two halves of a pair differ, even in a broadcast
        return Sliceable(shape, (*strides[:-1], last), self.dtype.numpy, read)

    def take(self, indices: Sequence[Sequence[int]]) -> np.ndarray:
        """A copy of the values at each combination of the indices, which are given axis by axis."""
        positions = np.array(self.first)
        for axis, (chosen, stride) in enumerate(zip(indices, self.strides, strict=True), start=1):
            index = np.asarray(chosen)
            steps = index * stride
            if self.is_paired:
                steps = index // 2 * 2 * stride + index % 2 if axis == len(indices) else 2 * steps
            positions = positions[..., None] + steps
        flat = positions.reshape(-1)
        values = self._unpack(flat) if self.is_packed else self.memory.view(f"V{self.dtype.itemsize}")[flat]
        return values.view(self.dtype.numpy).reshape(positions.shape)

    def sample(self, most: int) -> np.ndarray:
        """Evenly spaced along each axis."""
        side = int(most ** (1 / max(sum(extent > 1 for extent in self.shape), 1)))
        counts = [min(extent, side) for extent in self.shape]
        return self.take(
            [[at * n // count for at in range(count)] for n, count in zip(self.shape, counts, strict=True)]
        )

    def _unpack(self, positions: np.ndarray) -> np.ndarray:
        byte, shift = np.divmod(positions * self.dtype.bits, 8)
        window = self.memory[byte] | self.memory.take(byte + 1, mode="clip").astype(np.uint16) << 8
        return (window >> shift & (1 << self.dtype.bits) - 1).astype(np.uint8)
