"""torch's devices, its copies on them, and its allocator's view of streams."""

from functools import cache
from typing import Any

import torch

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DType
from tensor.core.streams import Streams, default_stream
from tensor.core.view import View
from tensor.exchange.frameworks.device_library import DeviceLibrary
from tensor.exchange.frameworks.torch import private

_GPU_TYPES = ("rocm",) if torch.version.hip else ("cuda", "cuda_managed")
_BACKENDS = dict.fromkeys(_GPU_TYPES, "cuda") | {"metal": "mps", "oneapi": "xpu"}


class TorchDevices(DeviceLibrary):
    title = "torch"

    def require(self, view: View, device: Device) -> None:
        if view.origin != "torch" or device != view.device:  # its own tensor may be on a device that `reaches` lacks
            super().require(view, device)

    def reaches(self, device: Device) -> bool:
        backend = _BACKENDS.get(device.type)
        return device == CPU if backend is None else device.index < getattr(torch, backend).device_count()

    def copy(self, array: Any, dtype: DType, device: Device | None) -> Any:
        place = "cpu" if device == CPU else array.device if device is None else _name_in_torch(device)
        return array.to(place, getattr(torch, dtype.name), copy=True, memory_format=torch.contiguous_format)

    def wait_for(self, array: Any) -> None:
        if array.is_cuda:
            torch.cuda.current_stream(array.device).synchronize()


def _name_in_torch(device: Device) -> str:
    return f"{_BACKENDS[device.type]}:{device.index}"


def start(device: Device) -> None:
    """torch sets up a backend at its first use, but its exchange table does not count as one."""
    backend = _BACKENDS.get(device.type)
    if backend in ("cuda", "xpu"):
        getattr(torch, backend).init()


class TorchStreams(Streams):
    """For a block from torch's caching allocator, which can itself wait for other streams before it reuses one."""

    block: Any  # its DeviceBlock

    def protect_from(self, reader: int) -> None:
        private.outside_modes(self._record_stream, reader)  # the last view can go at any time, as during a trace

    def _record_stream(self, reader: int) -> None:
        storage = self.block.storage
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        whole.record_stream(_stream_object(reader, self.device))


@cache
def _stream_object(stream: int, device: Device) -> Any:
    if stream == default_stream(device.type):
        return torch.cuda.default_stream(device.index)
    return torch.cuda.ExternalStream(stream, device.index)
