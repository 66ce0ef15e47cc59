"""The stored form of a Tensor. Pickles name `restore`, so it keeps its place and reads every version ever written.

Version 1: the dtype's name, the shape, the strides in elements, whether a sub-byte dtype is packed, and the data,
which is compact and little-endian.
"""

import pickle
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t
from cython.cimports.tensor.core.abi import DL_SUBBYTE_PADDED, MAX_RANK, DLTensor
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.dtypes import as_dtype
from cython.cimports.tensor.core.validation import validated_view
from cython.cimports.tensor.core.view import PACKED, READ_ONLY
from cython.cimports.tensor.exchange.conversion import convert_array
from cython.cimports.tensor.exchange.frameworks.numpy import read_ndarray
from cython.cimports.tensor.exchange.frameworks.registry import framework_named
from cython.cimports.tensor.exchange.plan import make_request
from cython.cimports.tensor.host.copying import private_copy

from tensor.core.view import View

FORMAT_VERSION = 1


@cython.ccall
def reduce_view(view: View, protocol: cython.int) -> tuple:
    """What `__reduce_ex__` returns. A compact array on the host is not copied under protocol 5."""
    ours = framework_named("tensor")
    if not is_host(ours.read(view, False).dl.device) or not view.is_compact():
        view = convert_array(view, ours, ours, make_request(None, "cpu", True, False))
    data = view.raw_bytes(view.export() if protocol >= 5 else view)
    stored = pickle.PickleBuffer(data) if protocol >= 5 else data.tobytes()
    return restore, (FORMAT_VERSION, view.dtype.name, view.shape, view.strides, bool(view.flags & PACKED), stored)


def restore(version: int, *fields: Any) -> Any:
    """The Tensor of a pickle, on the host. It views an out-of-band buffer without copying it."""
    if version != FORMAT_VERSION:
        raise pickle.UnpicklingError(f"this Tensor has format version {version}; upgrade tensorferry to read it")
    dtype, shape, strides, is_packed, data = fields
    raw = np.frombuffer(data, np.uint8)
    block: View = read_ndarray(raw, "pickle")
    if isinstance(data, bytes):
        block = private_copy(block)
    if len(shape) != len(strides) or len(shape) > MAX_RANK:
        raise pickle.UnpicklingError(f"this Tensor is damaged: shape {shape} with strides {strides}")
    extents = cython.declare(int64_t[MAX_RANK])
    steps = cython.declare(int64_t[MAX_RANK])
    for axis in range(len(shape)):
        extents[axis], steps[axis] = shape[axis], strides[axis]
    descriptor: DLTensor = block.dl
    descriptor.dtype, descriptor.ndim = as_dtype(dtype).dl, len(shape)
    descriptor.shape, descriptor.strides = extents, steps
    view: View = validated_view(cython.address(descriptor), 0 if is_packed else DL_SUBBYTE_PADDED)
    if not view.is_compact() or view.nbytes != raw.size:
        raise pickle.UnpicklingError(f"this Tensor is damaged: {raw.size} bytes do not make a {dtype} of shape {shape}")
    view.flags |= block.flags & READ_ONLY
    view.held_memory = block.memory()
    return framework_named("tensor").build(view, None)
