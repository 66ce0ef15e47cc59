"""Moves arrays and gradients between NumPy, PyTorch, JAX and Tensor."""

from interop.conversions import to_jax, to_like, to_numpy, to_tensor, to_torch
from interop.inspection import explain, shares_memory
from interop.report import Report

__all__ = ["Report", "explain", "shares_memory", "to_jax", "to_like", "to_numpy", "to_tensor", "to_torch"]
