"""One of two processes that train a model of each library under `DistributedDataParallel`."""

import copy
import sys

import equinox as eqx
import jax
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import interop
from tests.interop.modules.torch_module.models import KEY, assert_close, gradients, in_torch, module_for, nnx

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[3], 2), rank=rank, world_size=2)
torch.manual_seed(0)

for library in ("equinox", "linen", *(["nnx"] if nnx else [])):
    module = module_for(library)
    with torch.no_grad():
        module.last.bias += rank
    parallel, optimizer = DistributedDataParallel(module), torch.optim.SGD(module.parameters(), 0.01)
    for batches in torch.randn(3, 2, 6, 3):
        expected = gradients(module, sum(in_torch(module, x).square().sum() for x in batches) / 2)
        optimizer.zero_grad()
        parallel(batches[rank]).square().sum().backward()
        assert_close({name: parameter.grad for name, parameter in module.named_parameters()}, expected)
        optimizer.step()
    parallel.eval()(batches[0])  # which takes the first process's statistics
    states = [None, None]
    dist.all_gather_object(states, copy.deepcopy(module.state_dict()))
    torch.testing.assert_close(*states, rtol=0, atol=0)


class WithKey(eqx.Module):
    used: jax.Array
    unused: jax.Array
    key: jax.Array

    def __call__(self, x):
        return self.used * x * jax.random.uniform(self.key)


module = interop.torch_module(WithKey(jax.numpy.ones(()), jax.numpy.ones(()), jax.random.key(rank)))
parallel = DistributedDataParallel(module, find_unused_parameters=True)
for _ in range(2):
    parallel(torch.tensor(1.0 + rank)).backward()
assert_close(module.used.grad.item(), 3 * jax.random.uniform(KEY).item())
dist.destroy_process_group()
