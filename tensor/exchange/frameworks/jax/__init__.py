"""JAX.

What JAX gets is as safe as what `jnp.asarray` makes. Its bools are 0 or 1, so sharing bools reads them once. Its arrays
are plainly shared with other libraries, unless we gave JAX that memory as read-only, or its pages are read-only.
"""

from tensor.exchange.frameworks.jax.framework import FRAMEWORK as FRAMEWORK
