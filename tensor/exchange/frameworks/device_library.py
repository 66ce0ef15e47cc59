"""Copies that the host cannot make: to, from and on other devices. A library that runs there makes them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.view import JAX_OWNED, READ_ONLY
from cython.cimports.tensor.exchange.frameworks.numpy import read_ndarray
from cython.cimports.tensor.host.packing import is_packed

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DTYPES, DType
from tensor.core.errors import refusal
from tensor.core.memory import Memory
from tensor.core.view import View
from tensor.exchange.frameworks.base import Framework

# The dtypes whose least and greatest values every library can find on a device.
_REDUCIBLE = {"uint8", "int8", "int16", "int32", "int64"}
_REDUCIBLE |= {"bfloat16", "float16", "float32", "float64", "complex64", "complex128"}


class DeviceLibrary:
    """The copies that one library makes on its devices. `framework` reads and builds its arrays."""

    title: str  # as messages spell it

    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    def reaches(self, device: Device) -> bool:
        raise NotImplementedError

    def require(self, view: View, device: Device) -> None:
        """Refuses to give the library the view on a device that it lacks."""
        if not self.reaches(device):
            raise refusal(f"this {self.title} has no device {device}", "pass device='cpu'")

    def copy(self, array: Any, dtype: DType, device: Device | None) -> Any:
        """A new row-major array, on `device` or else beside the old one. A cast is not checked here.

        A copy from or to the host has finished on return. Any other may only be queued.
        """
        raise NotImplementedError

    def wait_for(self, array: Any) -> None:
        """Makes the host wait for the result of `copy`."""
        raise NotImplementedError

    def computing_on(self, device: Device) -> AbstractContextManager[Any]:
        """The settings under which the library's ops run at once, on that device, and in every dtype."""
        return nullcontext()

    def host_array(self, view: View) -> Any:
        """The view as an ndarray for our own use, or None if it is on a device."""
        return view.ndarray() if is_host(view.dl.device) else None

    def adopt(self, view: View) -> Any:
        """The library's array on the view's memory. It is for our own use, so it does not count as an export."""
        framework: Framework = self.framework
        return framework.build(unprotected(view), None)

    def can_adopt(self, view: View) -> bool:
        framework: Framework = self.framework
        return not is_packed(view) and framework.obstacle(unprotected(view)) is None

    def transfer(self, view: View, dtype: DType, device: Device) -> View:
        """A private copy of the view."""
        copy = self.copy(self.adopt(view), dtype, None if device == view.device else device)
        streams = view.memory().streams
        if streams is not None and device != CPU and not streams.join():  # a later write must not overtake the copy
            self.wait_for(copy)
        return self.read_private(copy)

    def extreme_values(self, view: View) -> Any:
        """A few values, on the host, that survive a cast if and only if all of the view's do."""
        with self.computing_on(view.device):
            return self._extreme_values(view)

    def _extreme_values(self, view: View) -> Any:
        from array_api_compat import array_namespace

        if view.dtype.name not in _REDUCIBLE:
            return self._on_host(self.adopt(view), view.dtype)
        array = self.adopt(view)
        xp = array_namespace(array)
        if view.dtype.kind == "complex floating":
            parts = xp.stack([_extremes(xp, xp.real(array), 1), _extremes(xp, xp.imag(array), 0)], axis=1)
            return self._on_host(parts, DTYPES[f"float{view.dtype.bits // 2}"]).view(view.dtype.numpy)
        return self._on_host(_extremes(xp, array, 1), view.dtype)

    def _on_host(self, array: Any, dtype: DType) -> Any:
        view: View = self.read_private(self.copy(array, dtype, CPU))
        return view.ndarray()

    def read_private(self, array: Any) -> View:
        """The view of a result of `copy`."""
        source: Framework = self.framework
        view: View = read_ndarray(array, None) if isinstance(array, np.ndarray) else source.read(array, False)
        view.flags &= ~(READ_ONLY | JAX_OWNED)  # nobody else has the array
        return view


def _extremes(xp: Any, array: Any, harmless: int) -> Any:
    """The least and greatest finite values, an infinity if there is one, and a NaN if there is one."""
    if xp.isdtype(array.dtype, "integral"):
        return xp.stack([xp.min(array), xp.max(array)])
    finite = xp.where(xp.isfinite(array), array, harmless)
    infinite = xp.where(xp.isinf(array), xp.abs(array), harmless)
    return xp.stack([xp.min(finite), xp.max(finite), xp.max(infinite), xp.max(array)])


def unprotected(view: View) -> View:
    """An alias that any library takes as it is, and whose export no tape notices."""
    alias: View = View.__new__(View)
    alias.alias(view)
    memory: Memory = foreign_memory(alias.held_memory, alias.origin)
    memory.streams = alias.held_memory.streams
    alias.held_memory = memory
    alias.flags &= ~(READ_ONLY | JAX_OWNED)
    return alias
