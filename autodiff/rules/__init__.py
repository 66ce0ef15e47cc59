"""The derivative of every primitive, in modules named as those of `tensor.ops` are. `table` says how to write one."""

# ruff: noqa: F401 (each module enters its rules in the table)

from autodiff.rules import (
    constant,
    elementwise,
    fft,
    indexing,
    linalg,
    linear_algebra,
    manipulation,
    nn,
    special,
    statistical,
    windows,
)
