"""torch's DTensor, as a local tensor and a ShardLayout."""

import functools
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard

from tensor.core.errors import refusal
from tensor.exchange.shards import ShardLayout, require_same_ranks


def take_apart(array: DTensor) -> tuple[Any, ShardLayout]:
    mesh = array.device_mesh
    if mesh.get_coordinate() is None:
        raise BufferError("this process is not in the DTensor's mesh, and holds none of it")
    for placement in array.placements:
        if placement.is_partial():
            raise refusal(
                f"this DTensor has a pending reduction, {placement!r}", "redistribute it to Replicate() first"
            )
        if type(placement) not in (Shard, Replicate):
            raise refusal(f"JAX has no placement like {placement!r}", "redistribute it to Shard or Replicate first")
    layout = ShardLayout(
        shape=tuple(array.shape),
        mesh_shape=tuple(mesh.shape),
        axis_names=mesh.mesh_dim_names or tuple(f"axis{axis}" for axis in range(mesh.ndim)),
        ranks=_ranks_of(mesh),
        split_dimensions=tuple(each.dim % array.ndim if isinstance(each, Shard) else None for each in array.placements),
    )
    with torch.no_grad():
        local = array.to_local()
    return local.wait() if hasattr(local, "wait") else local, layout  # a collective may still be filling it


def can_assemble(layout: ShardLayout) -> bool:
    if not dist.is_initialized() or max(layout.ranks) >= dist.get_world_size():
        return False
    require_same_ranks(sys.modules["jax"].process_index() if "jax" in sys.modules else dist.get_rank(), dist.get_rank())
    return True


def assemble(local: Any, layout: ShardLayout) -> DTensor:
    mesh = _mesh(dist.group.WORLD, local.device.type, layout.ranks, layout.mesh_shape, layout.axis_names)
    placements = [Replicate() if dimension is None else Shard(dimension) for dimension in layout.split_dimensions]
    return DTensor.from_local(local, mesh, placements, run_check=False)  # the shards are even, so the shape follows


@functools.lru_cache(maxsize=32)
def _ranks_of(mesh: DeviceMesh) -> tuple[int, ...]:
    return tuple(mesh.mesh.flatten().tolist())


@functools.lru_cache(maxsize=32)
def _mesh(
    world: Any, device_type: str, ranks: tuple[int, ...], shape: tuple[int, ...], names: tuple[str, ...]
) -> DeviceMesh:
    """Making a mesh may create process groups, which is the only communication. `world` keeps restarts apart."""
    return DeviceMesh(device_type, torch.tensor(ranks, device="cpu").reshape(shape), mesh_dim_names=names)
