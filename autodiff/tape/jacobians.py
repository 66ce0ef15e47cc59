"""All the derivatives of a target, from its backward pass: many rows at a time, or many columns if those are fewer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.tape.batching.axes import moved
from autodiff.tape.batching.mapping import map_rows
from autodiff.tape.forward import Transpose
from autodiff.tape.leaves import unshared
from autodiff.tape.row_mixing import require_independent_rows
from tensor.engine.array import Tensor
from tensor.engine.promotion import is_complex
from tensor.engine.recording import current_trace
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE
from tensor.ops.data_types import ASTYPE, astype
from tensor.ops.manipulation import BROADCAST_TO, CONCAT, PERMUTE_DIMS, RESHAPE, STACK

Linear = Callable[[Tensor], Sequence[Any]]

_FEWEST_BATCHED_ROWS = 5
_ELEMENTS_IN_A_BATCH = 1 << 19  # of its largest value, which bounds the memory that batching adds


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
        require_independent_rows(target, backward.pull_back, backward.is_plain)
        like = FULL_LIKE(target, target.shape[1:], 0, target.dtype)
        shared = backward._replace(pull_back=lambda seed: backward.pull_back(BROADCAST_TO(seed, target.shape)))
        matrices = [
            None if matrix is None else moved(matrix, 1, 1, 0) for matrix in _with_imaginary_parts(like, shared)
        ]
    return _finished(matrices, sources, lambda source: target.shape + source.shape[1:], zeros or not target.size)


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
