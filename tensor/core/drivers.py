"""The few calls of the CUDA driver and the HIP runtime that order work. None of the frameworks offers them all."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_void_p
from typing import Any

_DISABLE_TIMING = 2  # the same flag in both


class Driver:
    """Orders the streams of one device. Streams are integers, numbered as the array API numbers them."""

    def order(self, waiting: int, after: int) -> None:
        """Makes `waiting` wait, on the device, for the work that `after` has now."""
        raise NotImplementedError

    def barrier(self) -> None:
        """Makes all later work on the device wait for all earlier work."""
        self.synchronize()

    def synchronize(self) -> None:
        """Makes the host wait for the device."""
        raise NotImplementedError


class _Library:
    def __init__(self, file_name: str) -> None:
        self.functions = ctypes.CDLL(file_name)

    def __call__(self, name: str, *arguments: Any) -> None:
        status = getattr(self.functions, name)(*arguments)
        if status:
            raise BufferError(f"the GPU driver's {name} failed with status {status}")

    def handle(self, name: str, *arguments: Any) -> c_void_p:
        """The result of a call that writes a handle to its first argument."""
        handle = c_void_p()
        self(name, byref(handle), *arguments)
        return handle


class _Cuda(Driver):
    def __init__(self, index: int) -> None:
        self.call = _Library("libcuda.so.1")
        self.call("cuInit", 0)
        device = ctypes.c_int()
        self.call("cuDeviceGet", byref(device), index)
        self.context = self.call.handle("cuDevicePrimaryCtxRetain", device)  # the one that all the frameworks use

    @contextlib.contextmanager
    def _event(self) -> Iterator[c_void_p]:
        """An event, with the device made current. The driver keeps a destroyed event until its waiters are done."""
        self.call("cuCtxPushCurrent_v2", self.context)
        try:
            event = self.call.handle("cuEventCreate", _DISABLE_TIMING)
            try:
                yield event
            finally:
                self.call("cuEventDestroy_v2", event)
        finally:
            self.call.handle("cuCtxPopCurrent_v2")

    def order(self, waiting: int, after: int) -> None:
        with self._event() as event:
            self.call("cuEventRecord", event, c_void_p(after))
            self.call("cuStreamWaitEvent", c_void_p(waiting), event, 0)

    def barrier(self) -> None:
        if not hasattr(self.call.functions, "cuCtxRecordEvent"):  # before CUDA 12.5
            return self.synchronize()
        with self._event() as event:
            self.call("cuCtxRecordEvent", self.context, event)
            self.call("cuCtxWaitEvent", self.context, event)

    def synchronize(self) -> None:
        with self._event():
            self.call("cuCtxSynchronize")


class _Hip(Driver):
    def __init__(self, index: int) -> None:
        import ctypes.util  # slow to import

        self.call = _Library(ctypes.util.find_library("amdhip64") or "libamdhip64.so")
        self.call("hipInit", 0)
        self.index = index

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        previous = ctypes.c_int()
        self.call("hipGetDevice", byref(previous))
        self.call("hipSetDevice", self.index)
        try:
            yield
        finally:
            self.call("hipSetDevice", previous)

    def order(self, waiting: int, after: int) -> None:
        with self._current():
            event = self.call.handle("hipEventCreateWithFlags", _DISABLE_TIMING)
            try:
                self.call("hipEventRecord", event, c_void_p(after))
                self.call("hipStreamWaitEvent", c_void_p(waiting), event, 0)
            finally:
                self.call("hipEventDestroy", event)

    def synchronize(self) -> None:
        with self._current():
            self.call("hipDeviceSynchronize")


@functools.cache
def driver_for(is_rocm: bool, index: int) -> Driver | None:
    """None on a machine without that device, where a descriptor can only pass through."""
    try:
        return _Hip(index) if is_rocm else _Cuda(index)
    except (OSError, BufferError):
        return None
