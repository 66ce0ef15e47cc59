"""Every op once, with no tape, as a multiple of NumPy's time for the same call.

`python -m benchmarks.bench_ops [NAME ...]` times only the named ops.
"""

import functools
import operator
import statistics
import sys
import timeit
from types import SimpleNamespace

import numpy as np
from rich.console import Console
from rich.table import Table

import tensor
from benchmarks.timing import race, record

SIDES = {"small": (5, 5), "large": (1000, 160)}  # of the float32 matrices: for most ops, and for LAPACK's
SECONDS_A_TURN = 0.0005


def calls(side, factorised_side):
    """For each op its arguments, of which a last dict is the keywords."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0.1, 0.9, (2, side, side)).astype(np.float32)
    integers, shifts = rng.integers(0, side, (side, side)), rng.integers(0, 8, (side, side))
    mask, complex_x, vector, order = x > y, x + 1j * y, x[0].copy(), rng.permutation(side)
    triples = rng.normal(size=(side * side // 4, 3))
    matrix = rng.normal(size=(factorised_side, factorised_side)).astype(np.float32)
    definite = matrix @ matrix.T + np.eye(factorised_side, dtype=np.float32)
    along_rows = {"axis": 1}
    groups = {
        "abs acos asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log log1p log2 log10": (x,),
        "negative positive reciprocal round sign signbit sin sinh sqrt square tan tanh trunc": (x,),
        "acosh": (x + 1,),
        "conj real imag": (complex_x,),
        "add atan2 copysign divide floor_divide hypot logaddexp maximum minimum multiply nextafter pow": (x, y),
        "remainder subtract equal greater greater_equal less less_equal not_equal vecdot matmul": (x, y),
        "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift isin": (integers, shifts),
        "bitwise_invert unique_all unique_counts unique_inverse unique_values": (integers,),
        "logical_and logical_or logical_xor": (mask, ~mask),
        "logical_not nonzero": (mask,),
        "all any count_nonzero": (mask, along_rows),
        "clip": (x, 0.3, 0.7),
        "where": (mask, x, y),
        "astype": (x, "float64"),
        "asarray": (x[: max(side // 10, 5)].tolist(),),
        "empty zeros ones": ((side, side),),
        "full": ((side, side), 2.5),
        "empty_like zeros_like ones_like tril triu matrix_transpose": (x,),
        "full_like": (x, 2.5),
        "arange fft.fftfreq fft.rfftfreq": (side * side,),
        "linspace": (0.0, 1.0, side * side),
        "eye": (side,),
        "meshgrid linalg.outer": (vector, vector),
        "sum prod max min mean var std argmax argmin cumulative_sum cumulative_prod diff": (x, along_rows),
        "flip unstack expand_dims linalg.vector_norm": (x, along_rows),
        "sort argsort": (x, {"stable": True}),
        "searchsorted": (np.sort(vector), x[: max(side // 10, 5)]),
        "take": (x, order, along_rows),
        "take_along_axis": (x, integers, along_rows),
        "reshape": (x, (side * side,)),
        "permute_dims": (x, (1, 0)),
        "broadcast_to": (vector, (side, side)),
        "broadcast_arrays": (x, vector),
        "broadcast_shapes": ((side, 1), (side,)),
        "squeeze": (x[None], 0),
        "moveaxis": (x, 0, 1),
        "concat stack": ([x, y],),
        "roll repeat": (x, 2, along_rows),
        "pad": (x, 2),
        "tile": (x, (2, 1)),
        "tensordot": (matrix, definite, {"axes": 1}),
        "einsum": ("ij,kj->ik", matrix, definite),
        "linalg.cholesky linalg.eigh linalg.eigvalsh linalg.inv linalg.slogdet": (definite,),
        "linalg.det linalg.eig linalg.eigvals linalg.qr linalg.svd linalg.svdvals": (matrix,),
        "linalg.pinv linalg.matrix_rank": (matrix,),
        "linalg.solve": (definite, matrix),
        "linalg.matrix_power": (matrix, 5),
        "linalg.diagonal linalg.trace linalg.matrix_norm fft.fftshift fft.ifftshift": (x,),
        "linalg.cross": (triples, triples[::-1].copy()),
        "fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft": (complex_x,),
        "fft.rfft fft.rfftn fft.ihfft": (x,),
        "x[1:]": (x, slice(1, None)),
        "x[indices]": (x, order),
        "x[mask]": (x, mask),
    }
    return {name: arguments for names, arguments in groups.items() for name in names.split()}


def as_tensors(value):
    if isinstance(value, list) and isinstance(value[0], np.ndarray):
        return [as_tensors(item) for item in value]
    return tensor.asarray(value) if isinstance(value, np.ndarray) else value


def bound(namespace, name, arguments):
    function = operator.getitem if name.startswith("x[") else operator.attrgetter(name)(namespace)
    if isinstance(arguments[-1], dict):
        return functools.partial(function, *arguments[:-1], **arguments[-1])
    return functools.partial(function, *arguments)


def seconds_of(ours, peer):
    """The time of each of two calls that take no arguments."""
    pair = SimpleNamespace(ours=ours, peer=peer)
    once = timeit.timeit(peer, number=1)
    is_quick = once < SECONDS_A_TURN
    count = max(1, int(SECONDS_A_TURN / timeit.timeit(peer, number=1))) if is_quick else 1
    contenders = [operator.methodcaller("ours"), operator.methodcaller("peer")]
    return race(contenders, lambda: [pair] * count, rounds=7 if once < 0.002 else 3 if once < 0.05 else 1)


def seconds(name, arguments):
    return seconds_of(bound(tensor, name, [*map(as_tensors, arguments)]), bound(np, name, arguments))


def main(names):
    times = {}
    with np.errstate(all="ignore"):
        for size, sides in SIDES.items():
            chosen = {name: arguments for name, arguments in calls(*sides).items() if not names or name in names}
            times[size] = {name: seconds(name, arguments) for name, arguments in chosen.items()}
            for name, (ours, numpy) in times[size].items():
                record(work=f"{size} {name}", against="NumPy", ours=ours, peer=numpy)
    ratios = {size: {name: ours / numpy for name, (ours, numpy) in times[size].items()} for size in SIDES}

    columns = [heading for size in SIDES for heading in (f"{size}: ours, µs", "NumPy, µs", "ratio")]
    table = Table("op", *columns, title="One op with no tape")
    for name in sorted(ratios["small"]):
        cells = []
        for size in SIDES:
            cells += [*(f"{time * 1e6:,.2f}" for time in times[size][name]), f"{ratios[size][name]:.2f}"]
        table.add_row(name, *cells)
    console = Console(width=140, markup=False)
    console.print(table)
    for size, by_name in ratios.items():
        console.print(f"{size}: median {statistics.median(by_name.values()):.2f}, worst {max(by_name.values()):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
