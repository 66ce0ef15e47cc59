"""A few numbers that tell whether a rerun gave the outputs of the forward pass.

A hash would not do, since a rerun may use other kernels, which round differently. A sketch is a random projection: the
distance between two sketches is about that between their arrays, so another order, sign or mask shows. The functions
here take the arrays of NumPy, torch or JAX.
"""

import math
from typing import Any

import numpy as np

SKETCH_LENGTH = 8
SKETCH_BYTES = 4 * SKETCH_LENGTH
BLOCK = 4099
# The projection is `DIRECTIONS[0]` for each block of elements, times a row of `DIRECTIONS[1]` that differs by block.
DIRECTIONS = np.random.default_rng(0).standard_normal((2, BLOCK, SKETCH_LENGTH), np.float32)
_NOISE = 1e-6  # an output that should be zero, such as the sum of centred values, is all rounding


def sketch(values: Any, rows: int, directions: Any) -> Any:
    """Of float32 values, one sketch for each index into their first `rows` axes."""
    leading, count = tuple(values.shape[:rows]), math.prod(values.shape[rows:])
    flat = values.reshape((*leading, count))
    blocks, rest = divmod(count, BLOCK)
    total = flat[..., count - rest :] @ directions[0, :rest]
    if blocks:
        projected = flat[..., : count - rest].reshape((*leading, blocks, BLOCK)) @ directions[0]
        total = total + (projected * directions[1][np.arange(blocks) % BLOCK]).sum(-2)
    return total


def differs(actual: Any, expected: Any, is_coarse: bool) -> Any:
    """For each row, whether two sketches are further apart than rounding explains. It is coarse in 16-bit floats."""
    tolerance = 3e-2 if is_coarse else 1e-4
    return abs(actual - expected).sum(-1) > tolerance * abs(expected).sum(-1) + _NOISE * SKETCH_LENGTH
