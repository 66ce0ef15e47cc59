"""The few calls of the CUDA driver and the HIP runtime that no framework offers for another's streams.

Streams are integers, numbered as the array API numbers them.
"""

import ctypes
import functools
import re
import sys
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_DISABLE_TIMING = 2  # the same flag in both
_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL = 2, 8, 9  # CUDA's attributes of a pointer
_HOST_MEMORY = 1
_HIP_COPY_DEFAULT = 4  # the direction follows from the addresses


class Driver:
    """One device. CUDA and HIP spell most calls alike, but for their prefix."""

    def __init__(self, file_name: str, prefix: str) -> None:
        self._functions = ctypes.CDLL(file_name)
        self._prefix = prefix
        self._idle_events: list[c_void_p] = []
        self._call("Init", 0)

    def order(self, waiting: int, after: int) -> bool:
        """Makes `waiting` wait, on the device, for the work that `after` has now. False if that work has not begun.

        A wait cannot cross the edge of a graph capture. Captured work runs at a replay, which its user orders.
        """
        return self._on_device(self._order, c_void_p(waiting), c_void_p(after))

    def is_capturing(self, stream: int) -> bool:
        return self._on_device(self._is_capturing, c_void_p(stream))

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        """Queues a copy. A source in pageable host memory may be reused on return."""
        self._on_device(self._copy, c_void_p(destination), c_void_p(source), c_size_t(nbytes), c_void_p(stream))

    def barrier(self) -> None:
        """Makes all later work on the device wait for all earlier work. It breaks any capture that is under way."""
        self.synchronize()

    def synchronize(self) -> None:
        """Makes the host wait for the device."""
        raise NotImplementedError

    def _on_device(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Does `work` with this device as the thread's current one."""
        raise NotImplementedError

    def _new_event(self) -> c_void_p:
        raise NotImplementedError

    def _copy(self, destination: c_void_p, source: c_void_p, nbytes: c_size_t, stream: c_void_p) -> None:
        raise NotImplementedError

    def _order(self, waiting: c_void_p, after: c_void_p) -> bool:
        is_captured = self._is_capturing(after)
        if is_captured != self._is_capturing(waiting):
            return not is_captured
        event = self._take_event()
        self._call("EventRecord", event, after)
        self._call("StreamWaitEvent", waiting, event, 0)
        self._idle_events.append(event)  # a wait is for what the event held at the time, so it can be recorded again
        return True

    def _take_event(self) -> c_void_p:
        try:
            return self._idle_events.pop()
        except IndexError:
            return self._new_event()

    def _is_capturing(self, stream: c_void_p) -> bool:
        status = c_int()
        self._call("StreamIsCapturing", stream, byref(status))
        return status.value != 0

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._functions, self._prefix + name)(*arguments)
        if status:
            raise BufferError(f"the GPU driver's {self._prefix}{name} failed with status {status}")

    def _result(self, kind: Any, name: str, *arguments: Any) -> Any:
        """What a call writes to its first argument."""
        result = kind()
        self._call(name, byref(result), *arguments)
        return result


class Cuda(Driver):
    def __init__(self, index: int) -> None:
        super().__init__("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1", "cu")
        self._device = self._result(c_int, "DeviceGet", index)

    @functools.cached_property
    def _context(self) -> c_void_p:
        """The one that all the frameworks use. Starting it takes memory on the device, so that waits for a need."""
        return self._result(c_void_p, "DevicePrimaryCtxRetain", self._device)

    def locate(self, address: int) -> tuple[str, int]:
        """The type and index of the device that an address is on, which may be any device."""
        memory_type, is_managed, index = (
            self._result(c_int, "PointerGetAttribute", attribute, c_void_p(address)).value
            for attribute in (_MEMORY_TYPE, _IS_MANAGED, _DEVICE_ORDINAL)
        )
        return "cuda_managed" if is_managed else "cuda_host" if memory_type == _HOST_MEMORY else "cuda", index

    def barrier(self) -> None:
        if hasattr(self._functions, "cuCtxRecordEvent"):  # from CUDA 12.5
            self._on_device(self._barrier)
        else:
            self.synchronize()

    def synchronize(self) -> None:
        self._on_device(self._call, "CtxSynchronize")

    def _barrier(self) -> None:
        event = self._take_event()
        self._call("CtxRecordEvent", self._context, event)
        self._call("CtxWaitEvent", self._context, event)
        self._idle_events.append(event)

    def _on_device(self, work: Callable[..., Any], *arguments: Any) -> Any:
        self._call("CtxPushCurrent_v2", self._context)
        try:
            return work(*arguments)
        finally:
            self._result(c_void_p, "CtxPopCurrent_v2")

    def _new_event(self) -> c_void_p:
        return self._result(c_void_p, "EventCreate", _DISABLE_TIMING)

    def _copy(self, destination: c_void_p, source: c_void_p, nbytes: c_size_t, stream: c_void_p) -> None:
        self._call("MemcpyAsync", destination, source, nbytes, stream)


class Hip(Driver):
    def __init__(self, index: int) -> None:
        # torch's wheel brings a runtime of its own, whose streams mean nothing to the system's.
        loaded = re.search(r"/.*/libamdhip64\.so.*", Path("/proc/self/maps").read_text())
        super().__init__(loaded[0] if loaded else "libamdhip64.so", "hip")
        self._index = index

    def synchronize(self) -> None:
        self._on_device(self._call, "DeviceSynchronize")

    def _on_device(self, work: Callable[..., Any], *arguments: Any) -> Any:
        previous = self._result(c_int, "GetDevice")
        self._call("SetDevice", self._index)
        try:
            return work(*arguments)
        finally:
            self._call("SetDevice", previous)

    def _new_event(self) -> c_void_p:
        return self._result(c_void_p, "EventCreateWithFlags", _DISABLE_TIMING)

    def _copy(self, destination: c_void_p, source: c_void_p, nbytes: c_size_t, stream: c_void_p) -> None:
        self._call("MemcpyAsync", destination, source, nbytes, _HIP_COPY_DEFAULT, stream)


@functools.cache
def driver_for(is_rocm: bool, index: int) -> Driver | None:
    """None on a machine without that device, where a descriptor can only pass through."""
    try:
        return Hip(index) if is_rocm else Cuda(index)
    except (OSError, BufferError):
        return None
