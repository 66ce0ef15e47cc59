"""All the derivatives of a target, from its backward pass: many rows at a time, or many columns if those are fewer."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.tape.batching.axes import aligned, moved
from autodiff.tape.batching.mapping import map_rows
from autodiff.tape.forward import Transpose
from autodiff.tape.leaves import unshared
from autodiff.tape.linearity import raise_if
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_complex
from tensor.engine.recording import current_trace, seen_only_by
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE, asarray
from tensor.ops.data_types import ASTYPE, astype, finfo
from tensor.ops.manipulation import BROADCAST_TO, CONCAT, PERMUTE_DIMS, RESHAPE, STACK
from tensor.ops.searching import WHERE

Linear = Callable[[Tensor], Sequence[Any]]

_FEWEST_BATCHED_ROWS = 5
_ELEMENTS_IN_A_BATCH = 1 << 19  # of its largest value, which bounds the memory that batching adds
_EXACT_FACTORS = np.outer([1, -1], 2.0 ** np.arange(-4, 4)).ravel()
_ROWS_DEPEND = (
    "batch_jacobian needs each row of the target to depend only on the same row of the source, and here the rows mix, "
    "as they do in a mean over the first axis; use jacobian"
)


class BackwardPass(NamedTuple):
    pull_back: Linear  # from a gradient of the target to that of each source
    is_plain: bool  # it is made of our own rules alone, so it is linear and never needs the values of a gradient
    largest_size: int  # of the values that it passes through


def jacobians_of(target: Tensor, sources: list[Any], backward: BackwardPass, zeros: bool) -> list[Any]:
    """For each source an array of shape `target.shape + source.shape`. One that is not connected gets None or zeros."""
    tensors = [source for source in sources if type(source) is Tensor]
    is_real = not any(is_complex(x.dtype) for x in (target, *tensors))
    if backward.is_plain and is_real and 4 * sum(source.size for source in tensors) + 32 < target.size:
        matrices = _by_columns(target, sources, backward)
    else:
        matrices = _with_imaginary_parts(target, backward) if target.size else [None] * len(sources)
    return _finished(matrices, sources, lambda source: target.shape + source.shape, zeros or not target.size)


def jacobians_by_row(target: Tensor, sources: list[Any], backward: BackwardPass, zeros: bool) -> list[Any]:
    """The blocks on the diagonal of each Jacobian. If there are no others, all rows can share a backward pass."""
    matrices: list[Any] = [None] * len(sources)
    if target.size:
        like = FULL_LIKE(target, target.shape[1:], 0, target.dtype)
        shared = backward._replace(pull_back=lambda seed: backward.pull_back(BROADCAST_TO(seed, target.shape)))
        matrices = _with_imaginary_parts(like, shared)
        with seen_only_by():
            _require_independent_rows(target, backward.pull_back)
        matrices = [None if matrix is None else moved(matrix, 1, 1, 0) for matrix in matrices]
    return _finished(matrices, sources, lambda source: target.shape + source.shape[1:], zeros or not target.size)


def _require_independent_rows(target: Tensor, pull_back: Linear) -> None:
    """If each row of the target is scaled by a factor of its own, so must the same row of each gradient be.

    The factors are powers of two, so independent rows round just as before, even where their terms cancel. Each pass
    takes them from one digit of the rows' numbers, so any two rows differ in some pass.
    """
    rng, count, base = np.random.default_rng(0), len(target), len(_EXACT_FACTORS)
    weights = rng.uniform(0.5, 1, target.shape[1:]) * (1 + 0.7j if is_complex(target.dtype) else 1)

    def gradients_for(factors: np.ndarray) -> Sequence[Any]:
        return pull_back(asarray(np.multiply.outer(factors, weights), dtype=target.dtype, device=target.device))

    unscaled, numbers = gradients_for(np.ones(count)), rng.permutation(count)
    while numbers.any():
        numbers, digits = np.divmod(numbers, base)
        factors = _EXACT_FACTORS[digits]
        for before, after in zip(unscaled, gradients_for(factors), strict=True):
            if before is None or not before.size:
                continue
            expected = before * aligned(asarray(factors, dtype=before.dtype, device=before.device), before.ndim - 1)
            error = abs(after - expected)
            is_finite = error < math.inf
            limits = max((finfo(x.dtype) for x in (before, target)), key=lambda limits: limits.eps)
            # Rows may meet in terms that cancel, as when the largest of all logits is subtracted before a softmax.
            allowed = WHERE(is_finite, abs(expected), 0).max() * limits.eps**0.5 + base * limits.smallest_normal
            raise_if(is_finite & (error > allowed), ValueError(_ROWS_DEPEND))


def _with_imaginary_parts(target: Tensor, backward: BackwardPass) -> list[Any]:
    """`_by_rows`, also for a complex target, of whose derivative a real source's gradient has only the real part."""
    matrices = _by_rows(target, backward)
    if is_complex(target.dtype):
        rotated = backward._replace(pull_back=lambda seed: backward.pull_back(seed * 1j))
        for place, imaginary in enumerate(_by_rows(target, rotated)):
            if imaginary is not None and not is_complex(imaginary.dtype):
                matrices[place] = matrices[place] + imaginary * 1j
    return matrices


def _finished(matrices: list[Any], sources: list[Any], shape_of: Callable[[Tensor], tuple], zeros: bool) -> list[Any]:
    jacobians = []
    for source, matrix in zip(sources, unshared(matrices, sources, False, []), strict=True):
        if matrix is not None:
            matrix = RESHAPE(matrix, shape_of(source))
        elif type(source) is Tensor and zeros:
            matrix = FULL_LIKE(source, shape_of(source), 0, source.dtype)
        jacobians.append(matrix)
    return jacobians


def _unit_vectors(like: Tensor, start: int, stop: int) -> Tensor:
    """Some rows of the identity matrix, each with the shape and the dtype of `like`."""
    positions = RANGE_LIKE(like, like.size)
    rows = ASTYPE(positions[start:stop, None] == positions, like.dtype)
    return RESHAPE(rows, (len(rows), *like.shape))


def _by_rows(like: Tensor, backward: BackwardPass) -> list[Any]:
    """The gradients for each unit vector like `like`, stacked along a first axis."""
    size, function = like.size, backward.pull_back
    can_batch = backward.is_plain or current_trace() is not None  # where no gradient function can take values anyway
    if size == 1:
        return [None if row is None else row[None] for row in function(FULL_LIKE(like, like.shape, 1, like.dtype))]
    if size < _FEWEST_BATCHED_ROWS or not can_batch:
        rows = [function(_unit_vectors(like, row, row + 1)[0, ...]) for row in range(size)]
        return [None if parts[0] is None else STACK(*parts, 0) for parts in zip(*rows, strict=True)]
    count = max(1, _ELEMENTS_IN_A_BATCH // max(size, backward.largest_size))
    seeds = (_unit_vectors(like, start, start + count) for start in range(0, size, count))
    batches = [map_rows(lambda rows: function(rows[0]), [batch], (0,), len(batch)) for batch in seeds]
    if len(batches) == 1:
        return batches[0]
    return [None if parts[0] is None else CONCAT(*parts, 0) for parts in zip(*batches, strict=True)]


def _by_columns(target: Tensor, sources: list[Any], backward: BackwardPass) -> list[Any]:
    """What `_by_rows` gives, from the transpose of the backward pass, which is forward mode."""
    transpose = Transpose(lambda seeds: backward.pull_back(seeds[0]), [target])
    matrices: list[Any] = []
    for place, (source, gradient) in enumerate(zip(sources, transpose.gradients, strict=True)):
        if gradient is None:
            matrices.append(None)
            continue
        columns = _by_rows(source, backward._replace(pull_back=transpose.of_one(place)))[0] if source.size else None
        if columns is None:  # the gradient is a constant zero
            matrices.append(FULL_LIKE(source, (target.size, source.size), 0, source.dtype))
        else:
            rows = PERMUTE_DIMS(RESHAPE(columns, (source.size, target.size)), (1, 0))
            matrices.append(astype(RESHAPE(rows, (-1,)), source.dtype, copy=False))  # a row-major copy
    return matrices
