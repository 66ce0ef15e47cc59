"""Copies that the host cannot make: to, from and on other devices. A framework that runs there makes them."""

import importlib
import importlib.util
import sys
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.view import JAX_OWNED, READ_ONLY
from cython.cimports.tensor.exchange.consuming import take_capsule
from cython.cimports.tensor.host.packing import is_packed

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DTYPES, DType
from tensor.core.memory import Memory
from tensor.core.streams import layout_of
from tensor.core.view import View
from tensor.exchange.frameworks.base import Framework
from tensor.exchange.frameworks.registry import framework_named, framework_of

_REDUCIBLE_EVERYWHERE = {
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "bfloat16",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
}


class DeviceLibrary:
    """A library that computes on devices."""

    name: str

    def reaches(self, device: Device) -> bool:
        raise NotImplementedError

    def copy(self, array: Any, dtype: DType, device: Device) -> Any:
        """A new row-major array, finished on return. A cast is not checked here."""
        raise NotImplementedError

    def adopt(self, view: View) -> Any:
        """The library's array on the view's memory. It is for our own use, so it does not count as a loan."""
        framework: Framework = framework_named(self.name)
        return framework.build(_unguarded(view), None)

    def can_adopt(self, view: View) -> bool:
        framework: Framework = framework_named(self.name)
        return not is_packed(view) and framework.obstacle(_unguarded(view)) is None

    def transfer(self, view: View, dtype: DType, device: Device) -> View:
        """A private copy of the view."""
        return _read_private(self.copy(self.adopt(view), dtype, device))

    def witnesses(self, view: View) -> Any:
        """A few values, on the host, that survive a cast if and only if all of the view's do."""
        from array_api_compat import array_namespace

        if view.dtype.name not in _REDUCIBLE_EVERYWHERE:
            return self._on_host(self.adopt(view), view.dtype)
        array = self.adopt(view)
        xp = array_namespace(array)
        if view.dtype.kind == "complex floating":
            parts = xp.stack([_extremes(xp, xp.real(array), 1), _extremes(xp, xp.imag(array), 0)], axis=1)
            return self._on_host(parts, DTYPES[f"float{view.dtype.bits // 2}"]).view(view.dtype.numpy)
        return self._on_host(_extremes(xp, array, 1), view.dtype)

    def _on_host(self, array: Any, dtype: DType) -> Any:
        view: View = _read_private(self.copy(array, dtype, CPU))
        return view.ndarray()


def _extremes(xp: Any, array: Any, harmless: int) -> Any:
    """The least and greatest finite values, an infinity if there is one, and a NaN if there is one."""
    if xp.isdtype(array.dtype, "integral"):
        return xp.stack([xp.min(array), xp.max(array)])
    finite = xp.where(xp.isfinite(array), array, harmless)
    infinite = xp.where(xp.isinf(array), xp.abs(array), harmless)
    return xp.stack([xp.min(finite), xp.max(finite), xp.max(infinite), xp.max(array)])


class _Torch(DeviceLibrary):
    name = "torch"

    def reaches(self, device: Device) -> bool:
        torch = importlib.import_module("torch")
        is_gpu = device.type in (("rocm",) if torch.version.hip else ("cuda", "cuda_managed"))
        return device == CPU or (is_gpu and device.index < torch.cuda.device_count())

    def copy(self, array: Any, dtype: DType, device: Device) -> Any:
        torch = sys.modules["torch"]
        place = (
            "cpu" if device == CPU else array.device if device.type in ("metal", "oneapi") else f"cuda:{device.index}"
        )
        copy = array.to(place, getattr(torch, dtype.name), copy=True, memory_format=torch.contiguous_format)
        if copy.is_cuda:
            torch.cuda.current_stream(copy.device).synchronize()
        return copy


class _Jax(DeviceLibrary):
    name = "jax"

    def reaches(self, device: Device) -> bool:
        return importlib.import_module("tensor.exchange.frameworks.jax").find_device(device) is not None

    def copy(self, array: Any, dtype: DType, device: Device) -> Any:
        jax = sys.modules["jax"]
        place = importlib.import_module("tensor.exchange.frameworks.jax").find_device(device)
        with jax.enable_x64(True):
            # What JAX computes is row-major, whereas `device_put` would keep the layout of an imported array.
            return jax.device_put(jax.numpy.array(array, dtype.numpy, copy=True), place).block_until_ready()

    def witnesses(self, view: View) -> Any:
        with sys.modules["jax"].enable_x64(True):
            return DeviceLibrary.witnesses(self, view)


class _CuPy(DeviceLibrary):
    name = "cupy"

    def reaches(self, device: Device) -> bool:
        runtime = importlib.import_module("cupy").cuda.runtime
        is_gpu = device.type in (("rocm",) if runtime.is_hip else ("cuda", "cuda_managed"))
        return device == CPU or (is_gpu and device.index < runtime.getDeviceCount())

    def can_adopt(self, view: View) -> bool:
        return not is_packed(view)

    def adopt(self, view: View) -> Any:
        tensors: Framework = framework_named("tensor")
        library = np if is_host(view.dl.device) else sys.modules["cupy"]
        return library.from_dlpack(tensors.build(_unguarded(view), None))

    def copy(self, array: Any, dtype: DType, device: Device) -> Any:
        cupy = sys.modules["cupy"]
        if device == CPU:
            return cupy.asnumpy(array).astype(dtype.numpy, copy=False)
        with cupy.cuda.Device(device.index):
            copy = cupy.array(array, dtype.numpy, order="C")
            cupy.cuda.get_current_stream().synchronize()
        return copy


DEVICE_LIBRARIES = {library.name: library for library in (_Torch(), _Jax(), _CuPy())}


def library_for(view: View, device: Device | None = None, preferred: str = "") -> DeviceLibrary:
    """A library that works on the view and can move it to `device`; by choice its own, which has its layout."""
    own = DEVICE_LIBRARIES.get(view.origin)
    if own is not None and (device is None or (not is_host(view.dl.device) and device in (CPU, view.device))):
        return own
    here = CPU if is_host(view.dl.device) else view.device
    names = sorted(DEVICE_LIBRARIES, key=lambda name: (name != preferred, name != view.origin, name not in sys.modules))
    for name in names:
        if importlib.util.find_spec(name) and all(map(DEVICE_LIBRARIES[name].reaches, {here, device or here})):
            return DEVICE_LIBRARIES[name]
    work = (
        f"work on {view.device}" if device in (None, view.device) else f"move an array from {view.device} to {device}"
    )
    raise BufferError(f"none of torch, JAX and CuPy can {work} here; install a build of one for that device")


def copy_by_producer(view: View) -> View | None:
    """A host copy made by the view's own producer, if the view is all of its array and it can make one."""
    streams = view.memory().streams
    if streams is None or streams.producer is None or streams.producer_layout != layout_of(view):
        return None
    try:
        capsule = streams.producer.__dlpack__(**streams.producer_keywords, dl_device=CPU.__dlpack_device__(), copy=True)
    except (BufferError, TypeError):
        return None
    copy: View = take_capsule(capsule, view.origin)
    return copy if copy.device == CPU else None


@cython.cfunc
def _unguarded(view: View) -> View:
    alias: View = View.__new__(View)
    alias.alias(view)
    memory: Memory = foreign_memory(alias.held_memory, alias.origin)
    memory.streams = alias.held_memory.streams
    alias.held_memory = memory
    alias.flags &= ~(READ_ONLY | JAX_OWNED)
    return alias


@cython.cfunc
def _read_private(array: Any) -> View:
    source: Framework = framework_of(array)
    view: View = source.read(array, False)
    view.flags &= ~(READ_ONLY | JAX_OWNED)  # nobody else has the array
    return view


def require_transfer(view: View, dtype: DType, device: Device | None) -> None:
    """Refuses, before any work, a copy that nothing here could make."""
    streams = view.memory().streams
    if device == CPU and streams is not None and streams.producer is not None:
        return  # its producer may know how
    library_for(view, device)
    if device != CPU and (dtype.is_subbyte or dtype.lanes > 1):
        raise BufferError(f"{dtype} is packed and unpacked only on the host; pass device='cpu'")
