"""JAX's devices, and its copies on them."""

from functools import cache
from typing import Any

import jax

from tensor.core.devices import Device
from tensor.core.dtypes import DType
from tensor.core.view import View
from tensor.exchange.frameworks.device_library import DeviceLibrary


@cache
def find_device(device: Device) -> Any:
    """JAX's own object for a device, or None."""
    platform = {"cpu": "cpu", "cuda": "cuda", "cuda_managed": "cuda", "rocm": "rocm"}.get(device.type)
    try:
        candidates = jax.local_devices(backend=platform) if platform else []
    except RuntimeError:  # no such backend
        return None
    return next((each for each in candidates if platform == "cpu" or each.local_hardware_id == device.index), None)


class JaxDevices(DeviceLibrary):
    title = "JAX"

    def reaches(self, device: Device) -> bool:
        return find_device(device) is not None

    def copy(self, array: Any, dtype: DType, device: Device) -> Any:
        with jax.enable_x64(True):
            # What JAX computes is row-major, whereas `device_put` would keep the layout of an imported array.
            copy = jax.numpy.array(array, dtype.numpy, copy=True)
            return jax.device_put(copy, find_device(device)).block_until_ready()

    def extreme_values(self, view: View) -> Any:
        with jax.enable_x64(True):
            return super().extreme_values(view)
