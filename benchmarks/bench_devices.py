"""Sharded conversions at two sizes, between two processes."""

import sys

import torch

import interop
from benchmarks.timing import Results, race
from tests.two_processes import join, launch


def shards():
    import torch.distributed as dist
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor, Shard

    rank = join()
    mesh = DeviceMesh("cpu", [0, 1])
    tensors = [DTensor.from_local(torch.empty(size), mesh, [Shard(0)]) for size in (1 << 27, 4)]
    results = Results("Shards")
    for work, convert, pair in (
        ("DTensor to JAX", interop.to_jax, tensors),
        ("JAX to DTensor", interop.to_torch, interop.to_jax(tensors)),
    ):
        contenders = [lambda _, array=array, convert=convert: convert(array) for array in pair]
        results.add(f"{work}, 1 GB", "32 bytes", *race(contenders, lambda: range(200)))
    if rank == 0:
        results.show()
    dist.barrier()


if __name__ == "__main__":
    if sys.argv[1:]:
        shards()
    else:
        print(launch("benchmarks.bench_devices")[0])
