"""The matrix product."""

import math
from typing import Any

import numpy as np

from tensor.array import Tensor
from tensor.engine.dispatch import Primitive


def _matmul_on_host(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    if x1.ndim > 2 and x2.ndim == 2 and x1.shape[-1] == x2.shape[0]:  # one tall product beats a stack of short ones
        rows = x1.reshape(math.prod(x1.shape[:-1]), x1.shape[-1])
        return np.matmul(rows, x2).reshape(*x1.shape[:-1], x2.shape[1])
    return np.matmul(x1, x2)


MATMUL = Primitive(
    "matmul", lambda xp, x1, x2: xp.matmul(x1, x2), on_host=_matmul_on_host, promote="common", widen=True
)


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """`x1 @ x2`: the product of matrices or vectors, with any leading axes broadcast."""
    return MATMUL(x1, x2)
