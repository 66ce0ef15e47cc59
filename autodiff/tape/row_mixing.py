"""Checks that each row of a target depends only on the same row of its sources, for `batch_jacobian`.

A backward pass whose seed is zero in some rows must give exactly zero in those rows, whatever the size of the others.
No tolerance would do: rounding in a large row can exceed all the derivatives of a small one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.tape.batching.axes import aligned
from autodiff.tape.linearity import raise_if
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_complex
from tensor.engine.recording import current_trace, seen_only_by, thread_state
from tensor.ops.creation import FULL_LIKE, asarray
from tensor.ops.searching import WHERE

_ROWS_MIX = (
    "batch_jacobian needs each row of the target to depend only on the same row of the source, and here the rows mix, "
    "as they do in a mean or a maximum over the first axis; reduce each row alone with axis=, stop the gradient of a "
    "term that cancels, or use jacobian"
)
_GOT_NAN = (
    "While a tape is recording, batch_jacobian passes NaN to gradient functions, to find rows that mix. If one refuses "
    "NaN, call batch_jacobian after the tape's block, or use jacobian."
)


def require_independent_rows(target: Tensor, pull_back: Callable[[Tensor], Sequence[Any]], is_plain: bool) -> None:
    """Raises ValueError if rows mix. `is_plain` says that the backward pass runs no gradient function of the user's."""
    # Mixing through a factor that is zero, such as a new gate, would spoil only the Jacobian's own derivatives. A seed
    # of NaN gets through such a factor. But a user's gradient function may replace NaN, so it also gets numbers.
    may_be_differentiated = bool(thread_state().recorders) or current_trace() is not None
    with seen_only_by():
        seeds = [FULL_LIKE(target, target.shape, math.nan, target.dtype)] if may_be_differentiated else []
        if not (seeds and is_plain):
            weights = np.random.default_rng(0).uniform(0.5, 1, target.shape)
            phase = 1 + 0.7j if is_complex(target.dtype) else 1
            seeds.append(asarray(weights * phase, dtype=target.dtype, device=target.device))

        unseeded = pull_back(FULL_LIKE(target, target.shape, 0, target.dtype))  # NaN where a slope is infinite
        for seed, rows in itertools.product(seeds, _separating_sets(len(target))):
            is_seeded = asarray(rows, device=target.device)
            try:
                gradients = pull_back(WHERE(aligned(is_seeded, seed.ndim - 1), seed, 0))
            except Exception as error:
                if may_be_differentiated and seed is seeds[0]:
                    error.add_note(_GOT_NAN)
                raise
            for gradient, baseline in zip(gradients, unseeded, strict=True):
                if gradient is not None:
                    is_reached = (gradient != 0) & (baseline == 0) & ~aligned(is_seeded, gradient.ndim - 1)
                    raise_if(is_reached, ValueError(_ROWS_MIX))


def _separating_sets(count: int) -> Iterator[np.ndarray]:
    """Masks of rows, such that for any two rows some mask has the first and not the second.

    Each row gets a number of its own with half of its bits set, so that no row's bits are among another's.
    """
    bits = next(bits for bits in itertools.count() if math.comb(bits, bits // 2) >= count)
    numbers = np.flatnonzero(np.bitwise_count(np.arange(1 << bits)) == bits // 2)[:count]
    return (numbers & (1 << bit) != 0 for bit in range(bits))
