"""How the batching rules arrange their operands. A *batch* is an array whose first axis counts the rows."""

from typing import Any

from tensor.engine.array import Tensor
from tensor.ops.manipulation import BROADCAST_TO, PERMUTE_DIMS, RESHAPE


def aligned(batch: Tensor, ndim: int) -> Tensor:
    """A batch whose rows have at least `ndim` axes, so that its first axis stays in front when it is broadcast."""
    if batch.ndim > ndim:
        return batch
    size, *row = batch.shape
    return RESHAPE(batch, (size, *(1,) * (ndim - len(row)), *row))


def as_batch(arguments: list, place: int, mapped: list[int], size: int) -> Tensor:
    """An operand as a batch: itself if it is one, and otherwise a broadcast that repeats it."""
    x = arguments[place]
    return x if place in mapped else BROADCAST_TO(x, (size, *x.shape))


def row_shape(arguments: list, place: int, mapped: list[int]) -> tuple[int, ...]:
    return arguments[place].shape[1:] if place in mapped else arguments[place].shape


def row_ndims(arguments: list, mapped: list[int]) -> list[int]:
    """The number of axes in a row of each array among the arguments."""
    return [x.ndim - (place in mapped) for place, x in enumerate(arguments) if type(x) is Tensor]


def moved(x: Tensor, start: int, count: int, destination: int) -> Tensor:
    """`x` with `count` neighbouring axes moved, so that the first of them goes from `start` to `destination`."""
    if start == destination or not count:
        return x
    order = [*range(start), *range(start + count, x.ndim)]
    order[destination:destination] = range(start, start + count)
    return PERMUTE_DIMS(x, tuple(order))


def refuse_varying_shape(cause: str) -> Any:
    raise TypeError(
        f"under autodiff.vmap every row must give the same shape, and that of {cause} depends on the row's values; "
        "use tensor.where with a mask, or call it outside the mapped function"
    )
