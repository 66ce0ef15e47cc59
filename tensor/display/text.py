"""The repr of a Tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor.display.elements import Elements
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.batches import is_batched

_MAX_ABRIDGED_VALUES = 1500  # NumPy's own abridgement still prints 6 ** rank


def format_tensor(tensor: Tensor) -> str:
    """It follows NumPy's print options."""
    if not storage.is_readable(tensor):
        place = stand_in_kind(tensor) if storage.is_traced(tensor) else f"device={str(tensor.device)!r}"
        return f"Tensor(shape={tensor.shape}, dtype={tensor.dtype}, {place})"
    elements, options = Elements(tensor), np.get_printoptions()
    is_whole = 0 < _bulk(elements.shape) <= options["threshold"]
    if is_whole:
        values = _format(elements.take([range(extent) for extent in elements.shape]))
    else:
        values = _format_corners(elements, options["edgeitems"]) if tensor.size else "[]"
    shape = "" if is_whole and elements.shape == tensor.shape else f", shape={tensor.shape}"
    return f"Tensor({values}{shape}, dtype={tensor.dtype})"


def stand_in_kind(tensor: Tensor) -> str:
    """Why a Tensor has no values."""
    return "batched" if is_batched(tensor) else "traced"


def _bulk(shape: Sequence[int]) -> int:
    """The number of values, weighted at high ranks for the brackets and blank lines around each."""
    return math.prod(shape) * max(len(shape) // 8, 1)


def _format(values: np.ndarray, **options: Any) -> str:
    return np.array2string(values, separator=", ", prefix="Tensor(", **options)


def _format_corners(elements: Elements, edge: int) -> str:
    """The ends of each axis. If those are too many, only of the last axes, at the start of the others."""
    shape = elements.shape
    fixed = 0
    while fixed < len(shape) - 2 and _bulk([min(n, 2 * edge) for n in shape[fixed:]]) > _MAX_ABRIDGED_VALUES:
        fixed += 1
    # One more index than is printed makes NumPy put in its dots. It prints the last value even with no edge items.
    ends = [range(n) if n <= 2 * edge else [*range(edge + 1), *range(n - max(edge, 1), n)] for n in shape[fixed:]]
    corners = elements.take([[0]] * fixed + ends)[(0,) * fixed + (...,)]
    return _format(corners, threshold=0) + (f" at [{'0, ' * fixed}...]" if fixed else "")
