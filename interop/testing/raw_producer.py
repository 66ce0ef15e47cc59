"""A producer that exports whatever fields it is given, and keeps a record of how it is treated."""

import ctypes
import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from interop.testing import abi, callbacks
from interop.testing.descriptors import Descriptor

KEYWORDS = ("stream", "max_version", "dl_device", "copy")
_ALIGNMENT = 256  # what DLPack asks of a data pointer


def aligned_copy(contents: bytes) -> np.ndarray:
    block = np.empty(len(contents) + _ALIGNMENT, np.uint8)
    aligned = block[-block.ctypes.data % _ALIGNMENT :][: len(contents)]
    aligned[:] = np.frombuffer(contents, np.uint8)
    return aligned


def _with_ledger(struct: Any) -> Any:
    """A struct that follows the `Ledger` of callbacks.pxd."""
    fields = (("deleter_calls", ctypes.c_int64), ("owner", ctypes.c_void_p), ("managed", struct))
    return type(f"{struct.__name__}WithLedger", (ctypes.Structure,), {"_fields_": fields})


_Legacy, _Versioned = _with_ledger(abi.DLManagedTensor), _with_ledger(abi.DLManagedTensorVersioned)


def _int64_array(numbers: tuple[int, ...] | None) -> np.ndarray | None:
    return None if numbers is None else np.array(numbers, np.int64)


def _pointer_to(array: np.ndarray | None) -> Any:
    return None if array is None else ctypes.cast(array.ctypes.data, ctypes.POINTER(ctypes.c_int64))


class Export:
    """One managed tensor. It keeps itself and its memory alive until its deleter runs: for good, if it has none."""

    def __init__(self, descriptor: Descriptor, memory: np.ndarray | None) -> None:
        self.descriptor = descriptor
        self.memory = memory
        self._record = _Legacy() if descriptor.version is None else _Versioned()
        managed = self._record.managed
        if descriptor.version is not None:
            managed.version, managed.flags = descriptor.version, descriptor.flags
        managed.deleter = callbacks.DELETER if descriptor.has_deleter else None
        tensor = managed.dl_tensor
        tensor.data = descriptor.data if memory is None else memory.ctypes.data + descriptor.start
        tensor.device = descriptor.device
        tensor.ndim = len(descriptor.shape or ()) if descriptor.ndim is None else descriptor.ndim
        tensor.code, tensor.bits, tensor.lanes = descriptor.dtype
        tensor.byte_offset = descriptor.byte_offset
        # Each is an allocation of exactly its size, so that a sanitiser sees a read past the end.
        self._shape, self._strides = _int64_array(descriptor.shape), _int64_array(descriptor.strides)
        tensor.shape, tensor.strides = _pointer_to(self._shape), _pointer_to(self._strides)
        self.pointer = ctypes.addressof(managed)
        self._record.owner = id(self)
        abi.add_reference(self)

    @property
    def deleter_calls(self) -> int:
        return self._record.deleter_calls

    def capsule(self) -> Any:
        name = abi.LEGACY_NAME if self.descriptor.version is None else abi.VERSIONED_NAME
        return abi.new_capsule(self.pointer, name, callbacks.CAPSULE_DESTRUCTOR)


class RawProducer:
    """Exports a `Descriptor`, with `fields` changed, and checks none of it.

    It negotiates as a producer should: a legacy capsule for a consumer that asks for no version, a flagged copy for
    `copy=True`, and `BufferError` for another device. `keywords` are those that its `__dlpack__` knows, so
    `keywords=["stream"]` is a producer from before DLPack 1.0.

    `requests` has the keywords of each call of `__dlpack__`, `exports` each struct handed out, and `memory` the bytes.

    >>> producer = RawProducer(shape=(2,), byte_offset=8)
    >>> np.from_dlpack(producer).tolist()
    [2.0, 3.0]
    >>> producer.deleter_calls
    1

    The fields are `shape`, `strides`, `ndim`, `dtype` as (code, bits, lanes), `byte_offset`, `device`, `version`,
    `flags`, `has_deleter`, `start` and `data`; `Descriptor` explains them. By default it has the float32 values 0 to 3.
    """

    def __init__(
        self, descriptor: Descriptor | None = None, /, *, keywords: Collection[str] = KEYWORDS, **fields: Any
    ) -> None:
        self.descriptor = dataclasses.replace(descriptor or Descriptor(), **fields)
        self.keywords = keywords
        self.memory = aligned_copy(self.descriptor.data) if isinstance(self.descriptor.data, bytes) else None
        self.requests: list[dict[str, Any]] = []
        self.exports: list[Export] = []

    @property
    def address(self) -> int:
        """Where the first element is."""
        if self.memory is None:
            return self.descriptor.address
        return self.memory.ctypes.data + self.descriptor.start + self.descriptor.byte_offset

    @property
    def deleter_calls(self) -> int:
        """The calls so far, over all exports."""
        return sum(export.deleter_calls for export in self.exports)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.descriptor.device

    def __dlpack__(self, **request: Any) -> Any:
        self.requests.append(request)
        for keyword in request:
            if keyword not in self.keywords:
                raise TypeError(f"__dlpack__() got an unexpected keyword argument {keyword!r}")
        descriptor, memory = self.descriptor, self.memory
        if request.get("dl_device") not in (None, descriptor.device):
            raise BufferError(f"cannot move from device {descriptor.device} to {request['dl_device']}")
        if request.get("copy"):
            if memory is None and descriptor.data:
                raise BufferError("cannot copy memory that is known only by its address")
            memory = None if memory is None else aligned_copy(memory.tobytes())
            descriptor = dataclasses.replace(descriptor, flags=descriptor.flags & ~abi.READ_ONLY | abi.IS_COPIED)
        if descriptor.version is not None and (request.get("max_version") or (0, 0))[0] < 1:
            if descriptor.version[0] != 1 or descriptor.flags & ~abi.IS_COPIED:
                raise BufferError("a legacy capsule cannot carry this tensor's version and flags")
            descriptor = dataclasses.replace(descriptor, version=None, flags=0)
        self.exports.append(Export(descriptor, memory))
        return self.exports[-1].capsule()
