"""torch's copies on its devices."""

from typing import Any

import torch

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DType
from tensor.core.view import View
from tensor.exchange.frameworks.device_library import DeviceLibrary


class TorchDevices(DeviceLibrary):
    title = "torch"

    def require(self, view: View, device: Device) -> None:
        if view.origin != "torch" or device != view.device:  # its own tensor may be on a device that `reaches` lacks
            super().require(view, device)

    def reaches(self, device: Device) -> bool:
        is_gpu = device.type in (("rocm",) if torch.version.hip else ("cuda", "cuda_managed"))
        return device == CPU or (is_gpu and device.index < torch.cuda.device_count())

    def copy(self, array: Any, dtype: DType, device: Device) -> Any:
        place = (
            "cpu" if device == CPU else array.device if device.type in ("metal", "oneapi") else f"cuda:{device.index}"
        )
        copy = array.to(place, getattr(torch, dtype.name), copy=True, memory_format=torch.contiguous_format)
        if copy.is_cuda:
            torch.cuda.current_stream(copy.device).synchronize()
        return copy
