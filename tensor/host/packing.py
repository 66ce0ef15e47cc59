"""Sub-byte elements: packed as DLPack and JAX store them, paired as torch does, and a byte each as NumPy does."""

import math
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tensor.core.view import PACKED
from cython.cimports.tensor.host.copying import empty_view

from tensor.core.dtypes import DTYPES, DType
from tensor.core.view import View

cnp.import_array()
FLOAT4 = DTYPES["float4_e2m1fn"]
FLOAT4_PAIR = DTYPES["float4_e2m1fn_x2"]


@cython.cfunc
@cython.exceptval(check=False)
def is_packed(view: View) -> cython.bint:
    """Whether a byte of the view holds several values."""
    return view.flags & PACKED or view.element_type is FLOAT4_PAIR


@cython.cfunc
def value_dtype(dtype: DType) -> DType:
    """The dtype of the single values in an element."""
    return FLOAT4 if dtype is FLOAT4_PAIR else dtype


@cython.ccall
def host_values(view: View) -> cnp.ndarray:
    """The values of a view on the host, to be read only. Packed ones are unpacked, and pairs double the last extent."""
    if not is_packed(view):
        return view.ndarray()
    if view.element_type is FLOAT4_PAIR:
        pairs = np.atleast_1d(retyped(view, DTYPES["uint8"]).ndarray())
        codes = np.empty((*pairs.shape[:-1], 2 * pairs.shape[-1]), np.uint8)
        codes[..., ::2], codes[..., 1::2] = pairs & 0xF, pairs >> 4
        return codes.view(FLOAT4.numpy)
    elements = _unpack(view.raw_bytes(view), view.dtype.bits).view(view.dtype.numpy)
    return np.lib.stride_tricks.as_strided(elements, view.shape, view.strides)


@cython.cfunc
def unpacked(view: View) -> View:
    """A view on the host with one value in each element, to be read only."""
    if not is_packed(view):
        return view
    values: View = View.__new__(View)
    values.array = host_values(view)
    values.describe_ndarray(values.array, value_dtype(view.element_type))
    return values


@cython.cfunc
def retyped(view: View, dtype: DType) -> View:
    """The same descriptor and memory, read as another dtype."""
    other: View = View.__new__(View)
    other.alias(view)
    other.element_type = dtype
    other.dl.dtype = dtype.dl
    other.array = None
    return other


def _unpack(raw: Any, bits: int) -> Any:
    """A byte for each element. DLPack puts the first element in the lowest bits."""
    group_bytes = math.lcm(bits, 8) // 8
    groups = np.pad(raw, (0, -raw.size % group_bytes)).reshape(-1, group_bytes)
    elements = np.empty((len(groups), group_bytes * 8 // bits), np.uint8)
    for position in range(elements.shape[1]):
        byte, shift = divmod(position * bits, 8)
        field = groups[:, byte] >> shift
        if shift + bits > 8:
            field |= groups[:, byte + 1] << (8 - shift)
        elements[:, position] = field & ((1 << bits) - 1)
    return elements.reshape(-1)


@cython.cfunc
def as_pairs(packed: View) -> View:
    """The same bytes as torch counts them. `packed` is C-ordered float4 with an even last extent."""
    pairs: View = retyped(packed, FLOAT4_PAIR)
    pairs.dl.shape[pairs.dl.ndim - 1] //= 2
    pairs.set_compact_strides()
    pairs.flags &= ~PACKED
    return pairs


@cython.cfunc
def pack_pairs(values: Any) -> View:
    """A private view of float4 values as pairs."""
    if values.ndim == 0 or values.shape[-1] % 2:
        raise BufferError(f"float4 pairs run along the last dimension, which must be even, not shape {values.shape}")
    codes = values.view(np.uint8)
    pairs: View = empty_view((*values.shape[:-1], values.shape[-1] // 2), DTYPES["uint8"])
    np.bitwise_or(codes[..., ::2] & 0xF, codes[..., 1::2] << 4, out=pairs.ndarray())
    return retyped(pairs, FLOAT4_PAIR)
