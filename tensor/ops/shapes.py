"""The primitives that rearrange elements."""

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.axes import as_shape
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.storage import memory_of
from tensor.fastpaths.joining import Concatenation
from tensor.fastpaths.views import Broadcast, Permute, Reshape
from tensor.ops.casting import ASTYPE
from tensor.ops.operands import require_countable

Shape = int | Sequence[int]


def _concat(xp: Any, *arrays: Any, axis: int) -> Any:
    require_countable("concat", sum([array.shape[axis] for array in arrays if array.ndim > axis]))
    return xp.concat(arrays, axis=axis)


RESHAPE = Primitive("reshape", lambda xp, x, *, shape: xp.reshape(x, shape), shortcut=Reshape(), view=True)
PERMUTE_DIMS = Primitive("permute_dims", lambda xp, x, *, axes: xp.permute_dims(x, axes), shortcut=Permute(), view=True)
BROADCAST_TO = Primitive(
    "broadcast_to", lambda xp, x, *, shape: xp.broadcast_to(x, shape), shortcut=Broadcast(), view=True
)
CONCAT = Primitive("concat", _concat, shortcut=Concatenation(), promote="common")


def reshape(x: Any, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The elements of `x` in another shape: a view if the layout allows one, unless `copy` is true."""
    if copy is None:
        return RESHAPE(x, as_shape(shape))
    x = as_tensor(x)
    result = RESHAPE(x, as_shape(shape))
    is_view = memory_of(result) is memory_of(x)
    if not copy and not is_view and x.size:
        raise ValueError(f"an array of shape {x.shape} and strides {x.strides} needs a copy to take shape {shape}")
    return ASTYPE(result, result.dtype) if copy and is_view else result


def permute_dims(x: Any, /, axes: Sequence[int]) -> Tensor:
    """A view of `x` whose axis `i` is its axis `axes[i]`."""
    return PERMUTE_DIMS(x, as_shape(axes))


def matrix_transpose(x: Any, /) -> Tensor:
    """A view of `x` with its last two axes swapped."""
    return as_tensor(x).mT


def broadcast_to(x: Any, /, shape: Shape) -> Tensor:
    """A read-only view of `x` that repeats it to fill `shape`."""
    return BROADCAST_TO(x, as_shape(shape))


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Tensor:
    """The arrays joined along `axis`, or flattened and joined if that is None."""
    operands = [as_tensor(array) if axis is not None else RESHAPE(array, (-1,)) for array in arrays]
    if not operands:
        raise ValueError("concat needs at least one array")
    return CONCAT(*operands, normalize_axis_index(axis or 0, operands[0].ndim))
