"""NumPy under `aligned_numpy` against NumPy on its own allocator, and what JAX gains by it."""

import contextvars
import functools

import jax
import numpy as np

import interop
from benchmarks.timing import Results, race

results = Results("aligned_numpy")
copy_to_jax = functools.partial(interop.to_jax, copy=True)  # what unaligned memory gets
inside, outside = contextvars.Context(), contextvars.Context()
inside.run(interop.aligned_numpy().__enter__)


def compare(name, work, calls, peer=None, against="NumPy's allocator", at_least=0.9):
    def repeat(function, _):
        for _ in range(calls):
            function()

    contenders = [functools.partial(inside.run, repeat, work), functools.partial(outside.run, repeat, peer or work)]
    ours, theirs = race(contenders, lambda: [None], rounds=9)
    results.add(name, against, ours / calls, theirs / calls, at_least)


def grow(limit):
    x = np.empty(0, np.uint8)
    for size in range(0, limit, 1 << 15):  # as `np.fromfile` grows an array while it reads text
        x.resize(size, refcheck=False)


for label, size, calls in [
    ("96 elements", 96, 5000),
    ("400 kB", 10**5, 100),
    ("12 MB", 3 * 10**6, 4),
    ("80 MB", 2 * 10**7, 1),
]:
    x = np.ones(size, np.float32)
    compare(f"empty, {label}", lambda size=size: np.empty(size, np.float32), max(calls, 100))
    compare(f"zeros, then a write, {label}", lambda size=size: np.zeros(size, np.float32).fill(1), calls)
    compare(f"x * x + x * 2, {label}", lambda x=x: x * x + x * 2, calls)
    for against, convert in [("to_jax, with a copy", copy_to_jax), ("jax.device_put", jax.device_put)]:
        compare(
            f"x * 2 into JAX, {label}",
            lambda x=x: interop.to_jax(x * 2, copy=False).block_until_ready(),
            min(calls, 200),
            lambda x=x, convert=convert: convert(x * 2).block_until_ready(),
            against,
            at_least=None,
        )
compare("100,000 small arrays, all kept", lambda: [np.empty(5) for _ in range(100_000)], 1)
for megabytes in (8, 80):
    compare(f"resizing in steps up to {megabytes} MB", functools.partial(grow, megabytes << 20), 1, at_least=None)


def enter_and_leave(make_context):
    with make_context():
        pass


errstate = functools.partial(np.errstate, all="ignore")
compare(
    "entering and leaving",
    functools.partial(enter_and_leave, interop.aligned_numpy),
    2000,
    functools.partial(enter_and_leave, errstate),
    "np.errstate",
    at_least=None,
)
results.show()
