"""Assertions about the bits and the memory of arrays from any framework.

They read NumPy, torch and JAX arrays through those libraries' own attributes, and any other through its capsule,
or through `np.asarray` if it has none.
"""

import contextlib
import math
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
        # `data_ptr` would move a copy-on-write tensor, but an older torch has no other way, and no such tensor of ours.
        address = getattr(array, "const_data_ptr", array.data_ptr)()
        yield Descriptor(tuple(array.shape), array.stride(), dtype=dtype, device=device, data=address)
    elif _is_from(array, "jax", "Array"):
        order = array.block_until_ready().format.layout.major_to_minor
        in_order = compact_strides(tuple(array.shape[axis] for axis in order))
        strides = tuple(in_order[order.index(axis)] for axis in range(array.ndim))
        yield Descriptor(array.shape, strides, dtype=abi.DTYPES[array.dtype.name], data=array.unsafe_buffer_pointer())
    else:
        capsule = export(array)
        yield read_capsule(capsule)


@contextlib.contextmanager
def _values_in_place(array: Any) -> Iterator[np.ndarray]:
    """The values in native byte order, uncopied where that can be, and so valid only inside the block."""
    if _is_read_as_ndarray(array) or (_is_from(array, "jax", "Array") and not _is_plain_jax_buffer(array)):
        array = np.asarray(array)
        yield array if array.dtype.isnative else array.byteswap().view(array.dtype.newbyteorder())
        return
    if _is_from(array, "torch", "Tensor"):
        array = array.detach().resolve_conj().resolve_neg().cpu()
    with _located(array) as descriptor:
        yield descriptor.values_in_place()


def values_of(array: Any) -> np.ndarray:
    """A C-ordered NumPy copy of the values of any array, bit for bit, in native byte order."""
    with _values_in_place(array) as values:
        return values.copy(order="C")


def descriptor_of(array: Any) -> Descriptor:
    """The geometry and address of any array. They hold for as long as the array does."""
    with _located(array) as descriptor:
        return descriptor


def address_of(array: Any) -> int:
    """The address of the first element of any array."""
    if _is_read_as_ndarray(array):
        return np.asarray(array).ctypes.data
    return descriptor_of(array).address


def _bits_of(values: np.ndarray) -> np.ndarray:
    """The elements as something that compares bit for bit."""
    size, width = values.itemsize, abi.DTYPES.get(values.dtype.name, (0, 8, 1))[1]
    words = values.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    return np.asarray(words & (2**width - 1)) if width < 8 else words  # padding may hold anything


def _difference(actual: np.ndarray, expected: np.ndarray) -> str:
    if actual.dtype.name != expected.dtype.name:
        return f"the dtype is {actual.dtype}, not {expected.dtype}"
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, not {expected.shape}"
    actual_bits, expected_bits = _bits_of(actual), _bits_of(expected)
    differs = actual_bits != expected_bits
    if not differs.any():
        return ""
    index = tuple(int(position) for position in np.unravel_index(differs.argmax(), actual.shape))
    return (
        f"{differs.sum()} of {actual.size} elements differ; at {index} there is "
        f"{actual[index]} (bytes {actual_bits[index].tobytes().hex()}), "
        f"not {expected[index]} (bytes {expected_bits[index].tobytes().hex()})"
    )


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Asserts the same dtype, shape and bits in each element: 0.0 is not -0.0, and a NaN equals only its own bits."""
    __tracebackhide__ = True
    with _values_in_place(actual) as actual_values, _values_in_place(expected) as expected_values:
        difference = _difference(actual_values, expected_values)
    del actual_values, expected_values  # a debugger would show them, and their memory may be gone
    if difference:
        raise AssertionError(difference)


class _Footprint:
    """Where the elements of an array are. `layout` counts in units of `unit` bits, and an element takes `width`."""

    def __init__(self, array: Any) -> None:
        if _is_read_as_ndarray(array):
            self.array = array = np.asarray(array)  # kept, as it may be new
            self.layout = Descriptor(array.shape, array.strides, data=array.ctypes.data)
            self.unit, self.width = 8, 8 * array.itemsize  # NumPy's strides need not be whole elements
        else:
            self.layout = descriptor_of(array)
            self.unit = self.width = self.layout.storage_bits
        self.size = math.prod(self.layout.shape or ())
        least, greatest = self.layout.offset_range()
        self.start, self.end = self._start_of(least), self._end_of(greatest)
        axes = zip(self.layout.steps, self.layout.shape or (), strict=True)
        self.axes = sorted((abs(step) * self.unit, extent) for step, extent in axes if step and extent > 1)

    def _start_of(self, offsets: Any) -> Any:
        return self.layout.address + offsets * self.unit // 8

    def _end_of(self, offsets: Any) -> Any:
        return self.layout.address - (-(offsets * self.unit + self.width) // 8)

    def has_gaps(self) -> bool:
        covered = self.width
        for step, extent in self.axes:
            if step > covered:
                return True
            covered += step * (extent - 1)
        return False

    def byte_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted addresses at which elements begin, and those at which they end."""
        offsets = np.sort(self.layout.element_offsets(), axis=None)
        return self._start_of(offsets), self._end_of(offsets)

    def count_inside(self, other: "_Footprint") -> int:
        """How many elements have a byte in common with one of `other`. The usual cases need no look at each."""
        if not self.size or not other.size or self.end <= other.start or other.end <= self.start:
            return 0
        is_same = (self.start, self.width, self.axes) == (other.start, other.width, other.axes) and self.width >= 8
        if is_same or (other.start <= self.start and self.end <= other.end and not other.has_gaps()):
            return self.size
        (own_starts, own_ends), (starts, ends) = self.byte_ranges(), other.byte_ranges()
        return int((np.searchsorted(ends, own_starts, "right") < np.searchsorted(starts, own_ends, "left")).sum())


def assert_shares_memory(view: Any, source: Any) -> None:
    """Asserts that every element of `view` lies in the elements of `source`, which holds for an empty view too."""
    __tracebackhide__ = True
    inner, outer = _Footprint(view), _Footprint(source)
    if outside := inner.size - inner.count_inside(outer):
        raise AssertionError(
            f"{outside} of {inner.size} elements of the array at {inner.layout.address:#x} "
            f"lie outside the array at {outer.layout.address:#x}"
        )


def assert_separate_memory(first: Any, second: Any) -> None:
    """Asserts that the two arrays have no byte in common."""
    __tracebackhide__ = True
    footprint = _Footprint(first)
    if inside := footprint.count_inside(_Footprint(second)):
        raise AssertionError(f"{inside} of {footprint.size} elements lie in the other array's memory")
