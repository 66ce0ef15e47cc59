# cython: annotation_typing=False
"""Assignment and the in-place operators.

A write changes the memory, which other frameworks may share. Recorders see it as a `scatter` that makes a new value,
whose key the written Tensor takes. Its relatives, which are its base and that base's living views, each get the same
treatment if they show a written element. Where arrays are immutable, as under a trace, they take new elements too.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor.engine import backends, overlaps, storage
from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY, is_basic_index, join_index
from tensor.engine.batches import innermost_scope
from tensor.engine.dependents import DEPENDENTS, add_dependent, tell_dependents
from tensor.engine.dispatch import Primitive, as_operand, as_tensor
from tensor.engine.families import base_of, members_of
from tensor.engine.promotion import BOOL, is_complex, is_floating, widened
from tensor.engine.recording import current_trace, has_recorders, notify, recorders_elsewhere, thread_state
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE
from tensor.ops.data_types import ASTYPE, astype
from tensor.ops.indexing import GATHER, POSITIONS, SCATTER, SCATTER_ADD, SLICE, split_index, write
from tensor.ops.manipulation import BROADCAST_TO, PERMUTE_DIMS, RESHAPE
from tensor.ops.searching import WHERE
from tensor.ops.shuffling import refuse_shuffle

Change = tuple[Tensor, Tensor]  # a member of the written family, and the value that it becomes

EVERYTHING = (Ellipsis,)
_SPARSE_FROM = 32  # elements of a total for each one that is added; with fewer, a dense sum beats `np.add.at`


def assign(x: Tensor, index: Any, values: Any) -> None:
    """`x[index] = values`."""
    values = as_operand(values)
    if type(index) is int and type(values) is Tensor and values._base is base_of(x):
        refuse_shuffle(x, index, values)
    arrays: list[Tensor] = []
    if not is_basic_index(index):
        arrays, index = split_index(x, index)
    if SCATTER.update(x, (values, arrays, index)):
        return
    _check_writable(x)
    if not isinstance(values, Tensor):
        values = FULL_LIKE(x, (), values, x.dtype)
    _store(x, arrays, index if type(index) is tuple else (index,), astype(values, x.dtype, copy=False))


def update(x: Tensor, primitive: Primitive, other: Any) -> Tensor:
    """`x += other` and the like, where no fast path has done it."""
    _check_writable(x)
    result = primitive(x, other)
    if result.shape != x.shape:
        raise ValueError(f"an in-place {primitive.name} cannot change the shape {x.shape} to {result.shape}")
    if result.dtype is not x.dtype:
        if _kind(result) != _kind(x):
            raise TypeError(f"an in-place {primitive.name} cannot store its {result.dtype} result in {x.dtype}")
        result = ASTYPE(result, x.dtype)
    _store(x, [], EVERYTHING, result, is_new_value=True)
    return x


def copy_as_view(x: Tensor, make: Callable[[Tensor], Tensor]) -> Tensor:
    """`make(x)`, read-only, and made again after each write to `x`. It stands for a view that only NumPy can have."""

    def refresh(copy: Tensor) -> None:
        if current_trace() is not None or storage.is_traced(x) or not storage.is_traced(copy):  # or its trace is over
            _store(copy, [], EVERYTHING, make(x), is_new_value=True)

    copy = make(x)
    add_dependent(x, copy, refresh)
    return BROADCAST_TO(copy, copy.shape)


def add_to_private(total: Tensor, values: Tensor, arrays: tuple[Tensor, ...], index: Any) -> bool:
    """Adds `values` to `total[index]`, or returns False having done nothing. Nobody else may know of `total`."""
    if SCATTER_ADD.update(total, (values, arrays, index)):
        return True
    is_sparse = _SPARSE_FROM * values.size < total.size
    if not is_sparse or widened(values.dtype) is not total.dtype or not _can_write(total, values, *arrays):
        return False
    host_index = join_index([storage.backend_array(array) for array in arrays], index)
    with np.errstate(all="ignore"):
        np.add.at(storage.backend_array(total), host_index, storage.backend_array(values))
    return True


def clear_private(x: Tensor, arrays: tuple[Tensor, ...], index: Any) -> bool:
    """Does `x[index] = 0`, or returns False having done nothing. Nobody else may know of `x`."""
    if not _can_write(x, *arrays):
        return False
    storage.write_on_host(x, arrays, index, 0)
    return True


def _can_write(x: Tensor, *operands: Tensor) -> bool:
    return not x.readonly and storage.is_on_host(x) and all(map(storage.is_on_host, operands))


def _kind(x: Tensor) -> tuple[bool, bool, bool]:
    return x.dtype.kind == "bool", is_floating(x.dtype), is_complex(x.dtype)


def _check_writable(x: Tensor) -> None:
    if x.readonly:
        raise ValueError(
            "this Tensor is read-only: it is a broadcast, an argument of a jitted function, of vmap or of scan, or "
            "shows a JAX array or other read-only memory; write to a copy, made with tensor.asarray(x, copy=True)"
        )
    if 0 in x.strides and x.size and any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True)):
        raise ValueError("several elements of this Tensor share one address; write to tensor.asarray(x, copy=True)")
    if as_operand(x) is not x:
        raise ValueError(f"packed {x.dtype} cannot be written to; convert it with astype first")


def _store(x: Tensor, arrays: list[Tensor], index: tuple, values: Tensor, is_new_value: bool = False) -> None:
    if current_trace() is not None or not all(map(storage.is_on_host, (x, values, *arrays))):
        _store_off_host(x, arrays, index, values, is_new_value)
    else:
        changes = _changes_on_host(x, arrays, index, values, is_new_value) if has_recorders() else []
        storage.write_on_host(x, arrays, index, values)
        if changes:
            _take_keys(x, arrays, index, changes)
    if DEPENDENTS:
        tell_dependents(x)


def _take_keys(x: Tensor, arrays: list[Tensor], index: tuple, changes: list[Change]) -> None:
    old_key = base_of(x)._key
    for member, changed in changes:
        member._key = changed._key
    for recorder in thread_state().recorders:
        recorder.note_write(x, arrays, index, old_key)


def _must_be_recorded(values: Tensor, members: list[Tensor]) -> bool:
    if any(map(storage.is_tracked, (values, *members))):
        return True
    written_keys = [member._key for member in members if member._key is not None]
    recorders = recorders_elsewhere()
    followed = [(recorder, key) for recorder in recorders for key in written_keys if recorder.tracks(key)]
    if followed:  # as an optimiser does, this thread may update what another one's tape watches
        return not any(recorder.is_source(key) for recorder, key in followed)
    return storage.is_tracked_elsewhere(values)


def _recorded_scatter(x: Tensor, values: Tensor, *arrays_and_index: Any) -> Tensor:
    """A Tensor with the key that SCATTER's result would have. No rule reads its elements, so they are not computed."""
    changed = storage.alias_of(x)
    notify(SCATTER, (x, values, *arrays_and_index), changed)
    return changed


def _changes_on_host(x: Tensor, arrays: list[Tensor], index: tuple, values: Tensor, is_new_value: bool) -> list[Change]:
    """The cost is that of the written elements and of the views that show them, as a loop over rows needs."""
    written = _Written(x, arrays, index, values) if overlaps.may_have_relatives(x) else None
    relatives = [] if written is None else written.relatives()
    if not _must_be_recorded(values, [x, *relatives]):
        return []
    changes = [(x, values if is_new_value else _recorded_scatter(x, values, *arrays, index))]
    for member in relatives:
        if written is not None and (changed := written.seen_by(member)) is not None:
            changes.append((member, changed))
    return changes


class _Written:
    """The elements that `x[index] = values` writes on the host, as the other members of its family see them."""

    def __init__(self, x: Tensor, arrays: list[Tensor], index: tuple, values: Tensor) -> None:
        self.x, self.base, self.values = x, base_of(x), values
        self.geometry: overlaps.Geometry | None = None  # unless index arrays scatter them
        if arrays:
            host_index = join_index([storage.backend_array(array) for array in arrays], index)
            self.offsets = overlaps.geometry_of(x, self.base).offsets(host_index)
            self.shape = self.offsets.shape
        else:
            view = SLICE(storage.alias_of(x), index if Ellipsis in index else (*index, Ellipsis))
            self.geometry, self.shape = overlaps.geometry_of(view, self.base), view.shape

    def relatives(self) -> list[Tensor]:
        """The members other than `x` that may show a written element."""
        if 0 in self.shape:
            return []
        region = self.geometry
        if region is None:
            first, last = int(self.offsets.min()), int(self.offsets.max())
            region = overlaps.Geometry(first, (last - first + 1,), (1,))
        return overlaps.relatives_near(self.x, region)

    def seen_by(self, member: Tensor) -> Tensor | None:
        """What `member` becomes, or None if it stays as it is."""
        geometry = overlaps.geometry_of(member, self.base)
        if geometry == self.geometry and member is self.values:  # the last step of `x[index] += y`
            return None
        if self.geometry is not None and (found := overlaps.as_slice(self.geometry, geometry)) is not None:
            index, axes = found
            return _recorded_scatter(member, self._values_along(axes), index)
        offsets, values = self._sorted
        positions, places = overlaps.find_among(geometry, offsets)
        if not places.size:
            return None
        shown = GATHER(values, as_tensor(places), (ARRAY,))
        if not positions:
            return RESHAPE(shown, ())
        return _recorded_scatter(member, shown, *map(as_tensor, positions), (ARRAY,) * len(positions))

    def _values_in_full(self) -> Tensor:
        values = self.values
        if values.ndim > len(self.shape):  # an assignment allows further leading axes of size one
            values = RESHAPE(values, values.shape[values.ndim - len(self.shape) :])
        return values if values.shape == self.shape else BROADCAST_TO(values, self.shape)

    def _values_along(self, axes: list[int]) -> Tensor:
        """The values without their axes of size one, and with the others in the order of `axes`."""
        values, in_order = self._values_in_full(), sorted(axes)
        if len(axes) < values.ndim:
            values = RESHAPE(values, tuple([self.shape[axis] for axis in in_order]))
        return values if axes == in_order else PERMUTE_DIMS(values, tuple(map(in_order.index, axes)))

    @functools.cached_property
    def _sorted(self) -> tuple[np.ndarray, Tensor]:
        """The distinct offsets in order, and the value that is written last to each."""
        backwards = (self.offsets if self.geometry is None else self.geometry.offsets()).ravel()[::-1]
        offsets, places = np.unique(backwards, return_index=True)
        return offsets, GATHER(RESHAPE(self._values_in_full(), (-1,)), as_tensor(backwards.size - 1 - places), (ARRAY,))


def _store_off_host(x: Tensor, arrays: list[Tensor], index: tuple, values: Tensor, is_new_value: bool) -> None:
    scope = innermost_scope((x, values, *arrays))
    backend: Any = backends.backend_for((x, values, *arrays)) if scope is None else current_trace()
    is_immutable = scope is not None or backends.library_of(backend.xp) == "jax"
    changes = []
    if is_immutable or (has_recorders() and _must_be_recorded(values, members_of(x))):
        scatter = SCATTER if is_immutable else _recorded_scatter
        changed = values if is_new_value else scatter(x, values, *arrays, index)
        changes = [(x, changed), *_changes_to_relatives(x, changed, arrays, index)]

    storage.memory_of(x).announce_write()
    if not is_immutable:
        native_values, *native_arrays = [
            backend.xp.asarray(backend.array_of(operand), copy=True if storage.spans_overlap(x, operand) else None)
            for operand in (values, *arrays)
        ]
        write(backend.xp, backend.array_of(x), join_index(native_arrays, index), native_values)

    for member, changed in changes if is_immutable else ():
        if scope is not None:
            scope.note_write(member)
        if isinstance(backend, backends.TraceBackend):
            backend.note_write(member)
        storage.memory_of(member).announce_write()
        storage.rebind(member, changed)
    if changes:
        _take_keys(x, arrays, index, changes)


def _changes_to_relatives(x: Tensor, changed: Tensor, arrays: list[Tensor], index: tuple) -> list[Change]:
    """What each other member of the family shows once `x[index]` has become `changed[index]`."""
    members = members_of(x)
    if len(members) == 1 or not x.size:
        return []
    lowest, highest = overlaps.geometry_of(members[0], members[0]).bounds()
    positions: dict[int, Tensor] = {}  # for each member, where its elements are among those that the base spans
    for member in members:
        if member._viewed_by is None:
            positions[id(member)] = _offsets(member, overlaps.geometry_of(member, members[0]).offset - lowest)
        else:
            primitive, (viewed, *parameters) = member._viewed_by
            positions[id(member)] = primitive(positions[id(viewed)], *parameters)

    # For each of those, which element of x is written there, or -1.
    is_written = SCATTER(FULL_LIKE(x, x.shape, False, BOOL), FULL_LIKE(x, (), True, BOOL), *arrays, index)
    writers = FULL_LIKE(x, (highest - lowest + 1,), -1, positions[id(x)].dtype)
    writers = SCATTER(writers, WHERE(is_written, POSITIONS(x), -1), positions[id(x)], (ARRAY,))

    new_elements = RESHAPE(changed, (x.size,))
    changes = []
    for member in members:
        if member is not x:
            writer = GATHER(writers, positions[id(member)], (ARRAY,))
            changes.append((member, WHERE(writer >= 0, GATHER(new_elements, writer, (ARRAY,)), member)))
    return changes


def _offsets(x: Tensor, first: int) -> Tensor:
    """`first` plus the distance in memory from the first element of `x` to each, on its device."""
    offsets = RESHAPE(RANGE_LIKE(x, 1), ()) + first
    for extent, stride in zip(x.shape, x.strides, strict=True):
        offsets = offsets[..., None] + RANGE_LIKE(x, extent) * stride
    return offsets
