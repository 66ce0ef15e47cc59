"""JAX."""

from tensor.exchange.frameworks.jax.framework import FRAMEWORK as FRAMEWORK
