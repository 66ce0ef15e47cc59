"""Conversions and bridges on a GPU. Each time is the host's; that of a bridge includes the wait for its result."""

import jax
import numpy as np
import torch

import interop
from benchmarks.timing import Results, race
from tests.gpu.machine import find_gpu


def conversions(gpu, results, rounds, calls):
    def in_torch(size):
        return torch.ones(size, device=gpu.torch_device)

    def in_jax(size):
        return jax.numpy.ones(size, device=gpu.jax_device).block_until_ready()

    for size in (16, 1 << 20):
        for work, ours, peer, make in (
            ("torch to JAX", interop.to_jax, jax.dlpack.from_dlpack, in_torch),
            ("JAX to torch", interop.to_torch, torch.from_dlpack, in_jax),
        ):
            timings = race([ours, peer], lambda make=make, size=size: [make(size) for _ in range(calls)], rounds)
            results.add(f"{work}, {size} elements", "from_dlpack", *timings, 2)


def bridges(gpu, results, rounds, calls):
    layer = torch.nn.Linear(256, 256).to(gpu.torch_device)
    x = jax.numpy.ones((64, 256), device=gpu.jax_device)

    @torch.no_grad()
    def through_the_host(x):
        return layer(torch.tensor(np.asarray(x), device=gpu.torch_device)).cpu().numpy()

    jitted = [jax.jit(interop.torch_function(layer)), jax.jit(lambda x: jax.pure_callback(through_the_host, x, x))]
    contenders = [lambda x, function=function: function(x).block_until_ready() for function in jitted]
    results.add("a torch layer under jit", "pure_callback", *race(contenders, lambda: [x] * calls, rounds), 2)

    bridged, compiled = interop.jax_function(jax.numpy.tanh), jax.jit(jax.numpy.tanh)
    contenders = [
        lambda x: bridged(x)[0, 0].item(),
        lambda x: torch.from_dlpack(compiled(jax.dlpack.from_dlpack(x)))[0, 0].item(),
    ]
    inputs = [torch.ones(64, 256, device=gpu.torch_device)] * calls
    results.add("a JAX function from torch", "from_dlpack and jit", *race(contenders, lambda: inputs, rounds))


def main():
    gpu = find_gpu()
    if gpu is None:
        return print("There is no CUDA device to time.")
    rounds, calls = (15, 100) if gpu.is_real else (1, 1)
    results = Results(gpu.name if gpu.is_real else f"{gpu.name}, whose times mean nothing")
    conversions(gpu, results, rounds, calls)
    bridges(gpu, results, rounds, calls)
    results.show()


if __name__ == "__main__":
    main()
