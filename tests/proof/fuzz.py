"""Drives the descriptor validator with atheris. `make fuzz` runs it on a build with AddressSanitizer and UBSan.

The arguments are libFuzzer's. It writes a failing input to a file, and given that file it runs that input alone.
"""

import ctypes
import gc
import itertools
import sys

import atheris

sanitiser = ctypes.CDLL(None)
# What the imports allocate lives for good, so only later allocations can count as leaks.
sanitiser.__lsan_disable()
from tests.proof import descriptor_inputs  # noqa: E402

descriptor_inputs.exercise_seeded(seed=0, count=2000)
sanitiser.__lsan_enable()

LEAK_CHECK_INTERVAL = 20_000
runs = itertools.count(1)


def count_objects():
    gc.collect()
    return len(gc.get_objects())


objects_at_start = count_objects()


def run_one(data):
    descriptor_inputs.exercise(data)
    if next(runs) % LEAK_CHECK_INTERVAL == 0:
        # The collector's lists keep a leaked Python object reachable, which hides it from LeakSanitizer.
        assert count_objects() < objects_at_start + 1000, "Python objects have leaked"
        assert sanitiser.__lsan_do_recoverable_leak_check() == 0, "memory has leaked"


if __name__ == "__main__":
    atheris.Setup(sys.argv, run_one)
    atheris.Fuzz()
