"""What `describe` returns."""

from typing import NamedTuple

from tensor.core.devices import Device
from tensor.core.dtypes import DType


class Descriptor(NamedTuple):
    """A DLPack descriptor. Strides count elements; `byte_offset` is already in `data` unless that is a handle."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: Device
    data: int
    byte_offset: int
    readonly: bool
    packed: bool

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)
