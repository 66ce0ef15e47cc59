"""`summary` and `compare` against the NumPy that a user would write, and their memory on a 2 GB checkpoint."""

import ml_dtypes
import numpy as np

import interop
from benchmarks.timing import Results, note, peak_growth, race


def widened(x):
    return x if x.dtype in (np.float32, np.float64) else x.astype(np.float32)


def summary_by_hand(nest):
    return [
        (x.min(), x.max(), x.mean(), x.std(), np.isnan(x).sum(), np.isinf(x).sum(), np.histogram(x, 16))
        for x in map(widened, nest)
    ]


def compare_by_hand(first, second):
    rows = []
    for a, b in zip(map(widened, first), map(widened, second), strict=True):
        error = np.abs(a - b)
        with np.errstate(all="ignore"):
            relative = error / np.abs(b)
        rows.append((error.max(), error.argmax(), relative.max(), np.isnan(a).sum(), np.allclose(a, b, 1e-4, 1e-5)))
    return rows


def nests():
    random = np.random.default_rng(0)
    layer = [random.standard_normal(shape, np.float32) for shape in ((768, 2304), (2304,), (768, 3072), (768,))]
    yield "a transformer layer, 17 MB", layer
    yield "the same in bfloat16", [x.astype(ml_dtypes.bfloat16) for x in layer]
    yield "an embedding, 150 MB", [random.standard_normal((50_257, 768), np.float32)]
    yield "300 leaves of 64 elements", [random.standard_normal(64, np.float32) for _ in range(300)]


def main():
    results = Results("Summaries and comparisons")

    def add(work, ours, theirs, *nests):
        results.add(
            work, "NumPy", *race([lambda _: ours(*nests), lambda _: theirs(*nests)], lambda: [0], 5), at_least=2
        )

    for name, nest in nests():
        add(f"summary: {name}", interop.summary, summary_by_hand, nest)
        for verdict, factor in (("close", 1 + 1e-6), ("wrong", 1.5)):
            other = [(x * np.float32(factor)).astype(x.dtype) for x in nest]
            add(f"compare, {verdict}: {name}", interop.compare, compare_by_hand, other, nest)
    results.show()

    a = [np.full((25_000, 20_000), 1, np.float32)]
    b = [np.full((20_000, 25_000), 2, np.float32).T]
    a[0][0, 0] = 3
    growth = peak_growth(lambda: (interop.summary(a), interop.compare(a, b)))
    note(f"On arrays of 2 GB, `summary` and `compare` take {max(growth, 0) / 1e6:.1f} MB of extra memory.")


if __name__ == "__main__":
    main()
