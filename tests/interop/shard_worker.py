"""What each of the two processes of test_shards.py checks."""

import jax
import numpy as np
import pytest
import torch
import torch.distributed as dist
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import interop
from tests.two_processes import join

WHOLE = np.arange(24, dtype="f").reshape(4, 6)


def in_jax(spec, order=1, shape=(2,), names=("x",)):
    sharding = NamedSharding(Mesh(np.array(jax.devices()[::order]).reshape(shape), names), spec)
    return jax.make_array_from_callback(WHOLE.shape, sharding, lambda index: WHOLE[index])


def check_both_directions(spec, placements, **mesh):
    array = in_jax(spec, **mesh)
    address = array.addressable_data(0).unsafe_buffer_pointer()
    assert interop.explain(array, to="torch").zero_copy
    tensor = interop.to_torch(array, copy=False)
    assert (tensor.placements, tensor.to_local().data_ptr()) == (placements, address)
    assert tensor.full_tensor().tolist() == WHOLE.tolist()

    own = distribute_tensor(torch.tensor(WHOLE), tensor.device_mesh, placements)
    back = interop.to_jax(own, copy=False)
    (shard,) = back.addressable_shards
    assert back.sharding.is_equivalent_to(array.sharding, 2)
    assert (shard.data.unsafe_buffer_pointer(), shard.data.tolist()) == (
        own.to_local().data_ptr(),
        WHOLE[shard.index].tolist(),
    )


def check_nests_and_casts(mesh):
    weight = torch.nn.Parameter(distribute_tensor(torch.tensor(WHOLE), mesh, [Shard(0)]))
    state = interop.to_jax({"a": weight, "b": weight}, dtype="bfloat16")
    assert state["a"] is state["b"]
    assert (state["a"].dtype, state["a"].shape) == ("bfloat16", WHOLE.shape)
    assert interop.to_torch(weight, dtype="float64").full_tensor().tolist() == WHOLE.tolist()
    assert interop.to_torch(weight) is weight
    assert interop.to_numpy(in_jax(Spec())).tolist() == WHOLE.tolist()


def check_refusals(mesh):
    ones = torch.ones(2, 2)
    for array, convert, cause in (
        (DTensor.from_local(ones, mesh, [Partial()]), interop.to_jax, "pending reduction"),
        (DTensor.from_local(ones, DeviceMesh("cpu", [1, 0]), [Shard(0)]), interop.to_jax, "rank order"),
        (distribute_tensor(torch.ones(3), mesh, [Shard(0)]), interop.to_jax, "uneven"),
        (in_jax(Spec("x"), order=-1), interop.to_torch, "rank order"),
        (in_jax(Spec(("y", "x")), shape=(2, 1), names=("x", "y")), interop.to_torch, "no placement"),
        (in_jax(Spec("x")), interop.to_numpy, "several processes"),
        (DTensor.from_local(ones, mesh, [Shard(0)]), interop.to_tensor, "several processes"),
    ):
        with pytest.raises(BufferError, match=cause):
            convert(array)


if __name__ == "__main__":
    join()
    check_both_directions(Spec("x"), (Shard(0),))
    check_both_directions(Spec(None, "x"), (Shard(1),))
    check_both_directions(Spec(), (Replicate(),))
    check_both_directions(Spec("y"), (Replicate(), Shard(0)), shape=(1, 2), names=("x", "y"))
    line = DeviceMesh("cpu", [0, 1])
    check_nests_and_casts(line)
    check_refusals(line)
    dist.barrier()
    dist.destroy_process_group()
    print("checked")
