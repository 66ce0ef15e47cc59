"""A program split at random across the three frameworks equals the same program in torch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import interop
import tensor as xp
from tests.isolation import run_isolated, run_python

LIBRARIES = {"torch": torch, "jax": jnp, "tensor": xp}
GRAD = {"torch": torch.func.grad, "jax": jax.grad, "tensor": autodiff.grad}
OPS = {
    "tanh": lambda library, a, b: (library.tanh(a), b),
    "swap": lambda library, a, b: (b, a),
    "product": lambda library, a, b: (a * b, b),
    "matmul": lambda library, a, b: (a @ b, library.sin(a)),
    "centre": lambda library, a, b: (a - library.mean(b), b.T),
    "select": lambda library, a, b: (library.where(a > b, a, 0.5 * b), a),
    "drop": lambda library, a, b: (library.cos(a), library.ones_like(b)),
}
frameworks = st.sampled_from(list(LIBRARIES))
# A program is a list of steps; a step is an op, or a framework with a program to run in it.
programs = st.recursive(
    st.lists(st.sampled_from(list(OPS)), min_size=1, max_size=2),
    lambda inner: st.lists(st.sampled_from(list(OPS)) | st.tuples(frameworks, inner), min_size=1, max_size=3),
    max_leaves=4,
)


def build(program, name, is_split):
    steps = []
    for step in program:
        if isinstance(step, str):
            steps.append(lambda a, b, op=OPS[step]: op(LIBRARIES[name], a, b))
        elif is_split:
            steps.append(getattr(interop, f"{step[0]}_function")(build(step[1], step[0], is_split)))
        else:
            steps.append(build(step[1], name, is_split))

    def run(a, b):
        for step in steps:
            a, b = step(a, b)
        return a, b

    return run


def derivative(run, name, order):
    library = LIBRARIES[name]

    def loss(a, b):
        a, b = run(a, b)
        return library.sum(a * a * b)

    def sum_of_sines(function):
        return lambda a, b: library.sum(library.sin(function(a, b)))

    for _ in range(order):
        loss = sum_of_sines(GRAD[name](loss))
    return loss


@settings(max_examples=40)
@given(frameworks, frameworks, frameworks, programs, st.integers(0, 2), st.integers(0, 1000))
def test_split_program(caller, outer, inner, program, order, seed):
    program = [(outer, ["matmul", (inner, program)])]
    arrays = list(np.random.default_rng(seed).uniform(-0.7, 0.7, (2, 2, 2)).astype(np.float32))
    expected = derivative(build(program, "torch", is_split=False), "torch", order)(*interop.to_torch(arrays))
    split = derivative(build(program, caller, is_split=True), caller, order)
    if caller == "jax" and seed % 2:
        split = jax.jit(split)
    actual = split(*getattr(interop, f"to_{caller}")(arrays))
    np.testing.assert_allclose(interop.to_numpy(actual), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.base_only  # every set has test_effects.py, whose cases this mixes
def test_effects_at_any_call():
    finished = run_python("-m", "tests.interop.bridges.random_effects", "80")
    equal, refused, errors, wrong = map(int, finished.stdout.split())
    assert wrong == 0, finished.stderr
    assert errors <= 3 and equal > 3 * refused  # those refused are random, or update a buffer, on several devices


def test_an_operand_that_waits_for_another_bridged_call():
    """In a process of its own, since a fault here would be a deadlock."""
    program = """
        import jax, jax.numpy as jnp, torch, interop
        f, x = interop.torch_function(torch.nn.Tanh()), jnp.ones((1000, 1000))
        slow, jitted = jax.jit(lambda x: x @ x @ x), jax.jit(f)
        for use in (f, jax.grad(lambda x: f(x).sum())):
            for _ in range(3):
                use(jitted(slow(x)))
        print("done")
    """
    assert run_isolated(program) == "done"


def test_deep_nesting_with_dropout_on_large_arrays():
    """In a process of its own, since a fault here would be a deadlock between XLA's threads."""
    program = """
        import jax, jax.numpy as jnp, torch, interop
        f = interop.torch_function(lambda x: torch.nn.functional.dropout(x))
        for _ in range(3):
            in_jax = interop.jax_function(lambda x, f=f: f(x @ jnp.eye(256)) + 0 * f(x.T @ x))
            f = interop.torch_function(lambda x, f=in_jax: torch.nn.functional.dropout(f(x), 0.1))
        x = jnp.ones((256, 256))
        y, gradient = jax.jit(lambda x: (lambda y, pull_back: (y, pull_back(x)[0]))(*jax.vjp(f, x)))(x)
        print(bool(y.any()), bool(jnp.allclose(y, gradient)))
    """
    assert run_isolated(program) == "True True"
