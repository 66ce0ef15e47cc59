"""A user's script, for mypy alone: the types of what needs JAX."""

from typing import Any, assert_type

import jax
import jax.numpy as jnp
import numpy as np

import interop
import tensor as xp

weight = assert_type(interop.to_jax(np.ones(3), dtype=jnp.float32), jax.Array)
assert_type(interop.to_jax({"bias": xp.ones(3)}), dict[str, jax.Array])
assert_type(interop.to_numpy(weight), np.ndarray[Any, Any])


@interop.jax_function
def simulate(position: jax.Array) -> jax.Array:
    return jnp.sin(position)


simulate(xp.ones(3))  # any framework's array, whatever the function's own annotations say
jax.grad(interop.tensor_function(xp.sum))(weight)
