"""Forward plus backward on the tape, beside torch eager. Our weights are torch's memory.

`python -m benchmarks.bench_tape [WORD ...]` runs the parts named: small, medium, large, length, collector.
"""

import gc
import sys
import time

import torch

import autodiff
import interop
import tensor as xp
from benchmarks import models
from benchmarks.timing import Results, race

SIZES = {  # up to 100 elements, a few thousand, and millions
    models.elementwise_chain: [(100,), (4096,), (2_000_000,)],
    models.mlp: [(8, 10), (64, 64), (2048, 1024)],
    models.attention: [(1, 2, 6, 8), (2, 4, 24, 16), (8, 8, 256, 64)],
    models.transformer_block: [(1, 6, 6), (4, 16, 32), (16, 256, 256)],
    models.reductions: [(10, 10), (64, 64), (2000, 1000)],
    models.indexing: [(10, 10), (128, 32), (16000, 128)],
    models.product: [(10, 10), (64, 64), (1500, 1500)],
}
CLASSES = {"small": (0, 3.0, 200), "medium": (1, 2.0, 100), "large": (2, 1.0, 3)}  # size, target, calls in a turn


def tape_step(program, variables, others):
    ops = models.tensor_ops()
    variables, others = ([xp.from_dlpack(torch.tensor(array)) for array in group] for group in (variables, others))

    def step(_):
        with autodiff.GradientTape() as tape:
            tape.watch(variables)
            loss = program(ops, *variables, *others)
        return tape.gradient(loss, variables)

    return step


def torch_step(program, variables, others):
    ops = models.torch_ops()
    variables = [torch.tensor(array, requires_grad=True) for array in variables]
    others = [torch.tensor(array) for array in others]
    return lambda _: torch.autograd.grad(program(ops, *variables, *others), variables)


def after_a_rest(calls):
    """Each library's idle threads spin for a while, and would take a core from the next contender."""
    time.sleep(0.2)
    return range(calls)


def against_torch(results, size_class):
    column, target, calls = CLASSES[size_class]
    for program, sizes in SIZES.items():
        arguments = models.arguments_for(program, *sizes[column])
        steps = [tape_step(program, *arguments), torch_step(program, *arguments)]
        if size_class == "large":
            ours, theirs = race(steps, lambda: after_a_rest(calls), rounds=3)
        else:
            ours, theirs = race(steps, lambda: range(calls), rounds=9)
        results.add(f"{size_class} {program.__name__} {sizes[column]}", "torch eager", ours, theirs, target)


def chain(_ops, x):
    for _ in range(len(x)):
        x = x[0] * 1.0 if x.ndim else x * 1.0
    return x


def rows(_ops, x):
    return sum(xp.sum(row * row) for row in x)


def recurrence(_ops, x):
    state = x[0]
    for step in range(len(x)):
        state = xp.tanh(state * x[step : step + 1, :] + 0.5)
    return xp.sum(state)


def living_rows(_ops, x):
    y = x * 1
    for row in list(y):
        row *= 2
    return xp.sum(y)


def exported_rows(ops, x):
    y = x * 1
    _exported = interop.to_numpy(y)
    return rows(ops, y)


LONG_PROGRAMS = {"a chain of products": chain, "a loop over rows": rows, "a recurrence": recurrence}


def long_step(program, count):
    return tape_step(program, [torch.ones(count, 4).numpy()], [])


def length(results):
    """Each row is the time for one step of a long tape, against that for one of a tape a tenth as long."""
    programs = {name: (program, 50_000) for name, program in LONG_PROGRAMS.items()}
    programs |= {"writes to living rows": (living_rows, 10_000), "reads beside an export": (exported_rows, 10_000)}
    for name, (program, count) in programs.items():
        long, short = race([long_step(program, count), long_step(program, count // 10)], lambda: range(1), rounds=3)
        results.add(f"{name}, each of {count:,} steps", f"each of {count // 10:,}", long / count, 10 * short / count)


def collector(results):
    """Python's collector on against off, with torch's objects to walk. A turn is long enough for a full collection."""
    for name, program in LONG_PROGRAMS.items():
        step = long_step(program, 50_000)

        def collected(item, step=step):
            gc.enable()  # `race` has turned it off
            step(item)

        on, off = race([collected, step], lambda: range(3), rounds=3)
        results.add(f"{name}, 50,000 steps", "no collector", on, off, 1 / 1.3)


if __name__ == "__main__":
    results = Results("Forward and backward")
    for part in sys.argv[1:] or [*CLASSES, "length", "collector"]:
        if part in CLASSES:
            against_torch(results, part)
        else:
            {"length": length, "collector": collector}[part](results)
    results.show()
