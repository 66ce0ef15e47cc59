"""Moves arrays and gradients between NumPy, PyTorch, JAX and Tensor."""

from interop.bridges import jax_function, tensor_function, torch_function
from interop.conversions import to_jax, to_like, to_numpy, to_tensor, to_torch
from interop.inspection import explain, shares_memory
from interop.report import Report

__all__ = [
    "Report",
    "explain",
    "jax_function",
    "shares_memory",
    "tensor_function",
    "to_jax",
    "to_like",
    "to_numpy",
    "to_tensor",
    "to_torch",
    "torch_function",
]
