"""Moves arrays and gradients between NumPy, PyTorch, JAX and Tensor."""
