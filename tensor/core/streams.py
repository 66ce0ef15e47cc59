"""Keeps the work on a block of device memory in order, across the streams of all who share it."""

from typing import Any

from tensor.core import drivers
from tensor.core.devices import Device
from tensor.core.errors import refusal

NO_SYNCHRONISATION = -1


def default_stream(device_type: str) -> int | None:
    """The number of the default stream, or None for a device whose streams the array API does not number."""
    return {"cuda": 1, "cuda_managed": 1, "rocm": 0}.get(device_type)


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

    `writers` are the streams on which it may be written. They are torch's or default ones, which are never destroyed.
    `producer` is the array that it came from, if we know that only by DLPack, and `producer_layout` what it exported.
    """

    def __init__(self, device: Device, allocator_stream: int | None = None) -> None:
        """`allocator_stream` is the one stream on which the owner reuses freed memory, if there is one."""
        self.device = device
        self.allocator_stream = allocator_stream
        first_writer = default_stream(device.type) if allocator_stream is None else allocator_stream
        self.writers = set() if first_writer is None else {first_writer}
        self.producer: Any = None
        self.producer_layout: Any = None
        self.producer_keywords: dict[str, Any] = {}
        self.has_other_readers = False

    def _driver(self) -> drivers.Driver | None:
        driver = drivers.driver_for(self.device.type == "rocm", self.device.index) if self.writers else None
        if driver is None and self.allocator_stream is not None:  # the device is real, so ordering cannot be skipped
            raise refusal(f"the driver of {self.device} cannot be loaded to order its streams", "use the default one")
        return driver

    def hand_to(self, stream: Any) -> None:
        """Makes `stream` wait for all the work so far, without stopping the host."""
        self.has_other_readers |= stream != self.allocator_stream
        if stream == NO_SYNCHRONISATION:
            return
        if self.producer is not None:  # only it knows of the work that it has queued since the import
            self.producer.__dlpack__(stream=stream, **self.producer_keywords)
        others = [writer for writer in tuple(self.writers) if writer != stream]
        driver = self._driver() if others else None
        if driver is not None:
            for writer in others:
                driver.order(stream, writer)

    def hand_to_host(self) -> None:
        """Waits until the host may read managed memory."""
        driver = self._driver()
        if driver is not None:
            driver.synchronize()

    def before_release(self) -> None:
        """Keeps the owner's allocator from reusing the block under kernels that others have queued.

        JAX's own stream is hidden, and a consumer's may be gone by now, so this is a barrier across the device.
        """
        if self.has_other_readers:
            driver = self._driver()
            if driver is not None:
                driver.barrier()
