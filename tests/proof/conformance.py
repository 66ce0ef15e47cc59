"""Prints the tables of docs/conformance.md: `python -m tests.proof.conformance [--details] [library ...]`."""

import argparse
import importlib.metadata
import sys
import time
from typing import Any, NamedTuple

from interop.testing import RULES, check_consumer, check_producer, dtype_names

MARKS = {"passed": "pass", "failed": "**fail**", "not supported": "n/s"}


class Library(NamedTuple):
    distribution: str
    make: Any
    from_dlpack: Any


def numpy_library():
    import numpy as np

    return Library("numpy", np.asarray, np.from_dlpack)


def torch_library():
    import torch

    def make(array):
        if array.dtype.type.__module__ == "numpy":
            return torch.from_numpy(array)
        if array.dtype.name not in dtype_names("torch"):
            raise TypeError(f"torch cannot hold values of {array.dtype}")
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))

    return Library("torch", make, torch.from_dlpack)


def jax_library():
    import jax

    return Library("jax", lambda array: jax.device_put(array), lambda *args, **kw: jax.numpy.from_dlpack(*args, **kw))


def tensorflow_library():
    import tensorflow as tf

    # TensorFlow takes only capsules, so this is the call that its users write.
    return Library(
        "tensorflow-cpu",
        lambda array: tf.constant(array),
        lambda producer: tf.experimental.dlpack.from_dlpack(producer.__dlpack__()),
    )


def pyarrow_library():
    import pyarrow as pa

    return Library("pyarrow", lambda array: pa.Tensor.from_numpy(array), pa.Tensor.from_dlpack)


def tvm_ffi_library():
    import tvm_ffi

    return Library("apache-tvm-ffi", tvm_ffi.from_dlpack, tvm_ffi.from_dlpack)


def mlx_library():
    import mlx.core as mx

    return Library("mlx", mx.array, mx.from_dlpack)


def warp_library():
    import warp as wp

    def from_dlpack(producer):
        wp.init()
        return wp.from_dlpack(producer)

    return Library("warp-lang", lambda array: wp.array(array, device="cpu"), from_dlpack)


def tensor_library():
    import tensor

    return Library("tensorferry", tensor.from_dlpack, tensor.from_dlpack)


LIBRARIES = {
    "NumPy": numpy_library,
    "torch": torch_library,
    "JAX": jax_library,
    "TensorFlow": tensorflow_library,
    "PyArrow": pyarrow_library,
    "tvm-ffi": tvm_ffi_library,
    "MLX": mlx_library,
    "Warp": warp_library,
    "Tensor": tensor_library,
}


def check_library(name):
    library, results = LIBRARIES[name](), {}
    for check, subject in ((check_producer, library.make), (check_consumer, library.from_dlpack)):
        start = time.perf_counter()
        result = check(subject)
        results[result.role] = result
        print(f"{name} as a {result.role}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
    return results


def heading(name):
    return name if name == "Tensor" else f"{name} {importlib.metadata.version(LIBRARIES[name]().distribution)}"


def mark(row):
    return "exc" if row.fault == "wrong exception" else MARKS[row.status]


def table(role, results):
    rows = [[f"{role.capitalize()} rule", *map(heading, results), "Requirement"], ["---"] * (2 + len(results))]
    for name, rule in RULES[role].items():
        rows.append([f"`{name}`", *(mark(found[role][name]) for found in results.values()), rule.requirement])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES), help=", ".join(LIBRARIES))
    parser.add_argument("--details", action="store_true", help="also print each library's full result")
    arguments = parser.parse_args()
    results = {name: check_library(name) for name in arguments.libraries}
    for role in RULES:
        print(table(role, results), end="\n\n")
    if arguments.details:
        for name, by_role in results.items():
            print(name, *by_role.values(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
