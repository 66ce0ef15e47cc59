"""The derivative of every primitive, in one module for each module of `tensor.ops`. `table` says how to write one."""

from autodiff.rules import core, elementwise

__all__ = ["core", "elementwise"]
