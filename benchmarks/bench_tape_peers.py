"""The tape's programs beside HIPS autograd and eager JAX."""

from benchmarks import models
from benchmarks.bench_tape import SIZES, tape_step
from benchmarks.timing import Results, race


def autograd_step(program, variables, others):
    import autograd
    import autograd.scipy.special

    ops = models.numpy_like_ops(autograd.numpy, autograd.scipy.special.erf)
    gradient = autograd.grad(lambda variables: program(ops, *variables, *others))
    return lambda _: gradient(variables)


def jax_step(program, variables, others):
    import jax

    ops = models.numpy_like_ops(jax.numpy, jax.scipy.special.erf)
    variables, others = jax.device_put((variables, others))
    gradient = jax.grad(lambda variables: program(ops, *variables, *others))
    return lambda _: jax.block_until_ready(gradient(variables))


def against_other_peers(results):
    for program, sizes in SIZES.items():
        size = sizes[1]
        arguments = models.arguments_for(program, *size)
        steps = [make(program, *arguments) for make in (tape_step, autograd_step, jax_step)]
        ours, autograd_time, jax_time = race(steps, lambda: range(5), rounds=5)
        results.add(f"{program.__name__} {size}", "HIPS autograd", ours, autograd_time)
        results.add(f"{program.__name__} {size}", "eager JAX", ours, jax_time)


results = Results("Forward and backward")
against_other_peers(results)
results.show()
