"""The functions of the namespace, one module to a topic. Each is a primitive, or is composed of primitives."""

# Tensor's operators and methods look these up when they are called.
from tensor.ops import casting, elementwise, filling, indexing, products, reductions, shapes, writes

__all__ = ["casting", "elementwise", "filling", "indexing", "products", "reductions", "shapes", "writes"]
