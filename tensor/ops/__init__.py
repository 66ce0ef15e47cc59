"""The functions of the namespace, one module to a chapter of the array API. Each is a primitive, or is made of some."""

from tensor.ops import creation, data_types, elementwise, indexing, linear_algebra, manipulation, statistical, writes

__all__ = [
    "creation",
    "data_types",
    "elementwise",
    "indexing",
    "linear_algebra",
    "manipulation",
    "statistical",
    "writes",
]
