"""`shares_memory`. NumPy solves for a common byte, given ndarrays that have the geometry of the two arrays."""

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tensor.core.devices import has_addresses, is_host
from cython.cimports.tensor.core.view import PACKED
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.host.packing import retyped

from tensor.core.dtypes import as_dtype
from tensor.core.view import View
from tensor.exchange.frameworks.base import Framework

cnp.import_array()
_DTYPE_OF_SIZE = {as_dtype(code).itemsize: as_dtype(code) for code in ("u1", "u2", "u4", "u8", "c16")}
_have_common_byte = cython.declare(object, np.shares_memory)


def shares_memory(a: Any, b: Any, /) -> bool:
    """Whether two arrays, of any frameworks, have a byte in common. Interleaved slices have none.

    No element is read, so it works on any device.

    >>> import torch
    >>> x = torch.arange(4)
    >>> shares_memory(x, x.numpy()[1:]), shares_memory(x[::2], x[1::2])
    (True, False)
    """
    others = _footprints(b)
    for space, footprint in _footprints(a):
        for other_space, other in others:
            if space == other_space and _have_common_byte(footprint, other):
                return True
    return False


@cython.cfunc
def _footprints(array: Any) -> list:
    """For each block of the array, its address space and an ndarray with its geometry, which must not be read."""
    source: Framework = framework_of(array)
    if source is None:
        raise TypeError(f"shares_memory takes two arrays, not {type(array).__name__}")
    if source.name == "numpy":
        return [("host", array if cnp.PyArray_CheckExact(array) else np.asarray(array))]
    is_spread = source.name == "jax" and hasattr(type(array), "addressable_shards") and array.sharding.num_devices > 1
    pieces = [shard.data for shard in array.addressable_shards] if is_spread else [array]
    return [_footprint(source.peek(piece, False)) for piece in pieces]


@cython.cfunc
def _footprint(view: View) -> tuple:
    if not view.dl.data:  # empty, or without memory that can be shared
        return None, np.empty(0)
    space: Any = "host" if is_host(view.dl.device) else view.device
    if not has_addresses(view.dl.device):
        space = (space, cython.cast(cython.size_t, view.dl.data))
    if view.flags & PACKED:
        return space, view.raw_bytes(view)
    elements: View = retyped(view, _DTYPE_OF_SIZE[view.element_type.itemsize])  # NumPy may lack the view's own
    elements.dl.data = cython.cast(cython.p_char, view.dl.data) + view.dl.byte_offset
    return space, elements.ndarray_on(view)
