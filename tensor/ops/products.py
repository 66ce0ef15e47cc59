"""The matrix product."""

from typing import Any

import numpy as np

from tensor.engine.array import Tensor
from tensor.engine.dispatch import Primitive
from tensor.fastpaths.folds import MatrixProduct

MATMUL = Primitive(
    "matmul",
    lambda xp, x1, x2: xp.matmul(x1, x2),
    on_host=np.matmul,
    shortcut=MatrixProduct(),
    promote="common",
    widen=True,
)


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """`x1 @ x2`: the product of matrices or vectors, with any leading axes broadcast."""
    return MATMUL(x1, x2)
