"""Finds out whether each row of a target depends only on the same row of its sources, for `batch_jacobian`.

A backward pass whose seed is zero in some rows must give exactly zero in those rows, whatever the size of the others.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.tape.batching.axes import aligned
from autodiff.tape.linearity import raise_if
from tensor.engine.array import Tensor
from tensor.engine.batches import all_rows
from tensor.engine.promotion import is_complex
from tensor.engine.recording import current_trace
from tensor.ops.creation import asarray
from tensor.ops.data_types import finfo
from tensor.ops.searching import WHERE

_ROWS_MIX = (
    "batch_jacobian needs each row of the target to depend only on the same row of the source, and here the rows mix, "
    "as they do in a mean or a maximum over the first axis; use jacobian, or reduce each row alone with axis="
)


def in_rows(is_chosen: Tensor, row: Tensor) -> Tensor:
    """`row` in each of the chosen rows, and zeros in the others."""
    return WHERE(aligned(is_chosen, row.ndim), row, 0)


def rows_reached_by_others(target: Tensor, pull_back: Callable[[Tensor], Sequence[Any]]) -> list[int]:
    """The rows of the sources that other rows of the target reach with terms so small that they may be rounding.

    Those come from terms that cancel, as when the largest of all logits is subtracted before a softmax. Larger ones
    raise, and under a trace any do, since a compiled program cannot add a backward pass for such a row.
    """
    weights = np.random.default_rng(0).uniform(0.5, 1, target.shape) * (1 + 0.7j if is_complex(target.dtype) else 1)
    seed = asarray(weights, dtype=target.dtype, device=target.device)
    largest: dict[int, Tensor] = {}  # for each source, by row
    leaked: dict[int, Tensor] = {}  # the same, in the passes that do not seed the row
    for chosen in _separating_sets(len(target)):
        is_seeded = asarray(chosen, device=target.device)
        for place, gradient in enumerate(pull_back(WHERE(aligned(is_seeded, seed.ndim - 1), seed, 0))):
            if gradient is not None and gradient.size:
                sizes = abs(gradient).reshape(len(target), -1)
                sizes = WHERE(sizes > 0, sizes, 0).max(1)  # a zero seed times an infinite slope is NaN
                largest[place] = _larger(sizes, largest.get(place))
                leaked[place] = _larger(WHERE(is_seeded, 0, sizes), leaked.get(place))

    rows: set[int] = set()
    for place, sizes in leaked.items():
        if current_trace() is not None:
            raise_if(sizes > 0, ValueError(_ROWS_MIX))
        else:
            epsilon = max(finfo(sizes.dtype).eps, finfo(target.dtype).eps)
            raise_if(sizes > largest[place].max() * epsilon**0.5, ValueError(_ROWS_MIX))
            rows.update(all_rows(sizes > 0).nonzero()[-1].tolist())
    return sorted(rows)


def _larger(sizes: Tensor, others: Tensor | None) -> Tensor:
    return sizes if others is None else WHERE(sizes > others, sizes, others)


def _separating_sets(count: int) -> Iterator[np.ndarray]:
    """Masks of rows, such that for any two rows some mask has the first and not the second.

    Each row gets a number of its own with half of its bits set, so that no row's bits are among another's.
    """
    bits = next(bits for bits in itertools.count() if math.comb(bits, bits // 2) >= count)
    numbers = np.flatnonzero(np.bitwise_count(np.arange(1 << bits)) == bits // 2)[:count]
    return (numbers & (1 << bit) != 0 for bit in range(bits))
