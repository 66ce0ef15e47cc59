"""Chooses the library that makes a copy to, from or on a device: torch, JAX, CuPy, or the array's own producer."""

import importlib
import importlib.util
import sys
from typing import Any

import numpy as np
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.exchange.consuming import take_capsule
from cython.cimports.tensor.exchange.frameworks.numpy import read_ndarray
from cython.cimports.tensor.host.packing import is_packed

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DType
from tensor.core.errors import refusal
from tensor.core.streams import layout_of
from tensor.core.view import View
from tensor.exchange.frameworks import others
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.frameworks.device_library import DeviceLibrary, unprotected
from tensor.exchange.frameworks.registry import framework_named

_LIBRARIES = ("torch", "jax", "cupy")


class _CuPy(DeviceLibrary):
    """CuPy has no framework of its own, so for our copies it gets its arrays from a Tensor, through DLPack."""

    def reaches(self, device: Device) -> bool:
        runtime = importlib.import_module("cupy").cuda.runtime
        is_gpu = device.type in (("rocm",) if runtime.is_hip else ("cuda", "cuda_managed"))
        return device == CPU or (is_gpu and device.index < runtime.getDeviceCount())

    def computing_on(self, device: Device) -> Any:
        return super().computing_on(device) if device == CPU else sys.modules["cupy"].cuda.Device(device.index)

    def can_adopt(self, view: View) -> bool:
        return not is_packed(view)

    def adopt(self, view: View) -> Any:
        tensors: Framework = framework_named("tensor")
        tensor = tensors.build(unprotected(view), None)
        if is_host(view.dl.device):
            return np.from_dlpack(tensor)
        with self.computing_on(view.device):  # it passes the stream of the current device
            return sys.modules["cupy"].from_dlpack(tensor)

    def copy(self, array: Any, dtype: DType, device: Device | None) -> Any:
        cupy = sys.modules["cupy"]
        if device == CPU:
            return cupy.asnumpy(array).astype(dtype.numpy, copy=False)
        with array.device if device is None else cupy.cuda.Device(device.index):
            copy = cupy.array(array, dtype.numpy, order="C")
        if device is not None:  # the stream of another device, or the host's memory, is not ordered with the source
            self.wait_for(copy)
        return copy

    def wait_for(self, array: Any) -> None:
        with array.device:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()


def library_named(name: str) -> DeviceLibrary:
    return _CuPy(others.PRODUCERS) if name == "cupy" else framework_named(name).devices


def library_for(view: View, device: Device | None = None, preferred: str = "") -> DeviceLibrary:
    """A library that works on the view and can move it to `device`; by choice its own, which has its layout."""
    own_library_will_do = device is None or (not is_host(view.dl.device) and device in (CPU, view.device))
    if view.origin in _LIBRARIES and own_library_will_do:
        return library_named(view.origin)
    here = CPU if is_host(view.dl.device) else view.device
    names = sorted(_LIBRARIES, key=lambda name: (name != preferred, name != view.origin, name not in sys.modules))
    for name in names:
        is_installed = name in sys.modules or importlib.util.find_spec(name)
        if is_installed and all(map(library_named(name).reaches, {here, device or here} - {CPU})):
            return library_named(name)
    work = (
        f"work on {view.device}" if device in (None, view.device) else f"move an array from {view.device} to {device}"
    )
    raise refusal(f"none of torch, JAX and CuPy can {work} here", "install a build of one for that device")


def copy_by_producer(view: View) -> View | None:
    """A host copy made by the view's own producer, if the view is all of its array and it can make one.

    A view that has come to the host by being resolved, as one of a TPU's does, is its own copy.
    """
    if is_host(view.dl.device):
        return view
    streams = view.memory().streams
    if streams is None or streams.producer is None or streams.producer_layout != layout_of(view):
        return None
    if streams.readers or streams.has_unknown_readers:  # the producer would not wait for their writes
        streams.hand_to_host()
    try:
        capsule = streams.producer.__dlpack__(**streams.producer_keywords, dl_device=CPU.__dlpack_device__(), copy=True)
    except (BufferError, RuntimeError, TypeError):
        if view.origin != "tensorflow":  # which refuses `dl_device=`, and has a call of its own
            return None
        return read_ndarray(np.array(streams.producer), view.origin)
    copy: View = take_capsule(capsule, view.origin)
    return copy if copy.device == CPU else None


def require_transfer(view: View, dtype: DType, device: Device | None) -> None:
    """Refuses, before any work, a copy that nothing here could make."""
    streams = view.memory().streams
    if device == CPU and streams is not None and streams.producer is not None:
        return  # its producer may know how
    library_for(view, device)
    if device != CPU and (dtype.is_subbyte or dtype.lanes > 1):
        raise refusal(f"{dtype} is packed and unpacked only on the host", "pass device='cpu'")
