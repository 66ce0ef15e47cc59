"""The inspection chapter: what the namespace supports."""

from typing import Any

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DTYPES, DType
from tensor.engine.promotion import COMPLEX128, FLOAT64, INT64
from tensor.ops.data_types import isdtype

_STANDARD_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)


class NamespaceInfo:
    """What `tensor` supports, for libraries that are written against the array API."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features. Shapes that depend on values are available everywhere but under `autodiff.jit`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Where new arrays are made."""
        return CPU

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes of Python's numbers, and of indices."""
        return {"real floating": FLOAT64, "complex floating": COMPLEX128, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes of `kind`, by name."""
        return {name: DTYPES[name] for name in _STANDARD_NAMES if kind is None or isdtype(DTYPES[name], kind)}

    def devices(self) -> tuple[Device, ...]:
        """The devices that need no other library. A Tensor on a GPU computes in the library that made it."""
        return (CPU,)


def __array_namespace_info__() -> NamespaceInfo:
    """The namespace's capabilities, devices and dtypes."""
    return NamespaceInfo()
