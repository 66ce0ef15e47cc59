"""A jitted step, forward and backward, beside torch eager and the same step in `jax.jit`."""

import jax
import torch

import autodiff
import tensor as xp
from benchmarks import models
from benchmarks.bench_tape import after_a_rest, tape_step, torch_step
from benchmarks.timing import Results, race


def jitted_step(program, variables, others):
    ops = models.tensor_ops()
    variables, others = ([xp.from_dlpack(torch.tensor(array)) for array in group] for group in (variables, others))
    step = autodiff.jit(autodiff.value_and_grad(lambda variables, others: program(ops, *variables, *others)))
    return lambda _: step(variables, others)


def jax_step(program, variables, others):
    ops = models.numpy_like_ops(jax.numpy, jax.scipy.special.erf)
    variables, others = jax.device_put((variables, others))
    step = jax.jit(jax.value_and_grad(lambda variables, others: program(ops, *variables, *others)))
    return lambda _: jax.block_until_ready(step(variables, others))


results = Results("autodiff.jit")
for program, size, calls, has_target in [
    (models.elementwise_chain, (2_000_000,), 10, True),
    (models.elementwise_chain, (8_000_000,), 3, True),
    (models.elementwise_chain, (100,), 200, False),
]:
    arguments = models.arguments_for(program, *size)
    steps = [make(program, *arguments) for make in (jitted_step, jax_step, torch_step, tape_step)]
    ours, in_jax, in_torch, on_tape = race(steps, lambda calls=calls: after_a_rest(calls), rounds=3)
    work = f"{program.__name__} {size}"
    results.add(work, "torch eager", ours, in_torch, 3.0 if has_target else None)
    results.add(work, "jax.jit", ours, in_jax, 1 / 1.15 if has_target else None)
    results.add(work, "our eager tape", ours, on_tape)
results.show()
