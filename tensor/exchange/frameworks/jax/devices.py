"""JAX's devices, its streams, and its copies."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

from tensor.core.devices import CPU, Device, as_device
from tensor.core.dtypes import DType
from tensor.core.view import View
from tensor.exchange.frameworks.device_library import DeviceLibrary

_PLATFORMS = {"cpu": "cpu", "cuda": "cuda", "cuda_managed": "cuda", "rocm": "rocm", "tpu": "tpu"}

device_of = cache(as_device)  # of one of JAX's devices


@cache
def find_device(device: Device) -> Any:
    """JAX's own object for a device, or None. With `JAX_PLATFORMS=cuda`, even the host has none."""
    if device.type not in _PLATFORMS:
        return None
    try:
        candidates = jax.local_devices(backend=_PLATFORMS[device.type])
    except RuntimeError:  # no such backend
        return None
    return next((each for each in candidates if device_of(each).index == device.index), None)


def default_device() -> Any:
    chosen = jax.default_device.value  # a device, the name of a platform, or None
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


@cache
def compute_stream(device: Any) -> int | None:
    """The stream on which XLA runs programs, and in whose order it reuses memory; None if it cannot be found.

    JAX tells it only to a callback.
    """
    found = []
    try:
        from jax.experimental.buffer_callback import buffer_callback

        byte = jax.ShapeDtypeStruct((1,), np.uint8)
        ask = buffer_callback(lambda execution, *_: found.append(execution.stream), byte)
        with jax.core.eval_context(), jax.transfer_guard("allow"), jax.disable_jit(False):
            jax.jit(ask)(jax.device_put(np.zeros(1, np.uint8), device)).block_until_ready()
    except Exception:  # the call is experimental, and a barrier can take the stream's place
        return None
    # Another allocator may use the stream as late as the exit, and it goes with the device's client.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
    return found[0]


class JaxDevices(DeviceLibrary):
    """Host memory goes in and out as ndarrays, since JAX may have no backend for the host."""

    title = "JAX"

    def reaches(self, device: Device) -> bool:
        return find_device(device) is not None

    @contextmanager
    def computing_on(self, device: Device) -> Iterator[None]:
        with jax.enable_x64(True), jax.core.eval_context(), jax.default_device(find_device(device)):
            yield

    def adopt(self, view: View) -> Any:
        with self.computing_on(view.device):  # JAX's public import narrows without x64
            return super().adopt(view)

    def transfer(self, view: View, dtype: DType, device: Device) -> View:
        array = self.host_array(view)
        with self.computing_on(view.device):
            copy = self.copy(self.adopt(view) if array is None else array, dtype, device)
        if device != CPU and (array is not None or view.origin != "jax"):  # others could write to the source
            copy.block_until_ready()
        return self.read_private(copy)

    def copy(self, array: Any, dtype: DType, device: Any) -> Any:
        if device == CPU:
            return np.array(array, dtype.numpy, order="C")
        if isinstance(array, np.ndarray):
            return jax.device_put(np.asarray(array, dtype.numpy, order="C"), find_device(device), may_alias=False)
        # What JAX computes is row-major, whereas `device_put` would keep the layout of an imported array.
        return jax.device_put(jax.numpy.array(array, dtype.numpy, copy=True), find_device(device))
