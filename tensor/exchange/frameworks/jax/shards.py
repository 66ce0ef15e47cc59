"""A JAX array that spans processes, as a local array and a ShardLayout."""

import functools
import sys
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tensor.core.errors import refusal
from tensor.exchange.shards import ShardLayout, require_same_ranks


def take_apart(array: Any) -> tuple[Any, ShardLayout]:
    if not array.sharding.addressable_devices:
        raise BufferError("this process is not in the JAX array's mesh, and holds none of it")
    return array.addressable_data(0), _layout(array.sharding, array.shape)


@functools.lru_cache(maxsize=256)
def _layout(sharding: Any, shape: tuple[int, ...]) -> ShardLayout:
    if not isinstance(sharding, NamedSharding):
        raise refusal(f"a {type(sharding).__name__} across processes has no mesh", "give the array a NamedSharding")
    if sharding.spec.unreduced:
        raise refusal("this JAX array has a pending reduction", "reshard it without unreduced axes first")
    mesh: Any = sharding.mesh
    splits: dict[str, int] = {}
    for dimension, entry in enumerate(sharding.spec):
        names = [] if entry is None else list(entry) if isinstance(entry, tuple) else [entry]
        if names != sorted(names, key=mesh.axis_names.index):
            raise refusal(f"torch has no placement for the axes {entry}, out of the mesh's order", "reorder them")
        splits |= dict.fromkeys(names, dimension)
    ranks = tuple(device.process_index for device in mesh.devices.flat)
    if len(set(ranks)) < len(ranks):
        if not splits:
            processes = tuple(sorted(set(ranks)))
            return ShardLayout(shape, (len(processes),), ("processes",), processes, (None,))
        raise refusal("torch has one shard in each process, and this mesh has several devices in one", "use one each")
    return ShardLayout(shape, mesh.devices.shape, mesh.axis_names, ranks, tuple(map(splits.get, mesh.axis_names)))


def can_assemble(layout: ShardLayout) -> bool:
    if max(layout.ranks) >= jax.process_count() or jax.process_count() == 1:
        return False
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_initialized():
        require_same_ranks(jax.process_index(), distributed.get_rank())
    if jax.device_count() != jax.process_count() and not layout.is_replicated:
        raise refusal("torch has one shard in each process, and JAX has several devices in one", "give it one each")
    return True


def assemble(local: Any, layout: ShardLayout) -> Any:
    shape = layout.shape
    if local.shape != _sharding(layout, local.device.platform).shard_shape(shape):
        raise refusal(f"a shard of shape {local.shape} is not its share of {shape}", "make the shards even")
    return jax.make_array_from_single_device_arrays(shape, _sharding(layout, local.device.platform), [local])


@functools.lru_cache(maxsize=256)
def _sharding(layout: ShardLayout, platform: str) -> NamedSharding:
    first_devices = {device.process_index: device for device in reversed(jax.devices(platform))}
    devices = np.array([first_devices[rank] for rank in layout.ranks]).reshape(layout.mesh_shape)
    entries = [
        tuple(
            name for name, split in zip(layout.axis_names, layout.split_dimensions, strict=True) if split == dimension
        )
        for dimension in range(len(layout.shape))
    ]
    return NamedSharding(Mesh(devices, layout.axis_names), PartitionSpec(*[names or None for names in entries]))
