"""Programs that end badly for a careless exchange. test_endings.py runs them in a process of their own."""

import gc
import itertools
import signal
import sys
import threading
import time

import jax
import numpy as np
import torch

import interop
from interop.testing import FRAMEWORKS, RawProducer, Recipe, abi, assert_same_bits
from tensor.nests.walk import flatten

CONVERSIONS = [getattr(interop, f"to_{framework}") for framework in FRAMEWORKS]
survivors = []


def exit_with_live_views():
    """Leaves views in globals, in a cycle, in unused capsules, in JAX's queue of work and in busy daemon threads."""
    sources = [*(Recipe(shape=(256, 256)).build(framework) for framework in FRAMEWORKS), RawProducer()]
    for source, first, second in itertools.product(sources, CONVERSIONS, CONVERSIONS):
        survivors.append(second(first(source)))
    survivors.extend(interop.to_tensor(source).__dlpack__(max_version=abi.VERSION) for source in sources)
    survivors.append(survivors)
    torch.survivors = np.survivors = survivors[:]

    def convert_for_ever():
        while True:
            interop.to_numpy(interop.to_tensor(sources[0])).sum()
            np.from_dlpack(interop.to_tensor(sources[0]))

    for _ in range(2):
        threading.Thread(target=convert_for_ever, daemon=True).start()
    cube = jax.jit(lambda matrix: matrix @ matrix @ matrix)
    for _ in range(20):
        cube(interop.to_jax(Recipe(shape=(512, 512)).build()))


class Sources:
    """ndarrays that reach us by way of each framework, and whose reference counts tell whether we let go of them."""

    def __init__(self):
        self.recipes = [Recipe(shape=(4, 4)), Recipe(shape=(4, 4), layouts=("reversed", "read-only"))]
        self.arrays = [recipe.build() for recipe in self.recipes]
        self.convert_every_way()
        self.references = self.count_references()

    def count_references(self):
        for _ in range(3):
            gc.collect()
        return [sys.getrefcount(array) for array in self.arrays]

    def convert_every_way(self):
        for first, second in itertools.product(CONVERSIONS, CONVERSIONS):
            second(first({"arrays": self.arrays, "tied": self.arrays[0]}))

    def assert_unharmed(self):
        assert self.count_references() == self.references, f"{self.count_references()} != {self.references}"
        for convert, (recipe, array) in itertools.product(CONVERSIONS, zip(self.recipes, self.arrays, strict=True)):
            assert_same_bits(convert(array), recipe.build())


def interrupt_conversions():
    """Has Ctrl-C's handler raise at hundreds of points within conversions."""
    sources = Sources()
    gc.freeze()
    gc.disable()  # Python drops an exception raised in JAX's callback for the collector
    signal.signal(signal.SIGALRM, signal.default_int_handler)

    # A function, as on Python 3.13 an interrupt at a loop's jump back can escape a `try` in the same frame.
    def convert_until_interrupted(microseconds):
        deadline = time.monotonic() + 60
        signal.setitimer(signal.ITIMER_REAL, microseconds * 1e-6)
        while time.monotonic() < deadline:
            sources.convert_every_way()

    for microseconds in range(1, 600):
        try:
            convert_until_interrupted(microseconds)
        except KeyboardInterrupt:
            continue
        raise AssertionError("an interrupt was swallowed")
    sources.assert_unharmed()
    gc.enable()


def fail_each_allocation():
    """Fails the first allocation of a conversion, then the second, and so on until it gets through."""
    from _testcapi import remove_mem_hooks, set_nomemory

    def fails_at(allocation, convert, source):
        gc.collect()  # empties the free lists, so that every run makes the same allocations
        try:
            set_nomemory(allocation, allocation + 1)
            try:
                convert(source)
            finally:
                remove_mem_hooks()
        except MemoryError:
            return True
        except BufferError as refusal:  # torch reports its own failure to allocate as a RuntimeError
            assert "allocate" in str(refusal)
            return True
        return False

    sources = Sources()
    gc.freeze()
    gc.disable()
    failures = 0
    # Every nest refers to this one object, so an error path that releases something twice shows in its count.
    _, leaf_structure = flatten(None)
    survivors.extend([leaf_structure] * 1000)
    leaf_references = sys.getrefcount(leaf_structure)
    # jaxlib crashes if it cannot allocate its own array object, under JAX's `from_dlpack` as well.
    targets = [convert for convert in CONVERSIONS if convert is not interop.to_jax]
    # CPython 3.11's own `list(items)` leaks `items` if it cannot allocate, so nests have arrays that are not counted.
    uncounted = [recipe.build() for recipe in sources.recipes]
    for arrays, wrap in ((sources.arrays, lambda array: array), (uncounted, lambda array: [array])):
        for first, second, index in itertools.product(CONVERSIONS, targets, range(len(arrays))):
            second(wrap(first(arrays[index])))  # what is done only at first use would take up all the trials
            outcomes = [fails_at(number, second, wrap(first(arrays[index]))) for number in range(80)]
            assert not any(outcomes[-10:]), "the trials ended before the conversion's last allocation"
            failures += sum(outcomes)
    for convert, allocation in itertools.product(targets, range(20)):
        producer = RawProducer()
        failures += fails_at(allocation, convert, producer.__dlpack__(max_version=abi.VERSION))
        gc.collect()
        assert producer.deleter_calls == 1
    assert failures > 100
    assert sys.getrefcount(leaf_structure) == leaf_references
    sources.assert_unharmed()
    gc.enable()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        print(name, flush=True)
