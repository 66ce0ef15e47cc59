"""Conversions beside the frameworks' own calls, on arrays that have never been converted."""

import gc
import resource
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import polars
import torch
import tvm_ffi

import interop
import tensor
from benchmarks.timing import Results, note, peak_growth, race

FROM_DLPACK = {"numpy": np.from_dlpack, "torch": torch.from_dlpack, "jax": jax.dlpack.from_dlpack}
OURS = {"numpy": interop.to_numpy, "torch": interop.to_torch, "jax": interop.to_jax}
SHORTCUTS = {
    ("torch", "numpy"): (".numpy()", torch.Tensor.numpy, 1 / 1.3),
    ("numpy", "torch"): ("torch.from_numpy", torch.from_numpy, 0.85),
    ("jax", "numpy"): ("np.asarray", np.asarray, 1),
}
MAKERS = {
    "numpy": lambda shape: torch.empty(shape).numpy(),  # unaligned, it would be copied into JAX
    "torch": torch.empty,
    "jax": lambda shape: jax.device_put(np.zeros(shape, np.float32)).block_until_ready(),
}


def fresh(make, count):
    return lambda: [make() for _ in range(count)]


def routes(results):
    for source, make in MAKERS.items():
        for target in sorted(OURS.keys() - {source}):
            shortcut = SHORTCUTS.get((source, target))
            contenders = [OURS[target], FROM_DLPACK[target], *(shortcut[1:2] if shortcut else ())]
            ours, peer, *rest = race(contenders, fresh(lambda make=make: make((8, 12)), 500))
            results.add(f"{source} to {target}", "from_dlpack", ours, peer, 5 if target == "jax" else 2)
            if shortcut:
                results.add(f"{source} to {target}", shortcut[0], ours, rest[0], shortcut[2])
    timings = race([tensor.from_dlpack, tvm_ffi.from_dlpack], fresh(lambda: torch.empty((8, 12)), 500))
    results.add("torch to tensor", "tvm_ffi.from_dlpack", *timings, 1)
    bfloat16 = fresh(lambda: jnp.zeros((8, 12), jnp.bfloat16).block_until_ready(), 200)
    results.add("jax to torch, bfloat16", "from_dlpack", *race([interop.to_torch, torch.from_dlpack], bfloat16), 2)


def nests(results):
    for leaves in (300, 3000):
        make = fresh(lambda n=leaves: {f"layer{i}": {k: torch.empty(8, 12) for k in "qkv"} for i in range(n // 3)}, 1)
        timings = race([interop.to_jax, lambda nest: jax.tree.map(jax.dlpack.from_dlpack, nest)], make)
        results.add(f"{leaves} leaves to jax", "tree.map(from_dlpack)", *timings, 4)


def transposed_slice(results):
    def make():
        return [np.ones((3000, 4100), np.float32)[:, :4000].T]

    def peer(array):
        return jax.dlpack.from_dlpack(np.ascontiguousarray(array)).block_until_ready()

    results.add("48 MB transposed slice to jax", "ascontiguousarray", *race([interop.to_jax, peer], make, 5), 2)
    (array,) = make()
    growth = peak_growth(lambda: interop.to_jax(array))
    return f"Copying a 48 MB transposed slice raises peak memory by {growth / array.nbytes:.2f} times its size."


def transposes(results):
    for rows, columns in ((256, 256), (1000, 1000), (768, 3072), (3000, 4000)):
        make = fresh(lambda shape=(rows, columns): np.ones(shape, np.float32).T, max(1, 2_000_000 // (rows * columns)))
        timings = race([interop.to_jax, np.ascontiguousarray], make, 7)
        results.add(f"{rows} x {columns}, transposed, to jax", "ascontiguousarray alone", *timings, 2)


def read_only(results):
    for label, size in (("96 elements", 96), ("16 MB", 1 << 22)):
        make = fresh(lambda size=size: np.frombuffer(bytes(4 * size), np.float32), 4)
        results.add(f"{label}, read-only, to torch", "torch.tensor", *race([interop.to_torch, torch.tensor], make))


def tables(results):
    for label, rows in (("100", 100), ("a million", 1_000_000)):
        columns = {f"{dtype}{n}": np.ones(rows, dtype) for dtype in ("float64", "int64", "bool") for n in range(4)}
        for library in (pandas, polars):
            contenders = [
                lambda frame: interop.to_torch(frame, dtype="float32"),
                lambda frame, library=library: torch.from_numpy(
                    frame.to_numpy(np.float32)
                    if library is pandas
                    else frame.cast(polars.Float32).to_numpy(writable=True)
                ),
            ]
            timings = race(contenders, fresh(lambda library=library, columns=columns: library.DataFrame(columns), 1), 7)
            results.add(f"{label} mixed rows of {library.__name__} to torch", "to_numpy, unchecked", *timings)


def maps(results):
    make = fresh(lambda: [{f"weight{i}": torch.empty(8, 12) for i in range(300)} for _ in range(2)], 1)
    contenders = [lambda pair: interop.map_arrays(torch.add, *pair), lambda pair: jax.tree.map(torch.add, *pair)]
    results.add("map_arrays, 300 sums", "tree.map, which misses ties", *race(contenders, make))


def unaligned_block(results):
    def peer(array):
        return jax.dlpack.from_dlpack(array).block_until_ready()

    make = fresh(lambda: np.ones(16_000_001, np.float32)[1:], 1)
    results.add("64 MB, unaligned, to jax", "from_dlpack", *race([interop.to_jax, peer], make, 5))


def gigabyte(results):
    large, small = torch.empty(1 << 28), torch.empty(4)
    for target in ("numpy", "jax"):
        convert = OURS[target]
        contenders = [lambda pair, f=convert: f(pair[0]), lambda pair, f=convert: f(pair[1])]
        results.add(f"1 GB to {target}", "16 bytes", *race(contenders, fresh(lambda: (large[:], small[:]), 500)))
    return f"Sharing 1 GB with JAX raises peak memory by {peak_growth(lambda: interop.to_jax(large))} bytes."


def imports(results):
    def seconds(module):
        program = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", program]))

    ours, peer = zip(*[(seconds("interop"), seconds("numpy")) for _ in range(9)], strict=True)
    results.add("import interop", "import numpy", min(ours), min(peer), 1 / 1.5)


def a_million_conversions():
    def round_trips(array, count):
        for _ in range(count):
            array = interop.to_torch(interop.to_jax(interop.to_tensor(interop.to_numpy(array))))
        gc.collect()
        return array, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    array, before = round_trips(torch.ones(16), 10_000)
    _, after = round_trips(array, 250_000)
    return f"A million conversions, each of the one before, raise peak memory by {after - before} kB."


if __name__ == "__main__":
    notes = [a_million_conversions()]  # first, while the peak is still low
    results = Results("Exchange")
    routes(results)
    nests(results)
    unaligned_block(results)
    transposes(results)
    read_only(results)
    tables(results)
    maps(results)
    notes += [transposed_slice(results), gigabyte(results)]
    imports(results)
    results.show()
    for sentence in notes:
        note(sentence)
