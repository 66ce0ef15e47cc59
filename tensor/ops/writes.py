# cython: annotation_typing=False
"""Assignment and the in-place operators.

A write changes the memory, which other frameworks may share. To recorders it is a new value: the Tensor, and each
living view of the same elements, takes the key of an op that would have computed what it now shows. Where arrays are
immutable, as under a trace, they take that op's elements too.
"""

import functools
from typing import Any

import numpy as np

from tensor.array import Tensor
from tensor.engine import aliases, backends, storage
from tensor.engine.axes import inverse_permutation, is_basic_index, join_index
from tensor.engine.dispatch import Primitive, as_operand
from tensor.engine.families import members_of
from tensor.engine.promotion import BOOL, is_complex, is_floating
from tensor.engine.recording import current_trace, notify, thread_state
from tensor.engine.shortcuts.loops import assign_directly
from tensor.ops.casting import ASTYPE, astype
from tensor.ops.elementwise import WHERE
from tensor.ops.filling import FULL_LIKE
from tensor.ops.indexing import ARRAY, GATHER, POSITIONS, SCATTER, SLICE, split_index, write
from tensor.ops.shapes import PERMUTE_DIMS, RESHAPE

Change = tuple[Tensor, Tensor]  # a member of the written family, and the value that it becomes

EVERYTHING = (Ellipsis,)
_MOST_ANCESTORS = 8  # each one retraces the path from itself to the written view
# It says yes if a hundred steps do not settle the question.
_may_overlap = functools.partial(np.may_share_memory, max_work=100)  # type: ignore[arg-type]


def assign(x: Tensor, index: Any, values: Any) -> None:
    """`x[index] = values`."""
    values = as_operand(values)
    arrays: list[Tensor] = []
    if not is_basic_index(index):
        arrays, index = split_index(x, index)
    if assign_directly(x, arrays, index, values):
        return
    _check_writable(x)
    if not isinstance(values, Tensor):
        values = FULL_LIKE(x, (), values, x.dtype)
    _store(x, arrays, index if type(index) is tuple else (index,), astype(values, x.dtype, copy=False))


def update(x: Tensor, primitive: Primitive, other: Any) -> Tensor:
    """`x += other` and its kin, where the primitive has no shortcut for it."""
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


def _kind(x: Tensor) -> tuple[bool, bool, bool]:
    return x.dtype.kind == "bool", is_floating(x.dtype), is_complex(x.dtype)


def _check_writable(x: Tensor) -> None:
    if x.readonly:
        raise ValueError(
            "this Tensor is read-only: it is a broadcast, an argument of a jitted function, or shows a JAX array or "
            "other read-only memory; write to a copy, made with tensor.asarray(x, copy=True)"
        )
    if 0 in x.strides and x.size and any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True)):
        raise ValueError("several elements of this Tensor share one address; write to tensor.asarray(x, copy=True)")
    if as_operand(x) is not x:
        raise ValueError(f"packed {x.dtype} cannot be written to; convert it with astype first")


def _store(x: Tensor, arrays: list[Tensor], index: tuple, values: Tensor, is_new_value: bool = False) -> None:
    operands = (x, values, *arrays)
    is_on_host = current_trace() is None and all(map(storage.is_on_host, operands))
    backend = None if is_on_host else backends.backend_for(operands)
    is_immutable = backend is not None and backends.library_of(backend.xp) == "jax"

    changes = []
    if is_immutable or (thread_state().recorders and any(map(storage.is_tracked, (values, *members_of(x))))):
        scatter = SCATTER if is_immutable else _recorded_scatter
        changed = values if is_new_value else scatter(x, values, *arrays, index)
        relatives = [member for member in members_of(x) if member is not x]
        changes = [(x, changed)]
        if relatives and is_on_host:
            near_changes, relatives = _changes_on_host(x, arrays, index, values, relatives)
            changes += near_changes
        changes += _changes_to_relatives(x, changed, arrays, index, relatives)

    storage.memory_of(x).announce_write()
    if backend is None:
        host_index = join_index([storage.backend_array(array) for array in arrays], index)
        storage.backend_array(x)[host_index] = storage.backend_array(values)
    elif not is_immutable:
        native_index = join_index([backend.array_of(array) for array in arrays], index)
        write(backend.xp, backend.array_of(x), native_index, backend.array_of(values))

    for member, changed in changes:
        if is_immutable:
            if isinstance(backend, backends.TraceBackend):
                backend.note_write(member)
            storage.memory_of(member).announce_write()
            storage.rebind(member, changed)
        member._key = changed._key
    if changes and backend is None and aliases.is_reachable(x):
        aliases.note_reachable(x)


def _recorded_scatter(x: Tensor, values: Tensor, *arrays_and_index: Any) -> Tensor:
    """A Tensor with the key that SCATTER's result would have. No rule reads its elements, so they are not computed."""
    if aliases.CHECKSUMS:
        aliases.require_unchanged((x, values))
    changed = storage.alias_of(x)
    notify(SCATTER, (x, values, *arrays_and_index), changed)
    return changed


def _changes_on_host(
    x: Tensor, arrays: list[Tensor], index: tuple, values: Tensor, relatives: list[Tensor]
) -> tuple[list[Change], list[Tensor]]:
    """The changes that need no map of the whole base, as in a loop over rows, and the relatives that are left."""
    written = x if arrays else SLICE(storage.alias_of(x), index if Ellipsis in index else (*index, Ellipsis))
    changes: list[Change] = []
    path: list[tuple[Primitive, Any]] = []
    ancestor = x
    while ancestor._viewed_by is not None and len(path) < _MOST_ANCESTORS:
        primitive, (ancestor, parameter) = ancestor._viewed_by
        path.insert(0, (primitive, parameter))
        changes.append((ancestor, _written_through(ancestor, path, (values, *arrays, index))))
    remaining = [
        member
        for member in relatives
        if not any(member is ancestor for ancestor, _ in changes)
        and _may_overlap(storage.backend_array(written), storage.backend_array(member))
        # The last step of `x[index] += y` assigns a view to itself.
        and (arrays or member is not values or _placement(member) != _placement(written))
    ]
    return changes, remaining


def _written_through(x: Tensor, path: list[tuple[Primitive, Any]], write: tuple) -> Tensor:
    """What `x` becomes by a write to the view that the ops on `path` make of it."""
    views = [x]
    for primitive, parameter in path:
        views.append(primitive(views[-1], parameter))
    changed = _recorded_scatter(views.pop(), *write)
    for (primitive, parameter), viewed in zip(reversed(path), reversed(views), strict=True):
        if primitive is SLICE:
            changed = _recorded_scatter(viewed, changed, join_index((), parameter))
        elif primitive is RESHAPE:
            changed = RESHAPE(changed, viewed.shape)
        else:  # the other views are read-only
            changed = PERMUTE_DIMS(changed, inverse_permutation(parameter))
    return changed


def _placement(x: Tensor) -> tuple[Any, ...]:
    return x.address, x.shape, x.strides


def _changes_to_relatives(
    x: Tensor, changed: Tensor, arrays: list[Tensor], index: tuple, relatives: list[Tensor]
) -> list[Change]:
    """What each of these relatives of `x` shows once `x[index]` has become `changed[index]`."""
    if not relatives or not x.size:
        return []
    base, *views = members_of(x)
    positions = {id(base): POSITIONS(base)}  # for each member, where its elements are in the base
    for view in views:
        primitive, (viewed, *parameters) = view._viewed_by
        positions[id(view)] = primitive(positions[id(viewed)], *parameters)

    # For each element of the base, which element of x is written there, or -1.
    is_written = SCATTER(FULL_LIKE(x, x.shape, False, BOOL), FULL_LIKE(x, (), True, BOOL), *arrays, index)
    writers = FULL_LIKE(x, (base.size,), -1, positions[id(x)].dtype)
    writers = SCATTER(writers, WHERE(is_written, POSITIONS(x), -1), positions[id(x)], (ARRAY,))

    new_elements = RESHAPE(changed, (x.size,))
    changes = []
    for member in relatives:
        writer = GATHER(writers, positions[id(member)], (ARRAY,))
        if not storage.is_on_host(writer) or (storage.backend_array(writer) >= 0).any():
            changes.append((member, WHERE(writer >= 0, GATHER(new_elements, writer, (ARRAY,)), member)))
    return changes
