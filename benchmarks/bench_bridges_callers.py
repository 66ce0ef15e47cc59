"""The callers that `bench_bridges` leaves out, and other inputs, against converting by hand with `from_dlpack`."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop
import tensor as xp
from benchmarks.bench_bridges import from_torch, hand_made_jax_in_torch
from benchmarks.timing import Results, race

LIBRARIES = {"numpy": np, "torch": torch, "jax": jnp, "tensor": xp}


def layer_in(library):
    return lambda x, w: library.tanh(x @ w)


def by_hand(caller, callee, fn):
    """Values only, and with no guard against writes."""
    fn = jax.jit(fn) if callee is jnp else fn
    return lambda *arrays: caller.from_dlpack(fn(*map(callee.from_dlpack, arrays)))


def compare(results, work, contenders, inputs, calls):
    seconds = race([lambda _, run=run: run(*inputs) for run in contenders], lambda: range(calls), rounds=5)
    results.add(work, "by hand", *seconds)


def eager_calls(results):
    values = [np.random.default_rng(0).random(shape, np.float32) for shape in ((3, 9), (9, 9))]
    for caller_name, caller in LIBRARIES.items():
        inputs = getattr(interop, f"to_{caller_name}")(values, copy=True)
        for callee_name in sorted(LIBRARIES.keys() - {"numpy", caller_name}):
            callee = LIBRARIES[callee_name]
            bridged = getattr(interop, f"{callee_name}_function")(layer_in(callee))
            peer = by_hand(caller, callee, layer_in(callee))
            compare(results, f"{callee_name} from {caller_name}, eager", [bridged, peer], inputs, 100)


def wide_nest(results):
    def total(nest):
        return sum(nest.values())

    jitted = jax.jit(total)

    def peer(nest):
        return torch.from_dlpack(jitted({name: tensor.numpy() for name, tensor in nest.items()}))

    nest = {str(number): torch.ones(4) for number in range(300)}
    compare(results, "jax from torch, 300 small leaves", [interop.jax_function(total), peer], [nest], 5)


def large_elementwise_step(results):
    def chain(x):
        y = jnp.tanh(x * 0.5 + 0.1)
        return jnp.sum(jnp.exp(-y * y) * x + y / (x**2 + 1))

    contenders = [from_torch(bridge(chain), True) for bridge in (interop.jax_function, hand_made_jax_in_torch)]
    inputs = [(torch.randn(9_000_000, requires_grad=True),)]
    compare(results, "jax from torch, elementwise on 9 million, with backward", contenders, inputs, 1)


if __name__ == "__main__":
    results = Results("Bridges: other callers and inputs")
    for measure in (eager_calls, wide_nest, large_elementwise_step):
        measure(results)
    results.show()
