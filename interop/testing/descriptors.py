"""A DLPack struct as plain data, and the reading of capsules and of the memory that they describe."""

import ctypes
import dataclasses
import math
from typing import Any

import numpy as np

from interop.testing import abi

_MAX_CREDIBLE_RANK = 1024
_USED_NAMES = {name: b"used_" + name for name in (abi.LEGACY_NAME, abi.VERSIONED_NAME)}


def short_repr(record: Any) -> str:
    """The call that rebuilds a dataclass, without the fields that have their defaults."""
    changed = [
        f"{field.name}={getattr(record, field.name)!r}"
        for field in dataclasses.fields(record)
        if getattr(record, field.name) != field.default
    ]
    return f"{type(record).__name__}({', '.join(changed)})"


def compact_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(max(extent, 1) for extent in shape[axis + 1 :]) for axis in range(len(shape)))


@dataclasses.dataclass(frozen=True, repr=False)
class Descriptor:
    """The fields of a managed tensor, legal or not. By default, the four float32 values 0, 1, 2 and 3.

    `data` is the memory's contents, which a producer puts in a block of its own with the data pointer `start` bytes
    in; or it is an address, and 0 is null. None is a null `shape` or `strides`, and the `version` of a legacy struct.
    `ndim` is the length of `shape` unless it is given.
    """

    shape: tuple[int, ...] | None = (4,)
    strides: tuple[int, ...] | None = (1,)
    ndim: int | None = None
    dtype: tuple[int, int, int] = abi.DTYPES["float32"]
    byte_offset: int = 0
    device: tuple[int, int] = abi.CPU
    version: tuple[int, int] | None = abi.VERSION
    flags: int = 0
    has_deleter: bool = True
    start: int = 0
    data: bytes | int = np.arange(4, dtype=np.float32).tobytes()

    __repr__ = short_repr

    @property
    def address(self) -> int:
        """Where the first element is, if `data` is an address."""
        if isinstance(self.data, bytes):
            raise TypeError("this descriptor has contents but no address yet; see RawProducer.address")
        return self.data + self.byte_offset

    @property
    def storage_bits(self) -> int:
        """The room that one element takes."""
        _, bits, lanes = self.dtype
        is_packed = bits * lanes < 8 and not self.flags & abi.IS_SUBBYTE_TYPE_PADDED
        return bits * lanes if is_packed else 8 * math.ceil(bits * lanes / 8)

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, with C order for null ones."""
        return compact_strides(self.shape or ()) if self.strides is None else self.strides

    def element_offsets(self) -> np.ndarray:
        """How many elements each element lies after the first."""
        offsets = np.zeros(self.shape or (), np.int64)
        if offsets.size:
            for index, stride in zip(np.indices(offsets.shape, sparse=True), self.steps, strict=True):
                offsets += index * stride
        return offsets

    def offset_range(self) -> tuple[int, int]:
        """The least and the greatest of `element_offsets`, if there are any."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape or (), self.steps, strict=True)]
        return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)

    def values(self) -> np.ndarray:
        """A copy of the elements, bit for bit. Float4 pairs come back as twice as many along the last axis."""
        return self.values_in_place().copy(order="C")

    def values_in_place(self) -> np.ndarray:
        """The same as `values`, but on the described memory itself unless it is packed."""
        if self.device[0] != abi.CPU[0]:
            raise ValueError(f"the kit reads only CPU memory, and this is on device {self.device}")
        name = "uint8" if self.dtype == abi.FLOAT4_PAIR else abi.DTYPE_NAMES.get(self.dtype)
        if name is None:
            raise ValueError(f"(code, bits, lanes) = {self.dtype} is not a DLPack dtype")
        shape, dtype, width = self.shape or (), abi.numpy_dtype(name), self.storage_bits
        if 0 in shape:
            elements = np.empty(shape, dtype)
        else:
            least, greatest = self.offset_range()
            first_byte = least * width // 8
            memory = self._read(first_byte, -(-(greatest + 1) * width // 8) - first_byte)
            if width < 8:
                positions = self.element_offsets().reshape(-1, 1) * width - 8 * first_byte
                bits = np.unpackbits(memory, bitorder="little")[positions + np.arange(width)]
                elements = np.packbits(bits, axis=1, bitorder="little").view(dtype).reshape(shape)
            else:
                byte_strides = [step * dtype.itemsize * (n > 1) for n, step in zip(shape, self.steps, strict=True)]
                elements = np.ndarray(shape, dtype, memory, -first_byte, byte_strides)
        return _split_float4_pairs(elements) if self.dtype == abi.FLOAT4_PAIR else elements

    def packed(self) -> "Descriptor":
        """The same sub-byte values in C order, with no padding between them."""
        padded = self.values().reshape(-1, 1).view(np.uint8)
        bits = np.unpackbits(padded, axis=1, count=self.dtype[1], bitorder="little")
        return dataclasses.replace(
            self,
            strides=compact_strides(self.shape or ()),
            flags=self.flags & ~abi.IS_SUBBYTE_TYPE_PADDED,
            start=0,
            byte_offset=0,
            data=np.packbits(bits, bitorder="little").tobytes(),
        )

    def _read(self, offset: int, length: int) -> np.ndarray:
        if isinstance(self.data, bytes):
            return np.frombuffer(self.data, np.uint8, length, self.start + self.byte_offset + offset)
        return np.ctypeslib.as_array((ctypes.c_uint8 * length).from_address(self.address + offset))


def _split_float4_pairs(pairs: np.ndarray) -> np.ndarray:
    pairs = np.atleast_1d(pairs)
    halves = np.stack([pairs.ravel() & 0xF, pairs.ravel() >> 4], axis=-1)
    return halves.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]).view(abi.numpy_dtype("float4_e2m1fn"))


def struct_in(capsule: Any) -> Any:
    """The ctypes struct of an unused capsule."""
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"expected a capsule, not an instance of {type(capsule).__name__}")
    name = abi.capsule_name(capsule)
    if name not in _USED_NAMES:
        raise ValueError(f"the capsule is named {name!r}, not 'dltensor' or 'dltensor_versioned'")
    struct = abi.DLManagedTensor if name == abi.LEGACY_NAME else abi.DLManagedTensorVersioned
    return struct.from_address(abi.capsule_pointer(capsule, name))


def _describe(managed: Any) -> Descriptor:
    is_versioned = isinstance(managed, abi.DLManagedTensorVersioned)
    if is_versioned and managed.version[0] != abi.VERSION[0]:
        raise ValueError(f"the capsule has version {tuple(managed.version)}, whose layout is unknown")
    tensor = managed.dl_tensor
    if not 0 <= tensor.ndim <= _MAX_CREDIBLE_RANK:
        raise ValueError(f"the capsule has rank {tensor.ndim}")
    return Descriptor(
        shape=tuple(tensor.shape[: tensor.ndim]) if tensor.shape else None,
        strides=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        ndim=tensor.ndim,
        dtype=(tensor.code, tensor.bits, tensor.lanes),
        byte_offset=tensor.byte_offset,
        device=tuple(tensor.device),
        version=tuple(managed.version) if is_versioned else None,
        flags=managed.flags if is_versioned else 0,
        has_deleter=bool(managed.deleter),
        data=tensor.data,
    )


def read_capsule(capsule: Any) -> Descriptor:
    """The fields of an unused capsule, which stays unused. Keep the capsule for as long as you read its values."""
    return _describe(struct_in(capsule))


class RawConsumer:
    """Takes over a capsule as a consumer does, and calls the deleter only when told to."""

    def __init__(self, capsule: Any) -> None:
        self._managed = struct_in(capsule)
        self.descriptor = _describe(self._managed)
        abi.rename_capsule(capsule, _USED_NAMES[abi.capsule_name(capsule)])

    def read_again(self) -> Descriptor:
        return _describe(self._managed)

    def release(self, *, hold_gil: bool = True) -> None:
        managed, self._managed = self._managed, None
        if managed.deleter:
            prototype = ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE
            prototype(None, ctypes.c_void_p)(managed.deleter)(ctypes.addressof(managed))


def export(array: Any, **keywords: Any) -> Any:
    """A capsule of `array`, asked for as the array API recommends: the newest version first, then the legacy call."""
    try:
        return array.__dlpack__(max_version=abi.VERSION, **keywords)
    except TypeError:
        return array.__dlpack__(**keywords)
