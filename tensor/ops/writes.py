"""Assignment and the in-place operators.

A write changes the memory, which other frameworks may share. To recorders it is a new value: the Tensor, and each
living view of the same elements, takes the key of an op that would have computed what it now shows. Where arrays are
immutable, as under a trace, they take that op's elements too.
"""

from typing import Any

import numpy as np

from tensor.array import Tensor
from tensor.engine import aliases, backends, storage
from tensor.engine.dispatch import Primitive, as_operand
from tensor.engine.loops import assign_directly
from tensor.engine.promotion import BOOL, is_complex, is_floating
from tensor.engine.recording import current_trace, thread_state
from tensor.ops.casting import ASTYPE, astype
from tensor.ops.elementwise import WHERE
from tensor.ops.filling import FULL_LIKE
from tensor.ops.indexing import ARRAY, GATHER, POSITIONS, SCATTER, join_index, split_index, write
from tensor.ops.shapes import RESHAPE

EVERYTHING = (Ellipsis,)


def assign(x: Tensor, index: Any, values: Any) -> None:
    """`x[index] = values`."""
    if assign_directly(x, index, values):
        return
    _check_writable(x)
    arrays, index = split_index(x, index)
    values = as_operand(values)
    if not isinstance(values, Tensor):
        values = FULL_LIKE(x, (), values, x.dtype)
    _store(x, arrays, index, astype(values, x.dtype, copy=False))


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
    is_on_host = current_trace() is None and not any(map(_is_off_host, operands))
    backend = None if is_on_host else backends.backend_for(operands)
    is_immutable = backend is not None and backends.library_of(backend.xp) == "jax"

    changes = []
    if is_immutable or (thread_state().recorders and any(map(storage.is_tracked, (x, values, *_relatives(x))))):
        changed = values if is_new_value else SCATTER(x, values, *arrays, index)
        changes = [(x, changed), *_changes_to_relatives(x, changed, arrays, index)]

    storage.memory_of(x).announce_write()
    if backend is None:
        host_index = join_index([storage.backend_array(array) for array in arrays], index)
        write(np, storage.backend_array(x), host_index, storage.backend_array(values))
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


def _is_off_host(x: Tensor) -> bool:
    return storage.is_traced(x) or storage.is_on_producer(x)


def _relatives(x: Tensor) -> list[Tensor]:
    """The base of `x` and its other living views."""
    members = [reference() for reference in x._family or ()]
    return [member for member in members if member is not None and member is not x]


def _changes_to_relatives(
    x: Tensor, changed: Tensor, arrays: list[Tensor], index: tuple
) -> list[tuple[Tensor, Tensor]]:
    """What each relative of `x` shows once `x[index]` has become `changed[index]`."""
    relatives = _relatives(x)
    if not relatives:
        return []
    base = x._family[0]()
    positions = {id(base): POSITIONS(base)}  # for each member, where its elements are in the base
    for reference in x._family[1:]:  # a view comes after what it was made from, which it keeps alive
        if (member := reference()) is not None:
            primitive, (viewed, *parameters) = member._viewed_by
            positions[id(member)] = primitive(positions[id(viewed)], *parameters)

    # For each element of the base, which element of x is written there, or -1.
    is_written = SCATTER(FULL_LIKE(x, x.shape, False, BOOL), FULL_LIKE(x, (), True, BOOL), *arrays, index)
    writers = FULL_LIKE(x, (base.size,), -1, positions[id(x)].dtype)
    writers = SCATTER(writers, WHERE(is_written, POSITIONS(x), -1), positions[id(x)], (ARRAY,))

    new_elements = RESHAPE(changed, (x.size,))
    changes = []
    for member in relatives if x.size else ():
        writer = GATHER(writers, positions[id(member)], (ARRAY,))
        if _is_off_host(writer) or (storage.backend_array(writer) >= 0).any():
            changes.append((member, WHERE(writer >= 0, GATHER(new_elements, writer, (ARRAY,)), member)))
    return changes
