"""Summaries of arrays, which differ when the arrays do."""

import sys
from typing import Any

import numpy as np
import xxhash

from autodiff.guards.library import package_of
from tensor.engine import storage
from tensor.engine.array import Tensor, values_of
from tensor.engine.dispatch import as_values

METADATA = frozenset({"shape", "ndim", "dtype", "device"})


def is_mutable_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.void | bytearray | memoryview | Tensor) or is_torch_tensor(value):
        return True
    package = package_of(value)
    return package == "array" or (package in ("pandas", "polars", "cupy") and hasattr(type(value), "__array__"))


def is_torch_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def layout_of(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.device


def contents_of(array: Any) -> Any:
    if type(array) is np.ndarray:
        return array.shape, array.dtype, _digest(array)
    if isinstance(array, Tensor):
        is_traced = storage.is_traced(array)
        return layout_of(array), None if is_traced else _digest(values_of(storage.alias_of(array)))
    if is_torch_tensor(array):
        is_differentiated = array.requires_grad and sys.modules["torch"].is_grad_enabled()
        return layout_of(array), is_differentiated, _torch_digests(array)
    if isinstance(array, np.ma.MaskedArray):
        return contents_of(np.asarray(array)), contents_of(np.ma.getmaskarray(array))
    if package_of(array) == "pandas":
        return str(getattr(array, "columns", "")), _digest(sys.modules["pandas"].util.hash_pandas_object(array).values)
    if package_of(array) == "polars":
        frame = sys.modules["polars"].DataFrame(array)
        return frame.schema, _digest(frame.hash_rows().to_numpy()) if frame.width else None
    return contents_of(array.get() if package_of(array) == "cupy" else np.asarray(array))


def _torch_digests(array: Any) -> Any:
    torch = sys.modules["torch"]
    if array.is_meta or torch.nn.parameter.is_lazy(array):
        return None
    if array.layout is torch.strided:
        try:
            return _digest(values_of(as_values(array)))
        except (BufferError, TypeError):  # its values cannot be read, so it is never taken to be unchanged
            return object()
    entries = array.detach().to_sparse_coo().coalesce()
    return _torch_digests(entries.indices()), _torch_digests(entries.values())


def _digest(array: np.ndarray) -> Any:
    if array.dtype.hasobject:
        return repr(array.tolist())
    return xxhash.xxh3_128_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
