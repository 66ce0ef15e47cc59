"""Eight threads convert and differentiate ten million times in all, and memory must stay flat: `make soak`."""

import argparse
import gc
import itertools
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import autodiff
import interop
import tensor as xp
from interop.testing import FRAMEWORKS, Recipe

THREADS = 8
STAGES = 10
WARM_STAGES = 2  # allocators and caches fill during these
ALLOWED_GROWTH = 4 * 2**20  # over the rest of a full run, half a byte for each operation
CONVERSIONS = [getattr(interop, f"to_{framework}") for framework in FRAMEWORKS]
VALUES = Recipe(shape=(4, 4)).build()
# Whichever thread pushes a result out of here releases it, which is seldom the one that made it.
handed_over = deque(maxlen=64)


def fresh_sources():
    """An array of each framework with the values of `VALUES`, and two that some targets have to copy."""
    backwards = VALUES[::-1].copy()[::-1]
    read_only = VALUES.copy()
    read_only.flags.writeable = False
    return [*(convert(VALUES, copy=True) for convert in CONVERSIONS), backwards, read_only]


def differentiate(source):
    x = interop.to_tensor(source)
    with autodiff.GradientTape() as tape:
        tape.watch(x)
        y = xp.sum(x * x)
    return tape.gradient(y, x)


def require_equal(array, expected):
    if interop.to_numpy(array).tobytes() != expected.tobytes():
        raise AssertionError(f"got {array}, not {expected}")


def work(operations):
    """Does at least that many conversions and gradients, not counting those that check them. Returns the two counts."""
    conversions = gradients = 0
    doubled = 2 * VALUES
    while conversions + gradients < operations:
        for source, first in itertools.product(fresh_sources(), CONVERSIONS):
            converted = first(source)
            passed_on = [second(converted) for second in CONVERSIONS]
            nest = first({"tied": [source, source]})
            gradient = differentiate(converted)
            handed_over.append((passed_on, nest, gradient))
            for array in (*passed_on, nest["tied"][1]):
                require_equal(array, VALUES)
            require_equal(gradient, doubled)
            conversions += 2 + len(CONVERSIONS)
            gradients += 1
    return np.array([conversions, gradients])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="?", type=int, default=10_000_000)
    share = -(-parser.parse_args().operations // (STAGES * THREADS))
    work(1)
    gc.freeze()
    sys.setswitchinterval(1e-4)
    start, totals, resident, blocks = time.monotonic(), np.zeros(2, int), [], []
    with ThreadPoolExecutor(THREADS) as threads:
        for _ in range(STAGES):
            totals += sum(threads.map(work, [share] * THREADS))
            handed_over.clear()
            gc.collect()
            resident.append(psutil.Process().memory_info().rss)
            blocks.append(sys.getallocatedblocks())
            print(
                f"{time.monotonic() - start:4.0f} s {totals[0]:11,} conversions {totals[1]:11,} gradients "
                f"{resident[-1] / 2**20:8.1f} MiB resident {blocks[-1]:9,} Python blocks",
                flush=True,
            )
    growth, block_growth = resident[-1] - resident[WARM_STAGES - 1], blocks[-1] - blocks[WARM_STAGES - 1]
    print(f"after warming up, memory grew by {growth / 2**20:.1f} MiB and {block_growth} Python blocks")
    if growth > ALLOWED_GROWTH or block_growth > 1000:
        sys.exit("memory is not flat")


if __name__ == "__main__":
    main()
