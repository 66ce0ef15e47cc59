"""Sources that have only `__cuda_array_interface__`, such as the arrays of Numba and PyCUDA."""

import math
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t
from cython.cimports.tensor.core.abi import DL_READ_ONLY, MAX_RANK, DLDevice, DLTensor
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.dtypes import as_dtype
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.core.validation import validated_view

from tensor.core import drivers
from tensor.core.devices import DEVICE_TYPES, as_device
from tensor.core.dtypes import find_dtype
from tensor.core.errors import DLPackError, refusal
from tensor.core.streams import Streams, checked_stream
from tensor.core.view import View
from tensor.exchange.frameworks.base import Framework


@cython.cclass
class CudaArrays(Framework):
    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise refusal("a masked array would lose its mask", "pass its values and its mask separately")
        driver = drivers.driver_for(False, 0)
        if not isinstance(driver, drivers.Cuda):
            raise BufferError(f"this {type(array).__name__} is in CUDA memory, but no CUDA driver can be loaded")
        view: View = _describe(interface, driver)
        view.held_memory = foreign_memory(array, type(array).__module__.partition(".")[0])
        stream = interface.get("stream")  # None says that the values are ready
        if is_host(view.dl.device):
            if stream is not None:
                Streams(as_device((DEVICE_TYPES["cuda"], view.device.index))).hand_to_host()
            return view
        streams = Streams(view.device)
        if stream is not None:
            streams.follow(checked_stream(stream, "cuda"))
        view.held_memory.order_by(streams)
        return view


def _describe(interface: dict, driver: Any) -> View:
    dtype = np.dtype(interface["typestr"])
    if not dtype.isnative or find_dtype(dtype) is None:
        raise refusal(f"DLPack has no arrays of dtype {dtype}", "convert it to native numbers")
    shape, strides, (address, is_read_only) = interface["shape"], interface.get("strides"), interface["data"]
    if len(shape) > MAX_RANK or (strides is not None and len(strides) != len(shape)):
        raise DLPackError(f"invalid __cuda_array_interface__: shape {shape} with strides {strides}")
    extents = cython.declare(int64_t[MAX_RANK])
    steps = cython.declare(int64_t[MAX_RANK])
    for axis, extent in enumerate(shape):
        extents[axis] = extent
        if strides is not None:
            if strides[axis] % dtype.itemsize and extent > 1:
                raise refusal("its strides are not whole elements", "make it contiguous at the source")
            steps[axis] = strides[axis] // dtype.itemsize
    if address and math.prod(shape):
        kind, index = driver.locate(address)
    else:
        kind, index = "cuda", as_device("cuda").index
    descriptor = cython.declare(DLTensor)
    descriptor.data, descriptor.byte_offset = cython.cast(cython.p_void, cython.cast(cython.size_t, address)), 0
    descriptor.device = DLDevice(device_type=DEVICE_TYPES[kind], device_id=index)
    descriptor.dtype, descriptor.ndim, descriptor.shape = as_dtype(dtype).dl, len(shape), extents
    descriptor.strides = cython.NULL if strides is None else cython.address(steps[0])
    return validated_view(cython.address(descriptor), DL_READ_ONLY if is_read_only else 0)


CUDA_ARRAYS = CudaArrays("cuda array")
