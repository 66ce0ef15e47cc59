"""The derivative of every primitive, in one module for each module of `tensor.ops`. `table` says how to write one."""

from autodiff.rules import arrays, core, elementwise, fourier, linalg, nn

__all__ = ["arrays", "core", "elementwise", "fourier", "linalg", "nn"]
