"""The test kit, beside the nearest tools of NumPy and hypothesis."""

import time

import hypothesis
import numpy as np
from hypothesis.extra import numpy as numpy_strategies

from benchmarks.timing import Results, note, race
from interop import testing

SETTINGS = hypothesis.settings(max_examples=100, deadline=None, database=None, derandomize=True)


def drawing_from(strategy):
    test = SETTINGS(hypothesis.given(strategy)(lambda example: None))
    return lambda _: test()


def compare_assertions(results, size):
    def pairs(second_of):
        arrays = [np.ones((size // 4, 4), np.float32) for _ in range(max(1, 1000 // size))]
        return [(array, second_of(array)) for array in arrays]

    for ours, peer, second_of in (
        (testing.assert_same_bits, np.testing.assert_array_equal, np.copy),
        (testing.assert_shares_memory, np.shares_memory, np.transpose),
    ):
        contenders = [lambda pair, function=function: function(*pair) for function in (ours, peer)]
        seconds = race(contenders, lambda second_of=second_of: pairs(second_of))
        results.add(f"{ours.__name__}, {size:,} elements", peer.__name__, *seconds)


def main():
    results = Results("The test kit")
    for size in (16, 4_000_000):
        compare_assertions(results, size)
    shapes = numpy_strategies.array_shapes(max_dims=4, max_side=4)
    plain = drawing_from(numpy_strategies.arrays(numpy_strategies.floating_dtypes(), shapes))
    for strategy in (testing.arrays, testing.nests, testing.legal_descriptors):
        seconds = race([drawing_from(strategy()), plain], lambda: [None], rounds=3)
        results.add(f"100 of {strategy.__name__}()", "hypothesis's arrays", *seconds)
    results.show()

    for work, check in {
        "`check_producer` on NumPy": lambda: testing.check_producer(np.asarray),
        "`check_consumer` on NumPy": lambda: testing.check_consumer(np.from_dlpack),
        "One rule alone": lambda: testing.check_producer(np.asarray, only="stream"),
    }.items():
        start = time.perf_counter()
        check()
        note(f"{work} takes {time.perf_counter() - start:.1f} s.")


if __name__ == "__main__":
    main()
