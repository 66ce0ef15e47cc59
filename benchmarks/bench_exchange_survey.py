"""Every exchange function on many kinds of input, beside the quickest call that a user would write instead.

A case is a name, an input `x`, and two expressions of it: ours and the peer's. With a pattern as its argument,
`python -m benchmarks.bench_exchange_survey` runs only the cases whose name and expression match.
"""

import collections
import copy
import dataclasses
import pickle
import re
import subprocess
import sys

import jax
import ml_dtypes
import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import interop
import tensor as xp
from benchmarks.timing import Results, race

SIZES = {"small": (6, 10), "medium": (300, 410), "large": (2100, 3070)}
CASTS = [
    *[
        ("float64", "float32"),
        ("int64", "int32"),
        ("uint8", "float32"),
        ("bfloat16", "float32"),
        ("float16", "float32"),
    ],
    *[("float32", wanted) for wanted in ("bfloat16", "float16", "int32", "float8_e4m3fn")],
]
Pair = collections.namedtuple("Pair", "weight bias")


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object


def into_jax(array):
    return jax.dlpack.from_dlpack(array).block_until_ready()


NAMES = {name: getattr(interop, name) for name in interop.__all__}
NAMES |= {module.__name__: module for module in (copy, jax, pickle, torch)}
NAMES |= dict(np=np, xp=xp, Layer=Layer, into_jax=into_jax, tree_map_only=tree_map_only, bfloat16=ml_dtypes.bfloat16)


def filled(shape):
    return (torch.arange(shape[0] * shape[1]).reshape(shape) % 100).float()


def dtypes():
    for name in ("bool", "uint8", "int32", "float16", "bfloat16", "float8_e4m3fn", "complex64"):
        source = torch.ones(7, 9).to(getattr(torch, name))
        yield name, source, "to_jax(x)", "jax.dlpack.from_dlpack(x)"
        yield f"JAX {name}", into_jax(source), "to_torch(x)", "torch.from_dlpack(x)"
    for name in ("bool", "int64", "float16", "complex128"):
        yield name, np.ones((7, 9), name), "to_torch(x)", "torch.from_numpy(x)"
        yield name, torch.ones(7, 9, dtype=getattr(torch, name)), "to_numpy(x)", "x.numpy()"
    brain = torch.ones(7, 9, dtype=torch.bfloat16)
    yield "bfloat16", brain, "to_numpy(x)", "x.view(torch.int16).numpy().view(bfloat16)"
    yield "JAX bfloat16", into_jax(brain), "to_numpy(x)", "np.asarray(x)"


def kinds():
    for rank in (0, 1, 5, 12):
        yield f"rank {rank}", torch.ones((2,) * rank), "to_numpy(x)", "x.numpy()"
        yield f"rank {rank}", np.ones((2,) * rank), "to_torch(x)", "torch.from_numpy(x)"
        yield f"rank {rank}", torch.ones((2,) * rank), "to_jax(x)", "jax.dlpack.from_dlpack(x)"
    yield "empty", torch.ones(0, 3), "to_jax(x)", "jax.dlpack.from_dlpack(x)"
    yield "Parameter", torch.nn.Parameter(torch.ones(9)), "to_numpy(x)", "x.detach().numpy()"
    yield "NumPy scalar", np.float32(3), "to_torch(x)", "torch.as_tensor(x)"
    yield "bytearray", bytearray(80), "to_torch(x)", "torch.frombuffer(x, dtype=torch.uint8)"
    yield "JAX transpose", into_jax(torch.ones(7, 9).T), "to_numpy(x)", "np.from_dlpack(x)"


def layouts():
    for size, shape in SIZES.items():
        plain, image = filled(shape), torch.ones((*shape, 4), dtype=torch.uint8)
        for name, source in {
            "column slice": plain[:, 1:],
            "every other": plain[::2, ::2],
            "broadcast": plain[:1].expand(shape),
            "RGB of RGBA": image[..., :3],
            "one channel": image[..., 0],
        }.items():
            yield f"{size} {name}", source, "to_jax(x)", "into_jax(x.contiguous())"
        array = plain.numpy()
        reverse, frozen = {"reversed": array[:, ::-1], "BGR": image.numpy()[..., 2::-1]}, np.broadcast_to(array, shape)
        for name, source in (reverse | {"read-only": frozen}).items():
            yield f"{size} {name}", source, "to_torch(x)", "torch.from_numpy(x.copy())"
        yield f"{size} big-endian", array.astype(">f4"), "to_torch(x)", "torch.from_numpy(x.astype('f4'))"
        yield f"{size} unaligned", array.reshape(-1)[1:], "to_jax(x)", "jax.device_put(x).block_until_ready()"
        yield f"{size} conjugate", (plain + 1j).conj(), "to_numpy(x)", "x.resolve_conj().numpy()"


def keywords():
    for size, shape in SIZES.items():
        plain = filled(shape)
        for given, wanted in CASTS:
            source = plain.to(getattr(torch, given))
            yield f"{size} {given}", source, f"to_jax(x, dtype='{wanted}')", f"into_jax(x.to(torch.{wanted}))"
        yield f"{size} int64", plain.long(), "to_jax(x)", "into_jax(x)"
        doubles = plain.double().numpy()
        yield f"{size} float64", doubles, "to_torch(x, dtype=torch.float32)", "torch.from_numpy(x).float()"
        yield size, plain, "to_numpy(x, copy=True)", "x.clone().numpy()"
        yield f"{size} JAX", into_jax(plain), "to_torch(x, copy=True)", "torch.from_dlpack(x).clone()"
    small = torch.ones(7, 9)
    yield "torch", small, "to_numpy(x, copy=False)", "np.from_dlpack(x, copy=False)"
    for keyword in ("device='cpu'", "dtype=torch.float32"):
        yield "NumPy", small.numpy(), f"to_torch(x, {keyword})", f"torch.as_tensor(x, {keyword})"
    yield "torch", small, "to_torch(x)", "torch.as_tensor(x)"
    yield "JAX", into_jax(small), "to_jax(x)", "jax.numpy.asarray(x)"


def nests():
    def leaf():
        return torch.ones(3, 5)

    deep = leaf()
    for _ in range(150):
        deep = [deep, leaf()]
    for name, nest in {
        "pair": (leaf(), leaf()),
        "batch": {"tokens": leaf(), "mask": leaf(), "labels": leaf()},
        "list of 10,000": [leaf() for _ in range(10_000)],
        "state dict of 700": collections.OrderedDict((f"layers.{i}.weight", leaf()) for i in range(700)),
        "200 namedtuples": [Pair(leaf(), leaf()) for _ in range(200)],
        "150 deep": deep,
    }.items():
        yield f"nest: {name}", nest, "to_numpy(x)", "jax.tree.map(torch.Tensor.numpy, x)"
        yield f"nest: {name}", nest, "to_jax(x)", "jax.tree.map(jax.dlpack.from_dlpack, x)"
    layers = [Layer(leaf(), leaf()) for _ in range(200)]
    yield "nest: 200 dataclasses", layers, "to_numpy(x)", "[Layer(i.weight.numpy(), i.bias.numpy()) for i in x]"
    state = {f"layer{i}": leaf() for i in range(500)}
    arrays = interop.to_jax(state)
    yield (
        "nest: like torch",
        (arrays, state),
        "to_like(*x)",
        "jax.tree.map(lambda a, b: torch.from_dlpack(a).to(b), *x)",
    )
    yield "nest: like JAX", (state, arrays), "to_like(*x)", "jax.tree.map(lambda a, b: into_jax(a).astype(b.dtype), *x)"
    yield "nest", state, "explain(x)", "[into_jax(i).unsafe_buffer_pointer() == i.data_ptr() for i in x.values()]"


def questions():
    small, other = torch.ones(7, 9), torch.ones(4)
    yield "NumPy, torch", (small.numpy(), other), "to_like(*x)", "torch.from_numpy(x[0]).to(x[1])"
    yield "torch", small, "explain(x)", "into_jax(x).unsafe_buffer_pointer() == x.data_ptr()"
    for name, pair in {"same": (small, into_jax(small)), "apart": (other, into_jax(small))}.items():
        yield name, pair, "shares_memory(*x)", "np.shares_memory(x[0].numpy(), np.asarray(x[1]))"
    yield "torch", small, "xp.dlpack.describe(x)", "x.dtype, x.shape, x.stride(), x.device, x.data_ptr()"


def tensors():
    """A Tensor, `x[0]`, beside another library's array, `x[1]`."""
    small = torch.ones(7, 9)
    yield "torch", small, "xp.from_dlpack(x)", "np.from_dlpack(x)"
    yield "NumPy", small.numpy(), "xp.from_dlpack(x)", "np.from_dlpack(x)"
    for read in ("np.from_dlpack", "torch.from_dlpack", "np.asarray"):
        yield "Tensor, torch", (xp.from_dlpack(small), small), f"{read}(x[0])", f"{read}(x[1])"
    for size, shape in SIZES.items():
        pair = xp.from_dlpack(filled(shape)), filled(shape).numpy()
        for duplicate in ("pickle.loads(pickle.dumps({}))", "copy.deepcopy({})"):
            yield f"{size} Tensor, NumPy", pair, duplicate.format("x[0]"), duplicate.format("x[1]")


def first_calls():
    yield "first call", "import torch, numpy; x = numpy.ones(3)", "interop.to_torch(x)", "torch.from_dlpack(x)"
    yield "first call", "import torch, jax; x = torch.ones(3)", "interop.to_jax(x)", "jax.dlpack.from_dlpack(x)"


def time_warm(source, *expressions):
    contenders = [eval(f"lambda x: ({expression})", NAMES) for expression in expressions]
    slowest = max(race(contenders, lambda: [source], rounds=1))
    inputs = [source] * max(1, min(200, int(2e-3 / slowest)))
    return race(contenders, inputs.copy, rounds=7)


def time_cold(setup, *expressions):
    program = "import interop, time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
    return [float(subprocess.check_output([sys.executable, "-c", program.format(setup, each)])) for each in expressions]


if __name__ == "__main__":
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    results = Results("Exchange, surveyed")
    for cases in (dtypes, kinds, layouts, keywords, nests, questions, tensors, first_calls):
        for name, source, ours, peer in cases():
            if re.search(pattern, f"{name}: {ours}"):
                results.add(
                    f"{name}: {ours}", peer, *(time_cold if cases is first_calls else time_warm)(source, ours, peer)
                )
    results.show()
