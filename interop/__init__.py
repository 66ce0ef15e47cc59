"""Moves arrays and gradients between NumPy, PyTorch, JAX and Tensor.

A conversion raises `BufferError` for an array that cannot cross, and its subclass `DLPackError` for an illegal
descriptor. It raises `TypeError` for what is no array or nest, for a list of numbers, and for an object whose only
arrays are not among its leaves. It raises `ValueError` for a nest with a cycle, or more than 200 deep. An array has at
most 64 dimensions. An array of text, dates or JAX's float0, or a table of only text or dates, passes through a nest,
and is refused by itself.
"""

import importlib
from typing import TYPE_CHECKING, Any

from interop import rows
from interop.bridges import jax_function, tensor_function, torch_function
from interop.inspection import explain
from interop.mapping import map_arrays
from interop.measures.comparisons import Comparison, compare
from interop.measures.summaries import Summary, summary
from interop.modules.torch_module import torch_module
from interop.modules.translate import translate
from interop.overlap import shares_memory
from interop.report import Report
from tensor.host.numpy_alignment import aligned_numpy

if TYPE_CHECKING:
    import jax
    import numpy as np
    import torch

    from interop.signatures import Conversion, ConversionByExample, ConversionToLibrary
    from tensor import Tensor

    to_numpy: Conversion[np.ndarray[Any, Any]]
    to_torch: Conversion[torch.Tensor]
    to_jax: Conversion[jax.Array]
    to_tensor: Conversion[Tensor]
    to: ConversionToLibrary
    to_like: ConversionByExample
else:
    from interop.conversions import to, to_jax, to_like, to_numpy, to_tensor, to_torch

rows.load_display = lambda name: importlib.import_module(f"interop.display.{name}")

__all__ = [
    "Comparison",
    "Report",
    "Summary",
    "aligned_numpy",
    "compare",
    "explain",
    "jax_function",
    "map_arrays",
    "shares_memory",
    "summary",
    "tensor_function",
    "to",
    "to_jax",
    "to_like",
    "to_numpy",
    "to_tensor",
    "to_torch",
    "torch_function",
    "torch_module",
    "translate",
]
