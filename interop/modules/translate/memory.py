"""Which value each tensor of a trace holds, through views and writes.

Tensors that share a storage share their numbers, but not always their gradients. A view shares those of its base, and
the two are in one *family*. `detach` and `.data` start another. A write gives every family the new numbers, and only
changes where gradients go for the family in which autograd recorded it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from interop.bridges.torch.private import base_of
from interop.modules.translate.errors import Unsupported
from interop.modules.translate.graph import SCATTER, Value, computed, filled, stopped, with_gradient_of
from interop.modules.translate.private import address_of

aten = torch.ops.aten


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_lazy: bool = False  # its numbers are the stored ones conjugated or negated

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Geometry:
        is_lazy = tensor.is_conj() or tensor.is_neg()
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype, is_lazy)

    def as_real(self) -> Geometry:
        if not self.dtype.is_complex:
            return self
        strides = (*[2 * stride for stride in self.strides], 1)
        return Geometry((*self.shape, 2), strides, 2 * self.offset, self.dtype.to_real())


class Contents(NamedTuple):
    """All that a storage of `size` bytes holds: a value, and where its elements lie."""

    value: Value
    geometry: Geometry
    size: int

    def read(self, where: Geometry) -> Value:
        if where == self.geometry:
            return self.value
        real = where.as_real()
        part = computed(aten.as_strided.default, self._flat(where), *real[:3], shape=real.shape)
        if where.dtype.is_complex:
            return computed(aten.view_as_complex.default, part, shape=where.shape, dtype=where.dtype)
        return part

    def written(self, where: Geometry, value: Value) -> Contents:
        if where == self.geometry:
            return self._replace(value=value)
        flat = computed(SCATTER, self._flat(where), _as_real(value), *where.as_real()[:3])
        return Contents(flat, Geometry(flat.shape, (1,), 0, flat.dtype), self.size)

    def _flat(self, wanted: Geometry) -> Value:
        """The storage as a vector of real numbers."""
        own, value = self.geometry.as_real(), _as_real(self.value)
        if wanted.is_lazy or self.geometry.is_lazy or wanted.as_real().dtype != own.dtype:
            raise Unsupported("it shares written memory with a view of another dtype, or with a lazy conjugate")
        length = self.size // own.dtype.itemsize
        order = sorted(range(len(own.shape)), key=lambda axis: -own.strides[axis])
        if math.prod(own.shape) != length or 0 in own.strides:
            zeros = filled(Value((length,), own.dtype), 0)
            return computed(SCATTER, zeros, value, *own[:3])
        value = computed(aten.permute.default, value, order, shape=[own.shape[axis] for axis in order])
        return computed(aten.view.default, value, [length], shape=[length])


def _as_real(value: Value) -> Value:
    if not value.dtype.is_complex:
        return value
    return computed(aten.view_as_real.default, value, shape=(*value.shape, 2), dtype=value.dtype.to_real())


@dataclass(eq=False)
class Storage:
    families: list[Family] = field(default_factory=list)
    writes: int = 0
    why_read_only: str | None = None
    why_stale: Callable[[], str] = str  # not empty once it has missed a write that torch's own would show


@dataclass(eq=False)
class Family:
    base: torch.Tensor
    storage: Storage
    contents: Contents
    is_input: bool = False
    is_detached: bool = False

    def has_history(self) -> bool:
        """Whether autograd can get from the base to an input."""
        return self.base.requires_grad and (self.is_input or self.base.grad_fn is not None)


@dataclass(eq=False)
class _Entry:
    tensor: torch.Tensor  # kept alive, so that no other takes its address
    family: Family
    geometry: Geometry
    value: Value
    writes: int  # that its storage had seen when `value` was right


class Memory:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._storages: dict[int, tuple[Any, Storage]] = {}

    def tensors(self) -> list[torch.Tensor]:
        return [entry.tensor for entry in self._entries.values()]

    def has_constants(self) -> bool:
        return any(entry.value.is_constant for entry in self._entries.values())

    def storage_of(self, tensor: torch.Tensor) -> Storage:
        untyped = tensor.untyped_storage()
        return self._storages.setdefault(address_of(untyped), (untyped, Storage()))[1]

    def add(self, tensor: torch.Tensor, value: Value, is_input: bool = False) -> None:
        """A tensor with a storage of its own."""
        contents = Contents(value, Geometry.of(tensor), tensor.untyped_storage().nbytes())
        self._enter(tensor, self._new_family(tensor, contents, is_input), value)

    def add_view(self, tensor: torch.Tensor, source: torch.Tensor, value: Value) -> None:
        self._enter(tensor, self._entry(source).family, value)

    def add_alias(self, tensor: torch.Tensor, source: torch.Tensor, value: Value, is_detached: bool) -> None:
        """A tensor on the storage of `source` that autograd does not take for a view of it."""
        origin = self._entry(source).family
        family = self._new_family(tensor, origin.contents)
        family.is_detached = is_detached or origin.is_detached
        self._enter(tensor, family, value)

    def value_of(self, tensor: torch.Tensor) -> Value:
        entry = self._entry(tensor)
        if reason := entry.family.storage.why_stale():
            raise Unsupported(reason)
        if entry.writes != entry.family.storage.writes:
            entry.value, entry.writes = self.read(tensor, entry.geometry), entry.family.storage.writes
        return entry.value

    def read(self, tensor: torch.Tensor, where: Geometry) -> Value:
        """Any part of a tensor's storage."""
        family = self._entry(tensor).family
        value = family.contents.read(where)
        return value if family.has_history() else stopped(value)

    def is_recorded(self, tensor: torch.Tensor) -> bool:
        """Whether autograd follows an op that reads the tensor now."""
        family = self._entry(tensor).family
        return torch.is_grad_enabled() and tensor.requires_grad and (family.base is not tensor or family.has_history())

    def is_detached(self, tensor: torch.Tensor) -> bool:
        return self._entry(tensor).family.is_detached

    def has_views(self, tensor: torch.Tensor) -> bool:
        return any(base_of(entry.tensor) is tensor for entry in self._entries.values())

    def write(self, tensor: torch.Tensor, value: Value, is_recorded: bool) -> None:
        entry = self._entry(tensor)
        storage, where = entry.family.storage, entry.geometry
        if storage.why_read_only is not None:
            raise Unsupported(storage.why_read_only)
        for family in storage.families:
            contents, new = family.contents, value
            if is_recorded and family is entry.family:
                if not family.has_history():
                    contents = contents._replace(value=stopped(contents.value))
            elif contents.value.is_active:
                new = with_gradient_of(value, contents.read(where))
            else:
                new = stopped(value)
            family.contents = contents.written(where, new)
            if family is entry.family:
                entry.value = new
        storage.writes += 1
        entry.writes = storage.writes

    def reshaped(self, tensor: torch.Tensor, value: Value) -> None:
        """A tensor whose shape or strides have been changed in place."""
        self._enter(tensor, self._entries[address_of(tensor)].family, value)

    def _new_family(self, base: torch.Tensor, contents: Contents, is_input: bool = False) -> Family:
        storage = self.storage_of(base)
        storage.families.append(Family(base, storage, contents, is_input))
        return storage.families[-1]

    def _enter(self, tensor: torch.Tensor, family: Family, value: Value) -> _Entry:
        entry = _Entry(tensor, family, Geometry.of(tensor), value, family.storage.writes)
        self._entries[address_of(tensor)] = entry
        return entry

    def _entry(self, tensor: torch.Tensor) -> _Entry:
        entry, storage, where = self._entries.get(address_of(tensor)), self.storage_of(tensor), Geometry.of(tensor)
        if entry is not None and entry.family.storage is storage and entry.geometry == where:
            return entry
        if not storage.families:
            raise Unsupported("it reads a tensor that is left over from another trace")
        # No op made it as it is: it has been given other `.data`, which keeps its place in autograd's graph.
        contents = storage.families[0].contents
        value = contents.read(where)
        if entry is not None:
            old = entry.family.contents.read(entry.geometry)
            if old.is_active and (old.shape, old.dtype) != (value.shape, value.dtype):
                raise Unsupported("it reads a tensor that has been given `.data` of another shape or dtype")
            if entry.family.storage.why_read_only is not None:
                raise Unsupported(entry.family.storage.why_read_only)
            value = with_gradient_of(value, old)
            contents = contents.written(where, value)
        return self._enter(tensor, self._new_family(tensor, contents, bool(entry and entry.family.is_input)), value)
