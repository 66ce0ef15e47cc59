"""How an array is spread over processes, in terms of neither framework.

A mesh axis that splits dimension `d` is torch's `Shard(d)`, and any other is `Replicate()`.
"""

import math
from typing import NamedTuple

import numpy as np

from tensor.core.errors import refusal


class ShardLayout(NamedTuple):
    """A mesh of processes, and for each of its axes the dimension that it splits, or None if it replicates.

    Axes that split the same dimension do so in the mesh's order. `ranks` lists the mesh's processes in C order.
    """

    shape: tuple[int, ...]
    mesh_shape: tuple[int, ...]
    axis_names: tuple[str, ...]
    ranks: tuple[int, ...]
    split_dimensions: tuple[int | None, ...]

    @property
    def is_replicated(self) -> bool:
        """Whether each process has the whole array."""
        return all(
            dimension is None or size == 1
            for dimension, size in zip(self.split_dimensions, self.mesh_shape, strict=True)
        )

    def require_common_form(self) -> None:
        """Refuses the layouts that torch and JAX would not read alike."""
        mesh = np.reshape(self.ranks, self.mesh_shape)
        for axis, dimension in enumerate(self.split_dimensions):
            # torch places shards by the mesh's order, but gathers them in ascending order of rank.
            if dimension is not None and (np.diff(mesh, axis=axis) < 0).any():
                raise refusal(
                    f"the mesh has the rank order {mesh.tolist()}, which torch reads ambiguously",
                    "use a mesh whose ranks ascend along each axis",
                )
        for dimension, extent in enumerate(self.shape):
            parts = math.prod(
                size for size, split in zip(self.mesh_shape, self.split_dimensions, strict=True) if split == dimension
            )
            if extent % parts:
                raise refusal(
                    f"{parts} shards of a dimension of {extent} are uneven, which JAX forbids", "pad the dimension"
                )


def require_same_ranks(jax_process: int, torch_rank: int) -> None:
    if jax_process != torch_rank:
        raise refusal(
            f"this process has the rank order {torch_rank} in torch.distributed but {jax_process} in jax.distributed",
            "initialise both with the same rank",
        )
