import jax
import jax.numpy as jnp
import pytest
from jax import lax

from interop.modules.torch_module.forwarding import forwarded_inputs


def scanned(step):
    return lambda a, b: lax.scan(jax.checkpoint(step), a[0], b)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (b, a + 1, 1.0, a), [1, None, None, 0]),
        (jax.checkpoint(jax.jit(lambda a, b: (b, -a, a))), [1, None, 0]),
        (lambda a, b: (a.T, jax.checkpoint(jnp.transpose)(a.T)), [None, 0]),
        (lambda a, b: (a.transpose(1, 2, 0).transpose(1, 2, 0), b.transpose(1, 2, 0).transpose(2, 0, 1)), [None, 1]),
        (scanned(lambda carry, row: (row, (row, row.T, carry))), [None, 1, None, None]),
        (lambda a, b: lax.scan(jax.checkpoint(lambda pair, _: (pair[::-1], pair[0])), (a, b), length=1), [None] * 3),
        (lambda a, b: lax.cond(a.sum() > 0, lambda: a, lambda: b), [None]),
    ],
)
def test_only_outputs_that_equal_an_input_are_found(function, expected):
    cube = jnp.ones((2, 2, 2))
    assert forwarded_inputs(jax.make_jaxpr(function)(cube, cube).jaxpr) == expected
