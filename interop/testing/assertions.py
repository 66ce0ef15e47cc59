"""Assertions about the bits and the memory of arrays from any framework.

They read NumPy, torch and JAX arrays through those libraries' own attributes, and any other through its capsule,
or through `np.asarray` if it has none.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from interop.testing import abi
from interop.testing.descriptors import Descriptor, compact_strides, export, read_capsule


def _is_from(array: Any, module: str, class_name: str) -> bool:
    return module in sys.modules and isinstance(array, getattr(sys.modules[module], class_name))


def _is_read_as_ndarray(array: Any) -> bool:
    return isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__")


def _is_plain_jax_buffer(array: Any) -> bool:
    """Whether the array can be read in place. `np.asarray` of a transposed one remembers its first answer."""
    is_whole_bytes = abi.DTYPES.get(array.dtype.name, (0, 0, 0))[1] >= 8
    return is_whole_bytes and [device.platform for device in array.devices()] == ["cpu"]


def is_read_only_buffer(array: Any) -> bool:
    try:
        return memoryview(array).readonly
    except (TypeError, ValueError, BufferError):
        return False


@contextlib.contextmanager
def _located(array: Any) -> Iterator[Descriptor]:
    """Where the elements of a CPU array are, valid inside the block."""
    if _is_from(array, "torch", "Tensor"):
        name = str(array.dtype).removeprefix("torch.")
        dtype = abi.FLOAT4_PAIR if name == "float4_e2m1fn_x2" else abi.DTYPES[name]
        device = abi.CPU if array.is_cpu else array.__dlpack_device__()
        yield Descriptor(tuple(array.shape), array.stride(), dtype=dtype, device=device, data=array.data_ptr())
    elif _is_from(array, "jax", "Array"):
        order = array.block_until_ready().format.layout.major_to_minor
        in_order = compact_strides(tuple(array.shape[axis] for axis in order))
        strides = tuple(in_order[order.index(axis)] for axis in range(array.ndim))
        yield Descriptor(array.shape, strides, dtype=abi.DTYPES[array.dtype.name], data=array.unsafe_buffer_pointer())
    else:
        capsule = export(array)
        yield read_capsule(capsule)


def values_of(array: Any) -> np.ndarray:
    """A C-ordered NumPy copy of the values of any array, bit for bit, in native byte order."""
    if _is_read_as_ndarray(array) or (_is_from(array, "jax", "Array") and not _is_plain_jax_buffer(array)):
        array = np.asarray(array)
        native = array if array.dtype.isnative else array.byteswap().view(array.dtype.newbyteorder())
        return native.copy(order="C")
    if _is_from(array, "torch", "Tensor"):
        array = array.detach().resolve_conj().resolve_neg().cpu()
    with _located(array) as descriptor:
        return descriptor.values()


def descriptor_of(array: Any) -> Descriptor:
    """The geometry and address of any array. They hold for as long as the array does."""
    with _located(array) as descriptor:
        return descriptor


def address_of(array: Any) -> int:
    """The address of the first element of any array."""
    if _is_read_as_ndarray(array):
        return np.asarray(array).ctypes.data
    return descriptor_of(array).address


def _element_bytes(values: np.ndarray) -> np.ndarray:
    element_bytes = values.reshape(-1).view(np.uint8).reshape(values.size, values.itemsize)
    width = abi.DTYPES.get(values.dtype.name, (0, 8, 1))[1]
    return element_bytes & (2**width - 1) if width < 8 else element_bytes  # padding may hold anything


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Asserts the same dtype, shape and bits in each element: 0.0 is not -0.0, and a NaN equals only its own bits."""
    __tracebackhide__ = True
    actual, expected = values_of(actual), values_of(expected)
    if actual.dtype.name != expected.dtype.name:
        raise AssertionError(f"the dtype is {actual.dtype}, not {expected.dtype}")
    if actual.shape != expected.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {expected.shape}")
    actual_bytes, expected_bytes = _element_bytes(actual), _element_bytes(expected)
    differs = (actual_bytes != expected_bytes).any(axis=-1)
    if differs.any():
        first = differs.argmax()
        index = tuple(int(position) for position in np.unravel_index(first, actual.shape))
        raise AssertionError(
            f"{differs.sum()} of {actual.size} elements differ; at {index} there is "
            f"{actual[index]} (bytes {actual_bytes[first].tobytes().hex()}), "
            f"not {expected[index]} (bytes {expected_bytes[first].tobytes().hex()})"
        )


def _byte_ranges(array: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted addresses at which elements begin, and those at which they end."""
    if _is_read_as_ndarray(array):
        array = np.asarray(array)
        # Counted in bytes, as NumPy's strides need not be whole elements.
        offsets = Descriptor(array.shape, array.strides).element_offsets()
        starts = array.ctypes.data + np.sort(offsets, axis=None)
        return starts, starts + array.itemsize
    with _located(array) as descriptor:
        bit_offsets = np.sort(descriptor.element_offsets(), axis=None) * descriptor.storage_bits
        ends = -(-(bit_offsets + descriptor.storage_bits) // 8)
        return descriptor.address + bit_offsets // 8, descriptor.address + ends


def _overlaps(view: Any, source: Any) -> np.ndarray:
    """For each element of `view`, whether it has a byte in common with an element of `source`."""
    (view_starts, view_ends), (starts, ends) = _byte_ranges(view), _byte_ranges(source)
    return np.searchsorted(ends, view_starts, side="right") < np.searchsorted(starts, view_ends, side="left")


def assert_shares_memory(view: Any, source: Any) -> None:
    """Asserts that every element of `view` lies in the elements of `source`, which holds for an empty view too."""
    __tracebackhide__ = True
    overlaps = _overlaps(view, source)
    if not overlaps.all():
        raise AssertionError(
            f"{(~overlaps).sum()} of {overlaps.size} elements of the array at {address_of(view):#x} "
            f"lie outside the array at {address_of(source):#x}"
        )


def assert_separate_memory(first: Any, second: Any) -> None:
    """Asserts that the two arrays have no byte in common."""
    __tracebackhide__ = True
    overlaps = _overlaps(first, second)
    if overlaps.any():
        raise AssertionError(f"{overlaps.sum()} of {overlaps.size} elements lie in the other array's memory")
