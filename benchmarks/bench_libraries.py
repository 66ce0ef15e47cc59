"""`interop.to` beside each library's own `from_dlpack`. It may take at most a microsecond longer."""

import importlib
import importlib.util

import torch

import interop
from benchmarks.timing import Results, race

ALLOWANCE = 1e-6
OWN_CALLS = {
    "array_api_strict": lambda module: module.from_dlpack,
    "mlx": lambda module: importlib.import_module("mlx.core").from_dlpack,
    "pyarrow": lambda module: module.Tensor.from_dlpack,
    "tensorflow": lambda module: lambda x, call=module.experimental.dlpack.from_dlpack: call(x.__dlpack__()),
    "tvm_ffi": lambda module: module.from_dlpack,
    "warp": lambda module: module.from_dlpack,
}
# torch allocates them all, since TensorFlow's ops abort on memory that is aligned only as NumPy's is.
SOURCES = {
    "96 elements of NumPy": lambda: [torch.ones(8, 12).numpy() for _ in range(300)],
    "96 elements of torch": lambda: [torch.ones(8, 12) for _ in range(300)],
    "1 MB of NumPy": lambda: [torch.ones(500, 500).numpy()] * 300,
}


def main():
    results = Results("Conversions into other libraries")
    for name, own_call in OWN_CALLS.items():
        if importlib.util.find_spec(name):
            theirs = own_call(importlib.import_module(name))
            contenders = [lambda x, name=name: interop.to(x, name), lambda x, theirs=theirs: theirs(x)]
            for source, make in SOURCES.items():
                ours, peer = race(contenders, make)
                results.add(f"{source} to {name}", "its from_dlpack", ours, peer, peer / (peer + ALLOWANCE))
    results.show()


if __name__ == "__main__":
    main()
