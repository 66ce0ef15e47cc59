"""The derivative of every primitive, in modules named as those of `tensor.ops` are. `table` says how to write one."""

from autodiff.rules import constant, elementwise, fft, indexing, linalg, linear_algebra, manipulation, nn, statistical

__all__ = [
    "constant",
    "elementwise",
    "fft",
    "indexing",
    "linalg",
    "linear_algebra",
    "manipulation",
    "nn",
    "statistical",
]
