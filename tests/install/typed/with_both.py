"""A user's script, for mypy alone: `to_like`, whose result is Any unless both torch and JAX are installed."""

from typing import assert_type

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop
import tensor as xp

assert_type(interop.to_like(np.ones(3), xp.ones(3)), xp.Tensor)
assert_type(interop.to_like(np.ones(3), torch.ones(3)), torch.Tensor)
assert_type(interop.to_like(np.ones(3), jnp.ones(3)), jax.Array)
