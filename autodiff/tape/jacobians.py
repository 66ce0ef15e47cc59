"""All the derivatives of a target, from its backward pass: many rows at a time, or many columns if those are fewer."""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.tape.batching import LinearTrace
from autodiff.tape.forward import Transpose
from autodiff.tape.leaves import unshared
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_complex
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE
from tensor.ops.data_types import ASTYPE, astype
from tensor.ops.manipulation import CONCAT, PERMUTE_DIMS, RESHAPE, STACK

Linear = Callable[[Tensor], Sequence[Any]]

_FEWEST_BATCHED_ROWS = 5
_ELEMENTS_IN_A_BATCH = 1 << 19  # of its largest value, which bounds the memory that batching adds


def jacobians_of(target: Tensor, sources: list[Any], pull_back: Linear, zeros: bool, can_batch: bool) -> list[Any]:
    """For each source an array of shape `target.shape + source.shape`. One that is not connected gets None or zeros.

    `pull_back(seed)` returns the gradient of each source. It `can_batch` if it is made of our own rules alone.
    """
    tensors = [source for source in sources if type(source) is Tensor]
    is_real = not any(is_complex(x.dtype) for x in (target, *tensors))
    if not target.size:
        matrices: list[Any] = [None] * len(sources)
    elif can_batch and is_real and 4 * sum(source.size for source in tensors) + 32 < target.size:
        matrices = _by_columns(target, sources, pull_back)
    else:
        matrices = _by_rows(target, pull_back, can_batch)
    if target.size and is_complex(target.dtype):  # a real source's gradient has only the real part of the derivative
        for place, imaginary in enumerate(_by_rows(target, lambda seed: pull_back(seed * 1j), can_batch)):
            if imaginary is not None and not is_complex(imaginary.dtype):
                matrices[place] = matrices[place] + imaginary * 1j

    jacobians = []
    for source, matrix in zip(sources, unshared(matrices, sources, False, []), strict=True):
        if matrix is not None:
            matrix = RESHAPE(matrix, target.shape + source.shape)
        elif type(source) is Tensor and (zeros or not target.size):
            matrix = FULL_LIKE(source, target.shape + source.shape, 0, source.dtype)
        jacobians.append(matrix)
    return jacobians


def _unit_vectors(like: Tensor, start: int, stop: int) -> Tensor:
    """Some rows of the identity matrix, each with the shape and the dtype of `like`."""
    positions = RANGE_LIKE(like, like.size)
    rows = ASTYPE(positions[start:stop, None] == positions, like.dtype)
    return RESHAPE(rows, (len(rows), *like.shape))


def _by_rows(like: Tensor, function: Linear, can_batch: bool) -> list[Any]:
    """The outputs of `function` for each unit vector like `like`, stacked along a first axis."""
    size = like.size
    if size == 1:
        return [None if row is None else row[None] for row in function(FULL_LIKE(like, like.shape, 1, like.dtype))]
    if size < _FEWEST_BATCHED_ROWS or not can_batch:
        rows = [function(_unit_vectors(like, row, row + 1)[0, ...]) for row in range(size)]
        return [None if parts[0] is None else STACK(*parts, 0) for parts in zip(*rows, strict=True)]
    trace = LinearTrace(function, FULL_LIKE(like, like.shape, 1, like.dtype))
    count = max(1, _ELEMENTS_IN_A_BATCH // trace.largest_size)
    batches = [trace(_unit_vectors(like, start, start + count)) for start in range(0, size, count)]
    if len(batches) == 1:
        return batches[0]
    return [None if parts[0] is None else CONCAT(*parts, 0) for parts in zip(*batches, strict=True)]


def _by_columns(target: Tensor, sources: list[Any], pull_back: Linear) -> list[Any]:
    """What `_by_rows` gives, from the transpose of the backward pass, which is forward mode."""
    transpose = Transpose(lambda seeds: pull_back(seeds[0]), [target])
    matrices: list[Any] = []
    for place, (source, gradient) in enumerate(zip(sources, transpose.gradients, strict=True)):
        if gradient is None:
            matrices.append(None)
            continue
        columns = _by_rows(source, transpose.of_one(place), True)[0] if source.size else None
        if columns is None:  # the gradient is a constant zero
            matrices.append(FULL_LIKE(source, (target.size, source.size), 0, source.dtype))
        else:
            rows = PERMUTE_DIMS(RESHAPE(columns, (source.size, target.size)), (1, 0))
            matrices.append(astype(RESHAPE(rows, (-1,)), source.dtype, copy=False))  # a row-major copy
    return matrices
