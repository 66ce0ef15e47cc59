"""The leaves of a nest as values to read, without a copy of any large one."""

import contextlib
import math
import sys
from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.interop.leaves import open_nest
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.view import DEFERRED, PACKED, SHARD
from cython.cimports.tensor.exchange.frameworks.registry import framework_of

from interop.conversions import to_numpy
from interop.leaves import hides_array, shape_of_unreadable
from tensor.core.dtypes import DTYPES
from tensor.core.errors import NotNumericError, refusal
from tensor.core.view import View
from tensor.engine.array import Tensor
from tensor.engine.storage import alias_of
from tensor.exchange.frameworks.base import Framework
from tensor.host.blocks import Index, Position, Sliceable, Values

_FETCHED_WHOLE = 1 << 20  # elements
NUMBERS = (bool, int, float, complex)


class Array(NamedTuple):
    """`values` is None if they cannot be read, and `problem` then says why."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    device: str
    values: Values | None
    problem: str = ""


def leaves_by_path(nest: Any) -> dict[str, Any]:
    """No recorder follows what is read from these."""
    if framework_of(nest) is not None or type(nest) in NUMBERS:
        return {"": _untracked(nest)}
    leaves, structure = open_nest(nest)
    paths = structure.paths()
    found = {paths[at]: _untracked(leaves[at]) for at in range(len(paths))}
    if len(found) < len(paths):
        raise ValueError("two keys of this nest print alike, so its leaves cannot be told apart by path")
    return found


@cython.cfunc
def _untracked(leaf: Any) -> Any:
    source: Framework = framework_of(leaf)
    if source is None:
        return leaf
    if source.name == "jax" and str(leaf.dtype).startswith("key<"):
        return sys.modules["jax"].random.key_data(leaf)
    if source.name == "torch" and leaf.requires_grad and not sys.modules["torch"].nn.parameter.is_lazy(leaf):
        return leaf.detach()
    return alias_of(leaf) if type(leaf) is Tensor and cython.cast(View, leaf).is_tracked() else leaf


def array_of(leaf: Any) -> Array | None:
    """None for a leaf that has no array of numbers."""
    source: Framework = framework_of(leaf)
    if source is None:
        if leaf is None or type(leaf) in (str, *NUMBERS) or not hides_array(leaf):
            return None
        return Array(type(leaf).__name__, (), 0, "", None, "it is no nest, yet holds arrays; pass a dict of them")
    try:
        view: View = source.peek(leaf, False)
        values = _values_of(leaf, view, source)
    except NotNumericError:
        return None
    except BufferError as error:
        dtype, device = str(getattr(leaf, "dtype", "")).removeprefix("torch."), ""
        with contextlib.suppress(AttributeError, RuntimeError):  # as a deleted JAX array raises
            device = str(leaf.device)
        return Array(dtype, shape_of_unreadable(leaf), 0, device, None, str(error))
    return Array(view.element_type.name, values.shape, view.nbytes, str(view.device), values)


@cython.cfunc
def _values_of(leaf: Any, view: View, source: Framework) -> Any:
    if view.flags & SHARD:
        raise refusal("other processes have parts of it", "gather it first")
    dtype = view.element_type.numpy
    if dtype is not None and not view.flags & (DEFERRED | PACKED) and is_host(view.dl.device):
        return view.ndarray_on((leaf, view))
    shape = view.shape
    if math.prod(shape) <= _FETCHED_WHOLE or source.name not in ("torch", "jax", "numpy"):
        return _fetched(leaf)
    if source.name == "jax" and len(leaf.devices()) > 1:
        return _from_shards(leaf, shape, dtype)
    return _pairs_in_slices(leaf, shape) if dtype is None else _in_slices(leaf, shape, dtype)


def _in_slices(leaf: Any, shape: tuple[int, ...], dtype: np.dtype) -> Sliceable:
    def read(index: Index) -> np.ndarray:
        return _fetched(leaf[index])

    return Sliceable(shape, range(len(shape), 0, -1), dtype, read)


def _from_shards(leaf: Any, shape: tuple[int, ...], dtype: np.dtype) -> Values:
    """JAX will not slice an array across the explicit axes of a mesh, and is slow to across the others."""
    if getattr(getattr(leaf.sharding, "spec", None), "unreduced", None):  # its shards have yet to be added up
        return _fetched(leaf)
    by_corner = {tuple([part.start or 0 for part in shard.index]): shard.data for shard in leaf.addressable_shards}
    shards: dict[Position, Any] = {corner: array_of(data).values for corner, data in by_corner.items()}  # type: ignore[union-attr]

    def read(index: Index) -> np.ndarray:
        first, last = np.array([(part.start, part.stop) for part in index]).T
        block = np.empty(last - first, dtype)
        for corner, values in shards.items():
            start, stop = np.maximum(first, corner), np.minimum(last, np.add(corner, values.shape))
            if (start < stop).all():
                block[_between(start - first, stop - first)] = values[_between(start - corner, stop - corner)]
        return block

    return Sliceable(shape, range(len(shape), 0, -1), dtype, read)


def _between(start: np.ndarray, stop: np.ndarray) -> Index:
    return tuple(map(slice, start.tolist(), stop.tolist()))


def _pairs_in_slices(leaf: Any, shape: tuple[int, ...]) -> Sliceable:
    """Each element of torch's float4 is two values along the last axis."""

    def read(index: Index) -> np.ndarray:
        start, stop = index[-1].start, index[-1].stop
        return _fetched(leaf[(*index[:-1], slice(start // 2, (stop + 1) // 2))])[..., start % 2 :][..., : stop - start]

    return Sliceable((*shape[:-1], 2 * shape[-1]), range(len(shape), 0, -1), DTYPES["float4_e2m1fn"].numpy, read)


def _fetched(array: Any) -> np.ndarray:
    values = to_numpy(array, device="cpu")
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
