"""Keeps the work on a block of device memory in order, across the streams of all who share it.

torch's tensors are taken on its current stream, and any other producer is asked to order its work before the default
stream. When the last view of a block goes, its owner waits for each other stream that was given it: by `record_stream`
for memory that torch allocated, and by an event for JAX's, CuPy's, or a torch tensor on another's. If a stream is
hidden or may be gone, all later work on the device waits for all earlier work.

For `stream=`, None is the default stream, -1 asks for no ordering, and above 2 is a handle. On CUDA, 1 and 2 are the
legacy and the per-thread default stream, and 0 is illegal. On ROCm, 0 is the default stream, and 1 and 2 are illegal.
"""

import sys
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from tensor.core import drivers
from tensor.core.devices import Device
from tensor.core.errors import refusal

NO_SYNCHRONISATION = -1
_PER_THREAD_DEFAULT = 2
_DEFAULT_STREAMS = {"cuda": 1, "cuda_managed": 1, "rocm": 0}


def default_stream(device_type: str) -> int | None:
    """The number of the default stream, or None for a device whose streams the array API does not number."""
    return _DEFAULT_STREAMS.get(device_type)


def checked_stream(stream: Any, device_type: str) -> Any:
    """The `stream=` of `__dlpack__`, with None spelled as the default stream's number, or a ValueError."""
    default = default_stream(device_type)
    if stream is None:
        return default
    if device_type == "cpu" and stream != NO_SYNCHRONISATION:
        raise ValueError(f"stream must be None for an array on the cpu, not {stream!r}")
    if default is None:
        return stream
    if not isinstance(stream, int):
        raise TypeError(f"stream must be an integer or None, not {type(stream).__name__}")
    if stream < NO_SYNCHRONISATION or stream in ((1, 2) if device_type == "rocm" else (0,)):
        raise ValueError(f"{stream} is not a stream on {device_type}; pass None for the default one")
    return stream


def layout_of(view: Any) -> tuple[Any, ...]:
    """What tells one view of a block from another."""
    return view.address, view.dtype, view.shape, view.strides


class Streams:
    """What is known of the work on one block that is not on the host.

    `own_stream` is the one in whose order the block's owner reuses freed memory, or None if that is not known.
    `writers` may have written to the block, and `readers` have been given it by us. Neither is ever destroyed: they
    are default streams, torch's or XLA's. Any other that has been given the block sets `has_unknown_readers`.
    `producer` is the array that it came from, if we know that only by DLPack, and `producer_layout` what it exported.
    """

    producer: Any = None
    producer_layout: Any = None
    producer_keywords: Mapping[str, Any] = MappingProxyType({})
    readers: frozenset[int] = frozenset()
    has_unknown_readers = False

    def __init__(self, device: Device, own_stream: int | None = None) -> None:
        """The block is ready on its own stream, or else on the default one."""
        self.device = device
        self.own_stream = own_stream
        first_writer = default_stream(device.type) if own_stream is None else own_stream
        self.writers = frozenset() if first_writer is None else frozenset({first_writer})

    def __del__(self) -> None:
        self.before_release()  # in a reference cycle, our attributes may be cleared before the block's Memory goes

    def driver(self) -> drivers.Driver | None:
        driver = drivers.driver_for(self.device.type == "rocm", self.device.index) if self.writers else None
        if driver is None and self.own_stream is not None:  # the device is real, so ordering cannot be skipped
            raise refusal(f"the driver of {self.device} cannot be loaded to order its streams", "use the default one")
        return driver

    def hand_to(self, stream: Any) -> None:
        """Orders the stream of a consumer that we know only by DLPack, which may destroy it later."""
        if stream in self.writers or stream == default_stream(self.device.type):
            return self.share_with(stream)
        if stream != self.own_stream:
            self.has_unknown_readers = True
        if stream != NO_SYNCHRONISATION:
            self.order(stream)

    def share_with(self, stream: int | None) -> None:
        """Orders a stream that lasts, and on which the block may be read and written from now on."""
        self.order(stream)
        self.note_use(stream)

    def note_use(self, stream: int | None) -> None:
        """The same without the wait. None is for a device whose streams have no numbers."""
        if stream is not None:
            self.readers |= {stream}
            self.writers |= {stream}

    def add_reader(self, stream: int | None) -> None:
        """Notes a stream that lasts and only reads, or with None a hidden one."""
        if stream is None:
            self.has_unknown_readers = True
        else:
            self.readers |= {stream}

    def order(self, stream: Any) -> None:
        """Makes `stream` wait for all the work so far, without stopping the host."""
        if self.producer is not None:
            self._ask_producer(stream)
        for writer in self.writers:
            if writer != stream and (driver := self.driver()) and not driver.order(stream, writer):
                raise refusal(
                    "this array is in a CUDA graph that is being captured, and has no values for another stream",
                    "convert it after the capture",
                )

    def follow(self, stream: int) -> None:
        """Makes the block's streams wait for one that it has been written on, and that may not last."""
        for writer in self.writers - {stream}:
            if driver := self.driver():
                driver.order(writer, stream)

    def _ask_producer(self, stream: Any) -> None:
        """Only it knows of the work that it has queued since the import."""
        if stream not in self.writers and (driver := self.driver()) and driver.is_capturing(stream):
            return
        try:
            self.producer.__dlpack__(stream=stream, **self.producer_keywords)
        except (RuntimeError, TypeError):  # it takes no stream, as TensorFlow, which waits for its device instead
            self.producer.__dlpack__(**self.producer_keywords)

    def hand_to_host(self) -> None:
        """Waits until the host may read managed memory."""
        if driver := self.driver():
            driver.synchronize()

    def join(self) -> bool:
        """Keeps later writes from overtaking the reads so far. False if some could, on a stream that we do not know."""
        for writer in self.writers if self.own_stream is None else self.writers | {self.own_stream}:
            for reader in self.readers - {writer}:
                if driver := self.driver():
                    driver.order(writer, reader)
        return self.own_stream is not None and not self.has_unknown_readers

    def before_release(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Keeps the owner from reusing the block under kernels that others have queued."""
        if not (self.readers or self.has_unknown_readers) or is_finalizing():  # at exit, globals may be gone
            return
        readers, needs_barrier = self.readers - {self.own_stream}, self.has_unknown_readers or self.own_stream is None
        self.readers, self.has_unknown_readers = frozenset(), False
        if not needs_barrier:
            for reader in readers:
                self.protect_from(reader)
        elif driver := self.driver():
            driver.barrier()

    def protect_from(self, reader: int) -> None:
        """Has the owner wait for one stream before it reuses the block."""
        if self.own_stream is not None and (driver := self.driver()):
            driver.order(self.own_stream, reader)


class CuPyStreams(Streams):
    """CuPy keeps a pool of memory for each stream, and takes the current one for an array's."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)  # its export has ordered the default stream
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(device.index):
            self._stream = cuda.get_current_stream()  # held, so that it is not destroyed
        if self._stream.ptr != _PER_THREAD_DEFAULT:
            self.own_stream = self._stream.ptr or default_stream(device.type)
