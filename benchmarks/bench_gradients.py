"""The gradient of every op, and each function transform, beside torch eager and `torch.func`.

Each figure is a multiple of torch's time. `python -m benchmarks.bench_gradients [WORD ...]` runs only the parts
(ops, transforms), sizes (small, medium, large) and rows that are named.
"""

import statistics
import sys
import textwrap
import time
import timeit
import warnings

import array_api_compat.torch
import numpy as np
import torch

import autodiff
import tensor
from benchmarks import models
from benchmarks.bench_ops import bound, calls, seconds_of
from benchmarks.timing import record

SIZES = {"small": ((7, 4), 3.0), "medium": ((60, 40), 2.0), "large": ((1000, 200), 1.0)}  # sides, and the target
NOT_IN_TORCH = ("linalg.eig", "floor_divide", "pad")  # it refuses their gradients; `bench_layers` has its own `pad`
NN = {
    "nn.relu": torch.relu,
    "nn.sigmoid": torch.sigmoid,
    "nn.gelu": torch.nn.functional.gelu,
    "nn.softmax": lambda x: torch.softmax(x, -1),
    "nn.log_softmax": lambda x: torch.log_softmax(x, -1),
    "nn.logsumexp": lambda x: torch.logsumexp(x, (0, 1)),
    "nn.layer_norm": lambda x: torch.layer_norm(x, x.shape[-1:]),
}


def as_torch(value):
    if isinstance(value, list) and isinstance(value[0], np.ndarray):
        return [*map(as_torch, value)]
    if isinstance(value, str):
        return getattr(torch, value, value)
    return torch.tensor(value, requires_grad=value.dtype.kind in "fc") if isinstance(value, np.ndarray) else value


def as_own_tensors(value):
    """On memory of our own, like most operands in a program. `bench_tape` has the cost of borrowed weights."""
    if isinstance(value, list) and isinstance(value[0], np.ndarray):
        return [*map(as_own_tensors, value)]
    return tensor.asarray(value, copy=True) if isinstance(value, np.ndarray) else value


def floats_among(values):
    """The float arrays among arguments or results, of either library."""
    if isinstance(values, (list, tuple)):
        return [array for value in values for array in floats_among(value)]
    name = str(getattr(values, "dtype", ""))
    return [values] if "float" in name or "complex" in name else []


def torch_call(name, arguments):
    """torch's own function where it takes the standard's arguments, which spares it a wrapper's cost."""
    if name in NN:
        return lambda: NN[name](*arguments)
    if name not in ("max", "min", "var", "std", "sort", "take", "tile"):
        try:
            bound(torch, name, arguments)()
            return bound(torch, name, arguments)
        except (AttributeError, TypeError):
            pass
    return bound(array_api_compat.torch, name, arguments)


def op_pair(name, arguments):
    our_arguments, their_arguments = [*map(as_own_tensors, arguments)], [*map(as_torch, arguments)]
    our_call, their_call = bound(tensor, name, our_arguments), torch_call(name, their_arguments)
    our_sources, their_sources = floats_among(our_arguments), floats_among(their_arguments)
    results = floats_among(their_call())
    if not results or not all(result.requires_grad for result in results):
        return None
    their_seeds = [torch.ones_like(result) for result in results]
    our_seeds = [tensor.asarray(seed, copy=True) for seed in their_seeds]

    def ours():
        with autodiff.GradientTape() as tape:
            tape.watch(our_sources)
            result = our_call()
        return tape.gradient(list(result) if isinstance(result, tuple) else [result], our_sources, our_seeds)

    return ours, lambda: torch.autograd.grad(their_call(), their_sources, their_seeds)


def op_pairs(sides, names):
    every = calls(*sides)
    for name, arguments in (every | dict.fromkeys(NN, every["exp"])).items():
        if floats_among(arguments) and name not in NOT_IN_TORCH and (not names or name in names):
            yield name, op_pair(name, arguments)


def transform_pairs(sides, names):
    """Each is a function of the library's ops, its transforms, and a few arrays."""
    count = sides[0] if sides[0] < 100 else 500
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in (count, (count, count), 3, 10 * count, count**2)]

    def programs(ops, lib, vector, matrix, few, times, many):
        def layers(x):
            return ops.tanh(matrix @ ops.tanh(matrix @ x) + x)

        def rosenbrock(x):
            return ops.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

        def decay(p):
            return p[0] * ops.exp(-p[1] * times) + p[2]

        def recurrence(x):
            states = x * 1
            for row in range(1, len(x)):
                states[row] = ops.tanh(states[row - 1] * 0.5 + x[row])
            return ops.sum(states)

        jacobian, tall_jacobian = (lib.jacobian,) * 2 if lib is autodiff else (lib.jacrev, lib.jacfwd)
        return {
            "grad": lambda: lib.grad(rosenbrock)(many),
            "vjp": lambda: lib.vjp(layers, vector)[1](vector),
            "jvp": lambda: lib.jvp(rosenbrock, (many,), (many,)),
            "jvp_of_layers": lambda: lib.jvp(layers, (vector,), (vector,)),
            "jvp_of_softmax": lambda: lib.jvp(ops.softmax, (matrix,), (matrix,)),
            "jvp_of_grad": lambda: lib.jvp(lib.grad(rosenbrock), (many,), (many,)),
            "jacobian": lambda: jacobian(layers)(vector),
            "jacobian_of_softmax": lambda: jacobian(ops.softmax)(vector),
            "tall_jacobian": lambda: tall_jacobian(decay)(few),
            "hessian": lambda: lib.hessian(rosenbrock)(vector),
            "hessian_of_layers": lambda: lib.hessian(lambda x: ops.sum(layers(x)))(vector),
            "grad_of_writes": lambda: lib.grad(recurrence)(matrix),
        }

    ours = programs(models.tensor_ops(), autodiff, *map(tensor.asarray, arrays))
    theirs = programs(models.torch_ops(), torch.func, *map(torch.tensor, arrays))
    return [(name, (ours[name], theirs[name])) for name in ours if not names or name in names]


def best_after_a_rest(*contenders):
    """Each library's idle threads spin for a while, and would take a core from the other."""
    return [min(timeit.repeat(call, lambda: time.sleep(0.03), number=2, repeat=2)) / 2 for call in contenders]


def summarise(title, times, at_most, lists_all=False):
    """Prints how many of `times`, each ours and a peer's, are within a multiple of the peer's, and lists the others."""
    for name, (ours, peer) in times.items():
        record(work=f"{title}: {name}", against="torch", ours=ours, peer=peer)
    ratios = {name: ours / peer for name, (ours, peer) in times.items()}
    if not ratios:
        return
    met = sum(ratio <= at_most for ratio in ratios.values())
    print(f"{title}: median {statistics.median(ratios.values()):.2f}; {met} of {len(ratios)} within {at_most:.2f}")
    listed = sorted([name for name in ratios if lists_all or ratios[name] > at_most], key=ratios.get, reverse=True)
    entries = [f"{name} {ratios[name]:.2f} ({times[name][0] * 1e6:,.1f} µs)" for name in listed]
    print(textwrap.fill("; ".join(entries), 140, initial_indent="    ", subsequent_indent="    "), flush=True)


def main(words):
    parts = {"ops": op_pairs, "transforms": transform_pairs}
    names = set(words) - {*parts, *SIZES}
    for part in [part for part in parts if part in words] or parts:
        for size in [size for size in SIZES if size in words] or SIZES:
            sides, speed_up = SIZES[size]
            measure = best_after_a_rest if size == "large" else seconds_of
            times = {name: measure(*pair) for name, pair in parts[part](sides, names) if pair is not None}
            summarise(f"{part}, {size}", times, 1 / speed_up, lists_all=bool(names) or part == "transforms")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
