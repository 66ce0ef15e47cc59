"""Hashes of arrays, which tell whether one has been written to.

torch counts in-place writes, but not those through `.data` or another library's alias. Only the values tell.
"""

import sys
from typing import Any

import numpy as np
from xxhash import xxh3_128_intdigest

from autodiff.guards.library import package_of
from tensor.engine import storage
from tensor.engine.array import Tensor, values_of
from tensor.engine.dispatch import as_values
from tensor.exchange.frameworks.registry import framework_named

METADATA = frozenset({"shape", "ndim", "dtype", "device"})
_CHECKSUM_BLOCK = 1 << 22
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # as a signed 64-bit fraction, whose multiples are well spread


def is_mutable_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.void | bytearray | memoryview | Tensor) or _is_torch_tensor(value):
        return True
    package = package_of(value)
    return package == "array" or (package in ("pandas", "polars", "cupy") and hasattr(type(value), "__array__"))


def _is_torch_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def metadata_of(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.device


def contents_of(array: Any) -> Any:
    """All that a trace may have taken from an array. If its values cannot be read, no two results are equal."""
    digest = fingerprint(array)
    if digest is None:
        return object()
    if _is_torch_tensor(array):
        return metadata_of(array), array.requires_grad and sys.modules["torch"].is_grad_enabled(), digest
    return (metadata_of(array), digest) if isinstance(array, Tensor) else digest


def fingerprint(array: Any) -> int | None:
    """A hash of the values, shape and dtype of any array, taken about as fast as memory can be read.

    It is None if the values cannot be read, as those of a quantised tensor cannot.

    >>> x = np.zeros((2, 2))
    >>> before = fingerprint(x)
    >>> x[1, 1] = -0.0
    >>> fingerprint(x) == before
    False
    """
    if type(array) is np.ndarray:
        if array.dtype.hasobject:
            return xxh3_128_intdigest(repr(array.tolist()).encode())
        layout = hash((array.shape, array.strides, array.dtype))  # a transposition in place changes no byte
        return xxh3_128_intdigest(array.ravel("K").view(np.uint8).data, layout)
    if isinstance(array, Tensor):
        return 0 if storage.is_traced(array) else fingerprint(values_of(storage.alias_of(array)))
    if _is_torch_tensor(array):
        return _torch_fingerprint(array)
    if isinstance(array, np.ma.MaskedArray):
        return hash((fingerprint(np.asarray(array)), fingerprint(np.ma.getmaskarray(array))))
    package = package_of(array)
    if package == "pandas":
        rows = sys.modules["pandas"].util.hash_pandas_object(array).values
        return hash((str(getattr(array, "columns", "")), fingerprint(rows)))
    if package == "polars":
        frame = sys.modules["polars"].DataFrame(array)
        return hash((str(frame.schema), fingerprint(frame.hash_rows().to_numpy()) if frame.width else 0))
    return fingerprint(array.get() if package == "cupy" else np.asarray(array))


def _torch_fingerprint(array: Any) -> int | None:
    torch = sys.modules["torch"]
    if array.is_meta or torch.nn.parameter.is_lazy(array):  # it has no values
        return 0
    if array.layout is not torch.strided:
        entries = array.detach().to_sparse_coo().coalesce()
        return hash((fingerprint(entries.indices()), fingerprint(entries.values())))
    try:
        if array.is_cuda and not array.is_quantized:
            return hash((array.shape, array.dtype, framework_named("torch").on_real_values(device_checksum, array)))
        return fingerprint(values_of(as_values(array)))
    except (BufferError, TypeError):
        return None


def device_checksum(array: Any) -> int:
    """A sum of a torch tensor's words, each times an odd number made from its position. Nothing goes to the host."""
    torch = sys.modules["torch"]
    octets = array.detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)
    words = octets.view(torch.int16) if array.itemsize > 1 else octets
    total = torch.zeros((), dtype=torch.int64, device=array.device)
    for start in range(0, len(words), _CHECKSUM_BLOCK):
        block = words[start : start + _CHECKSUM_BLOCK]
        mixed = torch.arange(start + 1, start + 1 + len(block), device=array.device) * _GOLDEN_RATIO
        total += (block * (((mixed ^ (mixed >> 29)) * _GOLDEN_RATIO) | 1)).sum()
    return int(total)
