"""Which of the benchmarks' rows docs/speed.md shows, by section."""

from typing import NamedTuple


class Line(NamedTuple):
    """Stands for all the rows of a benchmark in whose `work / against` the pattern is found."""

    work: str
    against: str
    benchmark: str
    pattern: str
    is_optional: bool = False


_ROUTES = [
    Line(f"{source} to {target}", "`from_dlpack`", "exchange", f"(?i)^{source} to {target} / from_dlpack")
    for target in ("NumPy", "torch", "JAX")
    for source in ("NumPy", "torch", "JAX")
    if source != target
]
_CONVERSIONS = [
    *_ROUTES,
    Line(
        "those that have a shortcut", "`.numpy()`, `from_numpy`, `np.asarray`", "exchange", r"numpy\(|m_numpy|asarray"
    ),
    Line("a nest of 300 or 3,000 arrays to JAX", "`jax.tree.map(from_dlpack)`", "exchange", "leaves to jax"),
    Line("a transpose of 0.3 to 48 MB to JAX", "`np.ascontiguousarray`", "exchange", "transposed"),
    Line("64 MB of unaligned memory to JAX", "`from_dlpack`", "exchange", "unaligned"),
    Line("16 MB of read-only memory to torch", "`torch.tensor`", "exchange", "16 MB, read-only"),
    Line("a million rows of pandas or Polars to torch", "`to_numpy`, unchecked", "exchange", "million mixed"),
    Line("a checked cast of 6 million elements", "`.to(dtype)`, unchecked", "exchange_survey", "^large .*dtype="),
    Line(
        "all kinds of dtype, layout, keyword and nest", "the quickest unchecked call", "exchange_survey", "^(?!first)"
    ),
    Line("the first conversion in a process", "the first `from_dlpack`", "exchange_survey", "^first"),
    Line("into six other libraries", "the library's `from_dlpack`", "libraries", ""),
    Line("`x * 2` under `aligned_numpy`, into JAX", "`jax.device_put`, outside it", "aligned_numpy", "device_put"),
    Line("NumPy's arithmetic under `aligned_numpy`", "outside it", "aligned_numpy", r"^x \* x"),
    Line("`import interop`", "`import numpy`", "exchange", "^import"),
]
_CHECKS = [
    Line("`summary` of 9 to 150 MB", "NumPy", "measures", "^summary: (?!300)"),
    Line("`compare` of the same, close", "NumPy", "measures", "^compare, close: (?!300)"),
    Line("`compare` of the same, wrong everywhere", "NumPy", "measures", "^compare, wrong: (?!300)"),
    Line("both, on 300 arrays of 64 elements", "NumPy", "measures", ": 300"),
    Line("the card of a 2000 by 3000 Tensor", "matplotlib's `imshow` of a sample", "display", "^heat map, 2000"),
    Line("`assert_same_bits`, 4 million elements", "`np.testing.assert_array_equal`", "testing", "same_bits, 4,"),
    Line("an example of `arrays()`", "hypothesis's own `arrays`", "testing", "of arrays"),
]
_MODELS = [
    Line("`translate`: an MLP in a `scan`, its gradient, per-sample ones", "written in JAX", "translate", "in JAX"),
    Line("the same", "`torch_function`", "translate", r"(scan|gradient|rows) / torch_function"),
    Line("`translate`: a transformer's step, width 64", "torchax", "translate", "64 / torchax", True),
    Line("`translate`: a transformer's step, width 256", "torchax", "translate", "256 / torchax", True),
    Line("`translate`: a CNN's step", "torchax", "translate", "CNN.* / torchax", True),
    Line("`translate`: a MobileNet's step", "torchax", "translate", "MobileNet.* / torchax", True),
    Line("`translate`: the transformers", "`torch_function`", "translate", "transformer.* / torch_function"),
    Line("`translate`: the CNN", "`torch_function`", "translate", "CNN.* / torch_function"),
    Line("`translate`: the MobileNet", "`torch_function`", "translate", "MobileNet.* / torch_function"),
    Line("`torch_module`: an MLP, a transformer, a CNN", "the model's own jitted step", "torch_module", "own jitted"),
    Line("`torch_module`: small models", "a hand-made `autograd.Function`", "torch_module", "hand-made"),
]
_FUNCTION, _CALLBACK = "a hand-made `autograd.Function`", "`pure_callback` with `custom_vjp`"
_BRIDGES = [
    Line("JAX in torch, small", _FUNCTION, "bridges", "^JAX in torch, (small|48).* / autograd"),
    Line("JAX in torch, large", _FUNCTION, "bridges", "^JAX in torch, (large|1 MB).* / autograd"),
    Line("torch in `jax.jit`, small", _CALLBACK, "bridges", r"^torch in jax\.jit, (small|48).* / pure"),
    Line("torch in `jax.jit`, large", _CALLBACK, "bridges", r"^torch in jax\.jit, large.* / pure"),
    Line("either way, small", "`torch-jax-interop`", "bridges", "torch-jax-interop", True),
    Line("an MLP's `apply` in a `scan`, with or without `vmap`", "the bridged module itself", "bridges", "^apply"),
    Line("a step of a transformer or an Equinox MLP", "its step at home", "bridges_models", "^(transformer|Equinox)"),
    Line("a step through 64 MB of frozen weights", "its step in torch", "bridges_models", "frozen"),
    Line(
        "a small eager call, from any caller", "`from_dlpack` both ways, with no gradient", "bridges_callers", "eager"
    ),
]
_GRADIENTS = [
    Line("seven programs, up to 100 elements", "torch eager", "tape", "^small"),
    Line("seven programs, thousands of elements", "torch eager", "tape", "^medium"),
    Line("seven programs, millions of elements", "torch eager", "tape", "^large"),
    Line("the same on thousands", "HIPS autograd", "tape_peers", "HIPS"),
    Line("the same on thousands", "eager JAX", "tape_peers", "JAX"),
    Line("each op alone, on thousands", "torch eager", "gradients", "^ops, medium"),
    Line("each op alone, on up to a million", "torch eager", "gradients", "^ops, large"),
    Line("`grad`, `vjp`, `jvp`, `jacobian`, `hessian`", "`torch.func`", "gradients", "^transforms"),
    Line("per-sample gradients of an MLP", "`torch.func.vmap`", "transforms", "^per-sample.*MLP"),
    Line("per-sample gradients of a CNN", "`torch.func.vmap`", "transforms", "^per-sample.*CNN"),
    Line("five NumPy programs, of size 8 or 32", "HIPS autograd", "numpy", " (8|32) /"),
    Line("five NumPy programs, of size 256", "HIPS autograd", "numpy", " 256 /"),
    Line("a Gaussian process on 600 points", "torch eager", "layers", "600 points"),
    Line("`conv`, in one to three dimensions", "torch eager", "layers", "^conv"),
    Line("pooling", "torch eager", "layers", "^(max|avg)_pool"),
    Line("a step of a tape of 10,000 or 50,000", "a step of one a tenth as long", "tape", "each of"),
]
_COMPILED = [
    Line("an elementwise step on 100 to 8 million elements", "torch eager", "jit", "torch eager"),
    Line("the same on 2 or 8 million", "`jax.jit`", "jit", r"000,\) / jax"),
    Line("the same on 100", "`jax.jit`", "jit", r"\(100,\) / jax"),
    Line("the gradient of a `scan` of 1,000 steps, first call", "`lax.scan` in `jax.jit`", "transforms", "first call"),
    Line("the same, later calls", "`lax.scan` in `jax.jit`", "transforms", "later calls"),
]
_OPS = [
    Line("each op on 5 by 5", "NumPy", "ops", "^small"),
    Line("each op on 1000 by 1000, or 160 by 160 in `linalg`", "NumPy", "ops", "^large (?!real|imag)"),
    Line("`real` and `imag` on the same, which copy", "NumPy's views", "ops", "^large (real|imag)"),
    Line("a million normal numbers", "NumPy's `Generator`", "layers", "million normal"),
    Line("a million uniform numbers or integers", "NumPy's `Generator`", "layers", "uniform|integers"),
    Line("whole programs", "the same without one group of fast paths", "fast_paths", ""),
]

TABLES = {
    "conversions": _CONVERSIONS,
    "checks": _CHECKS,
    "models": _MODELS,
    "bridges": _BRIDGES,
    "gradients": _GRADIENTS,
    "compiled": _COMPILED,
    "ops": _OPS,
}
# The benchmarks whose notes follow each table.
NOTES = {
    "conversions": ["exchange"],
    "checks": ["measures", "testing"],
    "models": ["translate"],
    "bridges": ["bridges_models"],
    "gradients": ["tape_memory"],
}
