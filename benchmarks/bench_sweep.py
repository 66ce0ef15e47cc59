"""The ops of `bench_ops` again in other dtypes, layouts, ranks and kinds of operand, and then keywords and methods.

Each figure is a multiple of NumPy's time for the same call. `python -m benchmarks.bench_sweep [WORD ...]` runs only
the variants, sizes (small, large) and ops that are named.
"""

import sys
import warnings

import ml_dtypes
import numpy as np
import torch

import tensor
from benchmarks.bench_ops import AT_MOST, as_tensors, bound, calls, seconds_of, summarise

SIDES = {"small": (7, 4), "large": (500, 60)}
FLOATS = (np.float32, np.complex64)


def recast(dtype, scale=1):
    return lambda array: (array * scale).astype(dtype) if array.dtype == np.float32 else array


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def of_rank_four(array):
    return np.stack([array] * 2)[None].swapaxes(0, 1) if array.ndim == 2 and array.dtype in FLOATS else array


# For each variant: what it makes of an array, and what our function is given for the result.
VARIANTS = {
    "float64": (recast(np.float64), as_tensors),
    "float16": (recast(np.float16), as_tensors),
    "bfloat16": (recast(ml_dtypes.bfloat16), as_tensors),
    "complex64": (recast(np.complex64), as_tensors),
    "int32": (recast(np.int32, 100), as_tensors),
    "uint8": (recast(np.uint8, 100), as_tensors),
    "bool": (recast(bool), as_tensors),
    "transposed": (np.asfortranarray, as_tensors),
    "strided": (strided, as_tensors),
    "reversed": (lambda array: np.flip(np.flip(array).copy()), as_tensors),
    "broadcast": (lambda array: np.broadcast_to(array[:1], array.shape) if array.ndim > 1 else array, as_tensors),
    "rank4": (of_rank_four, as_tensors),
    "ndarray": (lambda array: array, lambda value: value),
}

# `xp` is the namespace. `x` and `y` are float32 matrices, `cube` has three axes, and `rows` holds indices.
EXPRESSIONS = """
    x * 2.5; 2 - x; x ** 0.5; x ** -1; 2.0 ** x; x > 0.5; x * single; x + double; x * integers; x * mask; integers / 2
    integers * 0.5; integers % 3; half * 2; half + x; x + array; array + x; x + row_list; x + vector; x + column
    x + torch_array; x + x.T; x @ vector; vector @ x; vector @ vector; cube @ cube.mT; ~mask; -x; xp.where(mask, x, 0.0)
    xp.where(mask, 1.0, 0.0); xp.maximum(x, 0); xp.clip(x, 0.2, None); xp.clip(x, y, 0.9); xp.sum(x); xp.sum(x, axis=0)
    xp.sum(cube, axis=(0, 2), keepdims=True); xp.sum(x, dtype=xp.float64); xp.sum(mask); xp.mean(x); xp.max(x)
    xp.max(x, axis=0); xp.var(x, axis=0, correction=1); xp.std(x); xp.argmax(x); xp.all(mask); xp.argmax(x, axis=0)
    xp.any(mask); xp.count_nonzero(mask); xp.cumulative_sum(x, axis=0, include_initial=True); xp.diff(x, n=2, axis=0)
    xp.sort(x, axis=0, stable=False); xp.argsort(x, axis=0, stable=False); xp.take(x, rows, axis=0)
    xp.concat([x, y], axis=1); xp.concat([x, y], axis=None); xp.stack([x, y], axis=-1); xp.stack(vectors); xp.roll(x, 3)
    xp.repeat(vector, rows); xp.reshape(x.T, (-1,)); xp.flip(x); xp.zeros(x.shape, dtype=xp.bool)
    xp.arange(0.0, 9.0, 0.5); xp.ones(x.shape, dtype=xp.int32); xp.asarray(2.5); xp.asarray(array)
    xp.asarray(x, copy=True); xp.astype(x, xp.int32); xp.astype(x, xp.float16); xp.astype(integers, xp.float32)
    xp.result_type(x, double); xp.finfo(xp.float32); xp.isdtype(x.dtype, "real floating")
    xp.can_cast(xp.int8, xp.int32); xp.einsum("ii", x); xp.einsum("bij,bkj->bik", cube, cube); xp.linalg.vector_norm(x)
    xp.linalg.vector_norm(x, ord=1); xp.linalg.matrix_norm(x, ord=1); xp.fft.rfft(x, axis=0); x.sum(); x.mean(0)
    x.max(); x.reshape(-1); x.astype(xp.float64); x.T; x.shape; x.dtype; len(x); x.tolist(); list(x); scalar.item()
    float(scalar); bool(scalar); scalar * scalar; x[1]; x[1, 2]; x[:, 1]; x[..., None]; x[rows, rows]; x[:, rows]
    x[row_indices]; x[position]; x[mask[:, 0]]; y[1] = 0.5; y[1, 2] = 0.5; y[1] = vector; y[...] = x; y[:] = array
    y[mask] = 0.5; y[rows] = x; y[rows, rows] = vector; y.__iadd__(x); y.__imul__(1.0); y[1:] += x[1:]; half.__imul__(1)
"""


def operands(side):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.1, 0.9, (2, side, side)).astype(np.float32)
    arrays = {
        "x": x,
        "y": y,
        "double": y.astype(np.float64),
        "half": y.astype(np.float16),
        "integers": rng.integers(1, 9, (side, side)),
        "mask": x > y,
        "cube": np.resize(x, (side, side // 20 + 2, 20)),
        "vector": x[0].copy(),
        "column": x[:, :1].copy(),
        "scalar": np.array(0.5, np.float32),
        "rows": rng.permutation(side),
        "vectors": list(y),
    }
    others = {
        "array": x.copy(),
        "single": np.float32(2),
        "position": np.int64(1),
        "row_list": x[0].tolist(),
        "row_indices": [2, 0, 1],
    }
    ours = {name: as_tensors(value) for name, value in arrays.items()} | {"torch_array": torch.tensor(y)}
    return ours | others | {"xp": tensor}, arrays | others | {"xp": np, "torch_array": y}


def expression_pairs(side):
    scopes = operands(side)
    for expression in filter(None, map(str.strip, EXPRESSIONS.replace("\n", ";").split(";"))):
        for scope in scopes:
            exec(f"def call(): {expression}", scope)
        yield expression, *[scope["call"] for scope in scopes]


def variant_pairs(variant, sides):
    change, wrap = VARIANTS[variant]

    def changed(value):
        if isinstance(value, list) and isinstance(value[0], np.ndarray):
            return [*map(change, value)]
        return change(value) if isinstance(value, np.ndarray) else value

    for name, original in calls(*sides).items():
        arguments = [*map(changed, original)]
        if wrap is not as_tensors or any(new is not old for new, old in zip(arguments, original, strict=True)):
            yield name, bound(tensor, name, [*map(wrap, arguments)]), bound(np, name, arguments)


def both_take(ours, numpy):
    try:
        ours(), numpy()
    except (TypeError, ValueError, IndexError):  # such as bits of floats, or the inverse of a broadcast
        return False
    return True


def main(words):
    variants = [name for name in (*VARIANTS, "expressions") if name in words] or [*VARIANTS, "expressions"]
    sizes = [size for size in SIDES if size in words] or [*SIDES]
    names = set(words) - {*variants, *sizes}
    for variant in variants:
        for size in sizes:
            sides = SIDES[size]
            pairs = expression_pairs(sides[0]) if variant == "expressions" else variant_pairs(variant, sides)
            chosen = ((name, pair) for name, *pair in pairs if (not names or name in names) and both_take(*pair))
            times = {name: seconds_of(*pair) for name, pair in chosen}
            summarise(f"{variant}, {size}", times, AT_MOST, lists_all=bool(names))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with np.errstate(all="ignore"):
        main(sys.argv[1:])
