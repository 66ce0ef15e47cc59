"""How each primitive runs on all the rows at once.

A rule takes the primitive, its arguments with a batch in the place of each batched operand, those places, and the
number of rows. It returns a new batch for each result. It must refuse whatever the op would refuse for one row, and
never let an axis of a row meet the batch's. An elementwise op needs no entry, and any other op without one runs row by
row.
"""

import math
from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from autodiff.rules.table import RULES, Form
from autodiff.tape.batching import indexing
from autodiff.tape.batching.axes import aligned, as_batch, refuse_varying_shape, row_ndims, row_shape
from tensor.engine.array import Tensor
from tensor.engine.batches import SameForAll
from tensor.engine.dispatch import Primitive
from tensor.engine.promotion import BOOL, INT64
from tensor.nests.splitting import replaced
from tensor.ops.creation import FULL_LIKE, RANGE_LIKE
from tensor.ops.indexing import TAKE_ALONG_AXIS
from tensor.ops.linear_algebra import MATMUL
from tensor.ops.manipulation import BROADCAST_TO, PERMUTE_DIMS, RESHAPE, STACK, TILE
from tensor.ops.nn import PICK
from tensor.ops.searching import WHERE
from tensor.ops.sorting import SORT
from tensor.ops.statistical import SUM

Rule = Callable[[Primitive, list, list[int], int], Any]


def row_by_row(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    batches = [arguments[place] for place in mapped]
    if not size:  # one made-up row tells the shapes
        batches = [FULL_LIKE(batch, (1, *batch.shape[1:]), 1, batch.dtype) for batch in batches]
    rows = [
        primitive(*replaced(arguments, mapped, [batch[row, ...] for batch in batches])) for row in range(max(size, 1))
    ]
    if type(rows[0]) is tuple:
        return tuple([STACK(*parts, 0)[:size] for parts in zip(*rows, strict=True)])
    return STACK(*rows, 0)[:size]


def _on_last_axes(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    """For ops whose operands may have any leading axes, which broadcast."""
    if len(primitive.operand_names) > 1 or primitive.is_variadic:
        ndim = max(row_ndims(arguments, mapped))
        for place in mapped:
            arguments[place] = aligned(arguments[place], ndim)
    return primitive(*arguments)


def _on_batches_alone(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    """For ops whose operands may have any leading axes, as long as they have the same."""
    count = len(arguments) - len(primitive.parameter_names)
    return primitive(*[as_batch(arguments, place, mapped, size) for place in range(count)], *arguments[count:])


def _along_later_axes(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    """For ops of one batch whose `axis` is counted from the front."""
    place = len(arguments) - len(primitive.parameter_names) + primitive.parameter_names.index("axis")
    axis = arguments[place]
    if axis is None:
        arguments[place] = tuple(range(1, arguments[0].ndim))
    else:
        arguments[place] = axis + 1 if type(axis) is int else tuple([number + 1 for number in axis])
    return primitive(*arguments)


def _along_an_axis_from_the_end(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    normalize_axis_index(arguments[-1], min(row_ndims(arguments, mapped)))
    return _on_last_axes(primitive, arguments, mapped, size)


def _same_for_all(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> SameForAll:
    return SameForAll(primitive(*arguments))


def _positions(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> SameForAll:
    shape = arguments[0].shape[1:]
    return SameForAll(RESHAPE(RANGE_LIKE(arguments[0], math.prod(shape)), shape))


def _reshaped(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    batch, shape = arguments
    row = batch.shape[1:]
    count, known = math.prod(row), -math.prod(shape)
    if shape.count(-1) == 1 and known > 0:  # an empty batch would leave it open
        shape = tuple([count // known if extent == -1 else extent for extent in shape])
    if math.prod(shape) != count or (shape and min(shape) < 0):
        raise ValueError(f"cannot reshape an array of shape {row} into shape {arguments[1]}")
    return RESHAPE(batch, (size, *shape))


def _permuted(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    batch, axes = arguments
    return PERMUTE_DIMS(batch, (0, *[normalize_axis_index(axis, batch.ndim - 1) + 1 for axis in axes]))


def _broadcast(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    batch, shape = arguments
    return BROADCAST_TO(aligned(batch, len(shape)), (size, *shape))


def _tiled(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    batch, repetitions = arguments
    return TILE(aligned(batch, len(repetitions)), repetitions)


def _joined(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    return _on_batches_alone(primitive, [*arguments[:-1], arguments[-1] + 1], mapped, size)


def _repeated_unevenly(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    if mapped != [0]:
        refuse_varying_shape("repeat with an array of counts")
    return _along_later_axes(primitive, arguments, mapped, size)


def _position_of_extreme(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    batch, axis, keepdims = arguments
    if axis is not None:
        return primitive(batch, normalize_axis_index(axis, batch.ndim - 1) + 1, keepdims)
    positions = primitive(RESHAPE(batch, (size, math.prod(batch.shape[1:]))), 1, False)
    return aligned(positions, batch.ndim - 1) if keepdims else positions


def _multiplied(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    left, right = arguments
    shapes = [row_shape(arguments, place, mapped) if type(x) is Tensor else () for place, x in enumerate(arguments)]
    left_ndim, right_ndim = map(len, shapes)
    if not left_ndim or not right_ndim or shapes[0][-1] != shapes[1][-2:][0]:
        raise ValueError(f"matmul cannot multiply arrays of shapes {shapes[0]} and {shapes[1]}")
    if mapped == [0] and right_ndim <= 2:
        return MATMUL(left, right)
    if mapped == [1] and right_ndim == 1 and left_ndim <= 2:  # as rows, the vectors make one product of matrices
        return MATMUL(right, left.mT if left_ndim == 2 else left)
    matrices = [left[..., None, :] if left_ndim == 1 else left, right[..., None] if right_ndim == 1 else right]
    for place in mapped:
        matrices[place] = aligned(matrices[place], max(left_ndim, right_ndim))
    # An outer product, as the gradient of a weight for one row is, has nothing to sum.
    product = matrices[0] * matrices[1] if shapes[0][-1] == 1 else MATMUL(*matrices)
    if min(left_ndim, right_ndim) > 1:
        return product
    *leading, rows, columns = product.shape
    return RESHAPE(product, (*leading, *(rows,) * (left_ndim > 1), *(columns,) * (right_ndim > 1)))


def _pseudo_inverse(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    matrices = as_batch(arguments, 0, mapped, size)
    cutoffs = aligned(arguments[1], matrices.ndim - 3) if 1 in mapped else arguments[1]
    return primitive(matrices, cutoffs, *arguments[2:])


def _total_picked(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    picked = _on_batches_alone(PICK, arguments[:2], mapped, size)
    return SUM(picked, tuple(range(1, picked.ndim)), False) / arguments[2]


def _as_tensors(arguments: list) -> list:
    """The arguments of an op with two promoted operands, of which one may be a Python scalar."""
    like = next(x for x in arguments if type(x) is Tensor)
    return [x if type(x) is Tensor else FULL_LIKE(like, (), x, like.dtype) for x in arguments[:2]] + arguments[2:]


def _flat_rows(arguments: list, place: int, mapped: list[int], size: int) -> Tensor:
    return RESHAPE(as_batch(arguments, place, mapped, size), (size, math.prod(row_shape(arguments, place, mapped))))


def _bisect(lines: Tensor, values: Tensor, side: str) -> Tensor:
    """`searchsorted` in each of a batch of sorted vectors, which no backend has. NaN is the largest value."""
    length = lines.shape[1]
    found = FULL_LIKE(values, values.shape, 0, INT64)
    for bit in reversed(range(length.bit_length())):
        further = found + (1 << bit)
        passed = TAKE_ALONG_AXIS(lines, WHERE(further > length, length, further) - 1, 1)
        if side == "left":
            is_before = (passed < values) | ((values != values) & (passed == passed))
        else:
            is_before = (passed <= values) | (values != values)
        found = WHERE(is_before & (further <= length), further, found)
    return found


def _searched(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    if mapped == [1]:
        return primitive(*arguments)
    arguments = _as_tensors(arguments)
    if arguments[2] not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {arguments[2]!r}")
    found = _bisect(arguments[0], _flat_rows(arguments, 1, mapped, size), arguments[2])
    return RESHAPE(found, (size, *row_shape(arguments, 1, mapped)))


def _looked_up(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Tensor:
    if mapped == [0]:
        return primitive(*arguments)
    arguments = _as_tensors(arguments)
    values, table = (_flat_rows(arguments, place, mapped, size) for place in (0, 1))
    if not table.size or table.dtype is BOOL or table.dtype.kind == "complex floating":  # which have no order
        return row_by_row(primitive, arguments, mapped, size)
    table = SORT(table, 1, False, False)
    nearest = TAKE_ALONG_AXIS(table, _bisect(table[:, :-1], values, "left"), 1)
    is_found = nearest != values if arguments[2] else nearest == values
    return RESHAPE(is_found, (size, *row_shape(arguments, 0, mapped)))


_COMPARISONS = "equal not_equal less less_equal greater greater_equal isfinite isinf isnan signbit"
_LOGIC = "logical_and logical_not logical_or logical_xor bitwise_and bitwise_invert bitwise_or bitwise_xor"
_OTHER_ELEMENTWISE = (
    "bitwise_left_shift bitwise_right_shift floor_divide abs sign conj real imag where astype to_device"
)
_MATRICES = (
    "tril triu diagonal det slogdet inv solve solve_triangular cofactors cholesky eig eigh eigvals eigvalsh qr svd "
    "svdvals"
)
_IMAGES = "conv conv_transpose conv_weight convolve windows add_windows window_max"
_REDUCTIONS = "sum prod max min mean all any count_nonzero cumulative_sum cumulative_prod"
_ALONG_AXES = "sort argsort roll repeat softmax log_softmax logsumexp standardize fft ifft rfft irfft weigh_mirrored"

_BY_NAMES: dict[str, Rule] = {
    f"{_COMPARISONS} {_LOGIC} {_OTHER_ELEMENTWISE} {_MATRICES} {_IMAGES} random_bits": _on_last_axes,
    f"{_REDUCTIONS} {_ALONG_AXES}": _along_later_axes,
    "pick place": _on_batches_alone,
    "vecdot cross": _along_an_axis_from_the_end,
    "full_like empty_like range_like eye_like": _same_for_all,
    "positions": _positions,
    "reshape": _reshaped,
    "permute_dims": _permuted,
    "broadcast_to": _broadcast,
    "tile": _tiled,
    "concat stack": _joined,
    "repeat_each": _repeated_unevenly,
    "argmax argmin": _position_of_extreme,
    "matmul": _multiplied,
    "pinv": _pseudo_inverse,
    "total_picked": _total_picked,
    "searchsorted": _searched,
    "isin": _looked_up,
    "nonzero": lambda *_: refuse_varying_shape("nonzero"),
    "group_starts": lambda *_: refuse_varying_shape("a unique function"),
    "slice": indexing.sliced,
    "gather": indexing.gathered,
    "scatter": indexing.scattered,
    "scatter_add is_last_write": indexing.onto_shape,
    "take": indexing.taken,
    "take_along_axis add_along_axis": indexing.along_each_line,
}
BATCHING_RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}


def rule_for(primitive: Primitive) -> Rule:
    if primitive.name in BATCHING_RULES:
        return BATCHING_RULES[primitive.name]
    derivative = RULES.get(primitive)
    return _on_last_axes if derivative and derivative.form is Form.ELEMENTWISE else row_by_row


def run_on_rows(primitive: Primitive, arguments: list, mapped: list[int], size: int) -> Any:
    try:
        return rule_for(primitive)(primitive, list(arguments), mapped, size)
    except (IndexError, ValueError) as error:
        shapes = [row_shape(arguments, place, mapped) for place, x in enumerate(arguments) if type(x) is Tensor]
        error.add_note(
            f"under vmap an error may count the {size} rows as axis 0; "
            f"for one row, {primitive.name} was given {' and '.join(map(str, shapes))}"
        )
        raise
