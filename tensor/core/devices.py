"""Devices: DLPack's types, their names, and the spellings that `device=` takes."""

import sys
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.tensor.core.abi import DL_CPU, DLDevice

from tensor.core.errors import DLPackError

DEVICE_TYPES = {
    "cpu": 1,
    "cuda": 2,
    "cuda_host": 3,
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "vpi": 9,
    "rocm": 10,
    "rocm_host": 11,
    "extension": 12,
    "cuda_managed": 13,
    "oneapi": 14,
    "webgpu": 15,
    "hexagon": 16,
    "maia": 17,
    "trainium": 18,
    "tpu": 19,
    "tpu_host": 20,
    "ascend": 21,
}
_TYPE_NAMES = {number: name for name, number in DEVICE_TYPES.items()}
_TORCH_SPELLINGS = {"mps": "metal", "xpu": "oneapi"}


@cython.cclass
class Device:
    """Where an array's memory is, such as `cpu` or `cuda:1`."""

    if TYPE_CHECKING:
        dl: Any

    @property
    def type(self) -> str:
        """The name of the device's type, such as "cuda"."""
        return _TYPE_NAMES[self.dl.device_type]

    @property
    def index(self) -> int:
        """Which device of that type."""
        return self.dl.device_id

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.dl.device_type, self.dl.device_id

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return False
        theirs: DLDevice = cython.cast(Device, other).dl
        return self.dl.device_type == theirs.device_type and self.dl.device_id == theirs.device_id

    def __hash__(self) -> int:
        return self.dl.device_id * 32 + self.dl.device_type

    def __reduce__(self) -> tuple[Any, ...]:
        return as_device, (str(self),)

    def __str__(self) -> str:
        return "cpu" if self == CPU else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"


@cython.cfunc
def device_from_dl(dl: DLDevice) -> Device:
    """The device of a descriptor, or a DLPackError with the offending numbers."""
    if dl.device_type == DL_CPU and dl.device_id == 0:
        return _cpu
    if dl.device_type not in _TYPE_NAMES:
        raise DLPackError(f"invalid device: DLPack 1.4 has no device type {dl.device_type}")
    if dl.device_id < 0:
        raise DLPackError(f"invalid device: the index {dl.device_id} is negative")
    device: Device = Device.__new__(Device)
    device.dl = dl
    return device


@cython.ccall
def as_device(spec: Any) -> Device:
    """The device that `spec` stands for: a name such as "cuda:1", a DLPack pair, or any framework's device."""
    if isinstance(spec, Device):
        return spec
    if isinstance(spec, tuple) and len(spec) == 2:
        return device_from_dl(DLDevice(device_type=spec[0], device_id=spec[1]))
    name = _name_of(spec)
    if name == "cpu":
        return CPU
    name, _, index = name.partition(":")
    kind = "rocm" if name == "cuda" and _calls_rocm_cuda() else _TORCH_SPELLINGS.get(name, name)
    if kind not in DEVICE_TYPES or not (index or "0").isdecimal():
        raise ValueError(f"{spec!r} is not a device; use a name such as 'cpu' or 'cuda:1'")
    number = 0 if kind == "cpu" else int(index) if index else _current_index(kind)
    return device_from_dl(DLDevice(device_type=DEVICE_TYPES[kind], device_id=number))


def _calls_rocm_cuda() -> bool:
    """Whether the process has a ROCm build of torch or CuPy, to which an AMD GPU is "cuda"."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    return bool(torch.version.hip) if torch is not None else cupy is not None and cupy.cuda.runtime.is_hip


def _current_index(kind: str) -> int:
    """The device that a name without an index means to the frameworks in use. Asking starts none of them."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    is_gpu = kind in ("cuda", "rocm")
    if torch is not None and (is_gpu or kind == "oneapi"):
        backend = torch.cuda if is_gpu else torch.xpu
        if backend.is_initialized():
            return backend.current_device()
    return cupy.cuda.runtime.getDevice() if is_gpu and cupy is not None else 0


def _name_of(spec: Any) -> str:
    if isinstance(spec, str):
        return spec
    library = type(spec).__module__.partition(".")[0]
    if library == "torch" and hasattr(spec, "index"):
        return str(spec)
    if library == "jaxlib" and getattr(spec, "platform", None) == "cpu":
        return "cpu"
    if hasattr(spec, "addressable_devices"):  # a JAX Sharding stands for its first device
        return _name_of(min(spec.addressable_devices, key=attrgetter("id")))
    if library == "jaxlib" and hasattr(spec, "platform"):
        gpu = "rocm" if "rocm" in spec.client.platform_version else "cuda"
        return f"{gpu if spec.platform == 'gpu' else spec.platform}:{spec.local_hardware_id or 0}"
    if library == "cupy":
        return f"cuda:{spec.id}"
    raise TypeError(f"device= takes a name such as 'cuda:1' or a framework's device, not {type(spec).__name__}")


as_device.__module__ = "tensor.devices"  # the name that pickles store
_cpu = cython.declare(Device, Device.__new__(Device))
_cpu.dl = DLDevice(device_type=DL_CPU, device_id=0)
CPU = _cpu
