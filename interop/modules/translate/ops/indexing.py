"""Ops that read or write elements at given indices.

An index that is out of range is found by `checks.py`. Here it only has to do no harm.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from interop.modules.translate.errors import Unsupported
from interop.modules.translate.graph import Node
from interop.modules.translate.ops.table import Array, cast, chosen, differentiate_decompositions, translates

differentiate_decompositions("_unsafe_masked_index")
_METHODS = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _take(x: Array, index: Any) -> Array:
    """For ops that take no negative index."""
    return x.at[index].get(mode="fill", wrap_negative_indices=False)


def _as_index(indices: Sequence[Array | None]) -> tuple[Any, ...]:
    if any(index is not None and index.dtype in (jnp.bool_, jnp.uint8) for index in indices):
        raise Unsupported("how many elements a mask selects depends on its values; use torch.where or masked_fill")
    return tuple(slice(None) if index is None else index for index in indices)


def _along(axis: int, index: Array) -> tuple[Any, ...]:
    """The elements that `gather` and `scatter` address. `index` may be smaller than the array on any axis."""
    index = jnp.atleast_1d(index)
    grid = jnp.indices(index.shape, index.dtype, sparse=True)
    return tuple(index if other == axis % index.ndim else each for other, each in enumerate(grid))


@translates("index _unsafe_index")
def _index(x: Array, indices: Sequence[Array | None]) -> Array:
    return x.at[_as_index(indices)].get(mode="fill")


@translates("index_select")
def _index_select(x: Array, axis: int, index: Array, *, out: Any) -> Array:
    x = jnp.atleast_1d(x)
    return _take(x, (*[slice(None)] * (axis % x.ndim), index.ravel())).reshape(out.shape)


@translates("gather")
def _gather(x: Array, axis: int, index: Array, *, sparse_grad: bool) -> Array:
    if index.size == 0:
        return jnp.zeros(index.shape, x.dtype)
    return _take(jnp.atleast_1d(x), _along(axis, index)).reshape(index.shape)


@translates("embedding")
def _embedding(weight: Array, index: Array, padding: int, scales_by_frequency: bool, is_sparse: bool) -> Array:
    rows = _take(weight, index)
    if padding < 0 and not scales_by_frequency:
        return rows
    fixed = lax.stop_gradient(rows)
    if scales_by_frequency:
        counts = jnp.zeros(len(weight), rows.dtype).at[index].add(1)[index]
        rows = fixed + (rows - fixed) / counts[..., None]
    return jnp.where((index == padding)[..., None], fixed, rows)


@translates("_embedding_bag _embedding_bag_forward_only", widens=True)
def _embedding_bag(weight: Array, index: Array, offsets: Array, *options: Any, out: Any) -> tuple[Any, ...]:
    """The modes are 0 for the sum, 1 for the mean and 2 for the maximum."""
    scales_by_frequency, mode, _, factors, _, padding = options
    if scales_by_frequency:
        raise Unsupported("scale_grad_by_freq has no translation")
    places, bag_count = jnp.arange(len(index)), out.shape[0]
    bags = jnp.where(index == padding, bag_count, jnp.searchsorted(offsets, places, "right") - 1)
    rows = _take(weight, index) * (1 if factors is None else factors[:, None])
    sizes = jnp.zeros((bag_count, 1), rows.dtype).at[bags].add(1, mode="drop")
    if mode == 2 and len(index):  # the first of the largest has the gradient
        fixed = lax.stop_gradient(rows)
        peaks = jnp.full(out.shape, -jnp.inf, rows.dtype).at[bags].max(fixed, mode="drop")
        candidates = jnp.where(fixed < peaks[bags], len(index), places[:, None])
        firsts = jnp.full(out.shape, len(index)).at[bags].min(candidates, mode="drop")
        return jnp.take_along_axis(rows, firsts, 0, mode="fill", fill_value=0), None, None, None
    totals = jnp.zeros(out.shape, rows.dtype).at[bags].add(rows, mode="drop")
    return totals / jnp.maximum(sizes, 1) if mode == 1 else totals, None, None, None


@translates("index_put _unsafe_index_put _index_put_impl", torchs_rule=True)
def _index_put(x: Array, indices: Sequence[Array | None], values: Array, accumulates: bool, *_: Any) -> Array:
    index, values = _as_index(indices), cast(values, x.dtype)
    while values.ndim and values.shape[0] == 1:  # torch lets it have more axes than its destination
        values = values[0]
    return _combined(x, index, values, "sum" if accumulates else None)


def masked_put(x: Array, mask: Array, values: Array, axis: int, accumulates: bool, *, node: Node) -> Array:
    """`x[mask] = values`, for a mask that starts at `axis`, and the same values for all that it selects."""
    trailing = x.ndim - axis - mask.ndim
    values = cast(values, x.dtype).reshape(values.shape[max(values.ndim - trailing, 0) :])
    mask = mask.reshape(mask.shape + (1,) * trailing)
    return jnp.where(mask, x + values if accumulates else chosen(values, mask, node.args[2]), x)


def _combined(x: Array, index: Any, values: Array, reduction: str | None, includes_self: bool = True) -> Array:
    if reduction is None:
        return x.at[index].set(values, mode="drop")
    if x.dtype == jnp.bool_:
        return _combined(x.astype(jnp.int32), index, values.astype(jnp.int32), reduction, includes_self) != 0
    method = _METHODS[reduction]
    if not includes_self:  # any of the values will do for a maximum to start from
        x = x.at[index].set({"add": 0, "mul": 1}.get(method, values), mode="drop")
    x = getattr(x.at[index], method.replace("mul", "multiply"))(values, mode="drop")
    if reduction != "mean":
        return x
    counts = jnp.maximum(jnp.full(x.shape, includes_self, jnp.int32).at[index].add(1, mode="drop"), 1).astype(x.dtype)
    return x / counts if jnp.issubdtype(x.dtype, jnp.inexact) else x // counts


@translates("scatter scatter_reduce", widens=True, torchs_rule=True)
def _scatter(
    x: Array, axis: int, index: Array, source: Any, how: Any = None, *, reduce: Any = None, include_self: bool = True
) -> Array:
    if index.size == 0:
        return x
    source = cast(source, x.dtype)
    values = source[tuple(map(slice, jnp.atleast_1d(index).shape))] if source.ndim else source
    return _combined(jnp.atleast_1d(x), _along(axis, index), values, how or reduce, include_self).reshape(x.shape)


@translates("scatter_add", widens=True)
def _scatter_add(x: Array, axis: int, index: Array, source: Array) -> Array:
    return _scatter(x, axis, index, source, "sum")


@translates("index_reduce", widens=True, torchs_rule=True)
def _index_reduce(x: Array, axis: int, index: Array, source: Array, how: str, *, include_self: bool = True) -> Array:
    where = (*[slice(None)] * (axis % max(x.ndim, 1)), index.ravel())
    return _combined(jnp.atleast_1d(x), where, jnp.atleast_1d(source), how, include_self).reshape(x.shape)


@translates("index_add", widens=True)
def _index_add(x: Array, axis: int, index: Array, source: Array, *, alpha: Any) -> Array:
    return _index_reduce(x, axis, index, source * cast(alpha, source.dtype), "sum")


@translates("index_fill")
def _index_fill(x: Array, axis: int, index: Array, value: Any, *, node: Node) -> Array:
    if x.ndim == 0:
        return _index_fill(x[None], 0, index, value, node=node)[0]
    mask = jnp.zeros(x.shape[axis], bool).at[index].set(True, mode="drop")
    mask = mask.reshape(len(mask), *[1] * (x.ndim - 1 - axis % x.ndim))
    return jnp.where(mask, chosen(cast(value, x.dtype), mask, node.args[3]), x)


@translates("take")
def _take_flat(x: Array, index: Array) -> Array:
    return _index(x.ravel(), [index])


@translates("put", torchs_rule=True)
def _put(x: Array, index: Array, source: Array, accumulates: bool) -> Array:
    if index.size == 0:
        return x
    return _combined(x.ravel(), index.ravel(), source.ravel(), "sum" if accumulates else None).reshape(x.shape)


@translates("masked_scatter")
def _masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = jnp.broadcast_arrays(x, mask)
    if source.size == 0:
        return x
    return jnp.where(mask, _take(source.ravel(), jnp.maximum(jnp.cumsum(mask.ravel()) - 1, 0)).reshape(x.shape), x)


@translates("repeat_interleave.Tensor")
def _repeat_indices(repeats: Array, *, output_size: int) -> Array:
    return jnp.repeat(jnp.arange(len(repeats)), repeats, total_repeat_length=output_size)


@translates("searchsorted")
def _searchsorted(edges: Array, x: Any, *, out_int32: bool, right: bool, side: str | None, sorter: Array) -> Array:
    edges = edges if sorter is None else jnp.take_along_axis(edges, sorter, -1)

    def search(edges: Array, x: Array) -> Array:
        return jnp.searchsorted(edges, x, side or ("right" if right else "left"))

    return search(edges, x) if edges.ndim == 1 else jnp.vectorize(search, signature="(n),(m)->(m)")(edges, x)


@translates("bucketize")
def _bucketize(x: Any, edges: Array, *, out_int32: bool, right: bool) -> Array:
    return _searchsorted(edges, x, out_int32=out_int32, right=right, side=None, sorter=None)
