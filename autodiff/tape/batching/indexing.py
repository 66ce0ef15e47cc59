"""The batching rules of reads and writes by index, which keep to NumPy's rules for where the selected axes go."""

from typing import Any

from autodiff.tape.batching.axes import aligned, as_batch, moved, refuse_varying_shape, row_shape
from tensor.engine.array import Tensor
from tensor.engine.axes import ARRAY, join_index
from tensor.engine.dispatch import Primitive
from tensor.engine.promotion import BOOL
from tensor.ops.creation import RANGE_LIKE
from tensor.ops.indexing import GATHER, SCATTER, SCATTER_ADD, SLICE
from tensor.ops.manipulation import RESHAPE
from tensor.ops.operands import WHOLE, along
from tensor.ops.searching import WHERE

_MASKED = "a selection by a mask"


class _BatchIndex:
    """An index into one row of `ndim` axes, as one into the whole batch: `arrays` and `parts`.

    The index arrays are the arguments from `first` to `stop`, and the rest of the index comes right after them. Their
    common axes, the *indexed* ones, stay in place if all arrays and integers are neighbours, and otherwise go first.
    """

    def __init__(self, arguments: list, first: int, stop: int, mapped: list[int], size: int, ndim: int) -> None:
        parts = arguments[stop] if type(arguments[stop]) is tuple else (arguments[stop],)
        self.varies = any(first <= place < stop for place in mapped)
        if self.varies and any(first <= place < stop and arguments[place].dtype is BOOL for place in mapped):
            refuse_varying_shape(_MASKED)
        ranks = [
            (arguments[place].dtype is BOOL, arguments[place].ndim - (place in mapped)) for place in range(first, stop)
        ]
        self.indexed_ndim = max([1 if is_mask else rank for is_mask, rank in ranks], default=0)
        places = [place for place, part in enumerate(parts) if part is ARRAY or type(part) is int]
        removed = len(places) + sum(rank - 1 for is_mask, rank in ranks if is_mask)
        under_ellipsis = ndim - removed - sum(type(part) is slice for part in parts)
        if under_ellipsis < 0:
            raise IndexError(f"too many indices: {ndim - under_ellipsis} for an array of {ndim} dimensions")
        self.selected_ndim = ndim - removed + parts.count(None) + self.indexed_ndim
        self.are_neighbours = not ranks or places[-1] - places[0] == len(places) - 1
        self.position = 0  # of the indexed axes in a row's selection
        if ranks and self.are_neighbours:
            self.position = sum(under_ellipsis if part is Ellipsis else 1 for part in parts[: places[0]])

        self.row_parts = parts
        self.row_arrays = [
            aligned(arguments[place], self.indexed_ndim) if place in mapped else arguments[place]
            for place in range(first, stop)
        ]
        self.arrays, self.parts = self.row_arrays, (WHOLE, *parts)
        if self.varies:
            rows = aligned(RANGE_LIKE(self.row_arrays[0], size), self.indexed_ndim)
            self.arrays, self.parts = [rows, *self.row_arrays], (ARRAY, *parts)

    def to_rows(self, selected: Tensor) -> Tensor:
        """What this index selects, as the batch of what the row's index would."""
        if self.varies:
            return moved(selected, 1, self.indexed_ndim, 1 + self.position)
        return selected if self.are_neighbours else moved(selected, self.indexed_ndim, 1, 0)

    def from_rows(self, values: Tensor) -> Tensor:
        """The opposite, for a batch of values that broadcast to the selections."""
        extra = values.ndim - 1 - self.selected_ndim
        if extra > 0:  # an assignment allows further leading axes of size one
            values = RESHAPE(values, (len(values), *values.shape[1 + extra :]))
        values = aligned(values, self.selected_ndim)
        if self.varies:
            return moved(values, 1 + self.position, self.indexed_ndim, 1)
        return values if self.are_neighbours else moved(values, 0, 1, self.indexed_ndim)


def sliced(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    batch, index = arguments
    return SLICE(batch, (WHOLE, *join_index((), index)))


def gathered(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    index = _BatchIndex(arguments, 1, len(arguments) - 1, mapped, size, len(row_shape(arguments, 0, mapped)))
    if mapped[0] == 0:
        return index.to_rows(GATHER(arguments[0], *index.arrays, index.parts))
    return moved(GATHER(arguments[0], *index.row_arrays, index.row_parts), index.position, 1, 0)


def scattered(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    target, values = (as_batch(arguments, place, mapped, size) for place in (0, 1))
    arrays = arguments[2:-1]
    is_one_value = all(extent == 1 for extent in values.shape[1:])
    if is_one_value and any(array.dtype is BOOL for array in arrays):  # neither a batch nor a trace can count a mask
        is_written = _written_by_mask(arguments, mapped, size, target.shape[1:])
        if is_written is not None:
            return WHERE(is_written, aligned(RESHAPE(values, (size,)), target.ndim - 1), target)
    index = _BatchIndex(arguments, 2, len(arguments) - 1, mapped, size, target.ndim - 1)
    return SCATTER(target, index.from_rows(values), *index.arrays, index.parts)


def _written_by_mask(arguments: list, mapped: list[int], size: int, shape: tuple[int, ...]) -> Tensor | None:
    """For an index of one mask and whole axes, that mask with as many axes as the batch. Otherwise None."""
    parts = arguments[-1]
    if len(arguments) != 4 or any(part not in (ARRAY, WHOLE, Ellipsis) for part in parts):
        return None
    mask = as_batch(arguments, 2, mapped, size)
    covered, place = mask.shape[1:], parts.index(ARRAY)
    axis = len(shape) - len(covered) - (len(parts) - 1 - place) if Ellipsis in parts[:place] else place
    if axis < 0 or shape[axis : axis + len(covered)] != covered:
        raise IndexError(f"a boolean index of shape {covered} does not fit axis {axis} of shape {shape}")
    return RESHAPE(mask, (size, *(1,) * axis, *covered, *(1,) * (len(shape) - axis - len(covered))))


def onto_shape(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    """For ops on a selection from an array of which they have only the shape."""
    shape = arguments[-1]
    index = _BatchIndex(arguments, 1, len(arguments) - 2, mapped, size, len(shape))
    selected = index.from_rows(as_batch(arguments, 0, mapped, size))
    result = primitive(selected, *index.arrays, index.parts, (size, *shape))
    return result if primitive is SCATTER_ADD else index.to_rows(result)


def taken(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    x, indices, axis = arguments
    if mapped == [0]:
        return primitive(x, indices, axis + 1)
    if mapped == [1]:
        return moved(primitive(x, indices, axis), axis, 1, 0)
    return gathered(GATHER, [x, indices, along(axis, ARRAY)], mapped, size)


def along_each_line(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    """For `take_along_axis` and its transpose, which also has a shape."""
    x, indices = (as_batch(arguments, place, mapped, size) for place in (0, 1))
    return primitive(x, indices, arguments[2] + 1, *[(size, *shape) for shape in arguments[3:]])
