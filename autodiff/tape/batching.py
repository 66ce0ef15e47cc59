"""Runs a linear function, such as a backward pass, on a whole batch of inputs at once.

The function runs once, and the ops that depend on its input are recorded. Each is then replayed with one more axis in
front: as a single op where `BATCHERS` says how, and otherwise row by row.
"""

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.rules.table import RULES, Form
from autodiff.tape.keys import Key, key_of
from tensor.engine.array import Tensor
from tensor.engine.axes import join_index
from tensor.engine.dispatch import Primitive
from tensor.engine.operators import all_primitives
from tensor.engine.recording import Recorder, thread_state
from tensor.ops.indexing import SLICE
from tensor.ops.linear_algebra import MATMUL
from tensor.ops.manipulation import BROADCAST_TO, PERMUTE_DIMS, RESHAPE, STACK
from tensor.ops.operands import WHOLE


class RecordedOp:
    """`places` are those of the op's operands that depend on the input."""

    def __init__(self, primitive: Primitive, arguments: tuple, places: list[int], result: Tensor) -> None:
        self.primitive, self.arguments, self.places, self.result = primitive, arguments, places, result
        self.last_uses: set[Key] = set()  # the values that no later op needs


class LinearTrace(Recorder):
    """The ops by which `function`, which is linear and returns a list of Tensors or None, depends on `probe`."""

    def __init__(self, function: Callable[[Tensor], Sequence[Tensor | None]], probe: Tensor) -> None:
        self.input_key = key_of(probe)
        self.ops: list[RecordedOp] = []
        self.keys = {self.input_key}
        thread_state().start(self, is_passive=False)
        try:
            self.outputs = function(probe)
        finally:
            thread_state().stop(self)
        self.ops = _needed(self.ops, {output._key for output in self.outputs if output is not None})
        self.largest_size = max([probe.size, *[op.result.size for op in self.ops]])

    def tracks(self, key: object) -> bool:
        return key in self.keys

    def record(self, primitive: Any, arguments: tuple, result: Any) -> None:
        places = [place for place, value in enumerate(arguments) if type(value) is Tensor and value._key in self.keys]
        if not places or RULES[primitive] is None:  # such an op takes only the device of a gradient
            return
        self.keys.add(key_of(result))
        self.ops.append(RecordedOp(primitive, arguments, places, result))

    def __call__(self, batch: Tensor) -> list[Tensor | None]:
        """The outputs for each row of `batch`, as the rows of one array each."""
        count = len(batch)
        batches = {self.input_key: batch}
        for op in self.ops:
            arguments = list(op.arguments)
            for place in op.places:
                arguments[place] = batches[arguments[place]._key]
            for key in op.last_uses:
                del batches[key]
            batches[op.result._key] = _batcher_of(op.primitive)(op, arguments, count)
        return [
            output if output is None else batches[output._key] if output._key in batches else _repeated(output, count)
            for output in self.outputs
        ]


def _needed(ops: list[RecordedOp], wanted: set[Key]) -> list[RecordedOp]:
    """The ops that lead to the `wanted` values, each with its `last_uses`."""
    needed = []
    for op in reversed(ops):
        if op.result._key in wanted:
            op.last_uses = {op.arguments[place]._key for place in op.places} - wanted
            wanted |= op.last_uses
            needed.append(op)
    return needed[::-1]


def _repeated(x: Tensor, count: int) -> Tensor:
    return BROADCAST_TO(x, (count, *x.shape))


def _aligned(batch: Tensor, ndim: int) -> Tensor:
    """A batch whose rows have `ndim` axes, so that its first axis stays in front when it is broadcast."""
    shape = batch.shape
    return batch if len(shape) > ndim else RESHAPE(batch, (shape[0], *(1,) * (ndim + 1 - len(shape)), *shape[1:]))


def _all_batched(op: RecordedOp, arguments: list, count: int, operand_count: int) -> list:
    return [x if place in op.places else _repeated(x, count) for place, x in enumerate(arguments[:operand_count])]


def _row_by_row(op: RecordedOp, arguments: list, count: int) -> Tensor:
    rows = [
        op.primitive(*[x[row, ...] if place in op.places else x for place, x in enumerate(arguments)])
        for row in range(count)
    ]
    return STACK(*rows, 0)


def _by_broadcasting(op: RecordedOp, arguments: list, count: int) -> Tensor:
    for place in op.places:
        arguments[place] = _aligned(arguments[place], op.result.ndim)
    return op.primitive(*arguments)


def _along_later_axes(op: RecordedOp, arguments: list, count: int) -> Tensor:
    """For ops whose `axis` is counted from the front, and whose `shape`, if they have one, is that of the result."""
    names = op.primitive.parameter_names
    for place, name in enumerate(names, len(arguments) - len(names)):
        value = arguments[place]
        if name == "axis":
            arguments[place] = value + 1 if type(value) is int else tuple([axis + 1 for axis in value])
        elif name == "shape":
            arguments[place] = (count, *op.result.shape)
    return op.primitive(*arguments)


def _joined(op: RecordedOp, arguments: list, count: int) -> Tensor:
    return op.primitive(*_all_batched(op, arguments, count, len(arguments) - 1), arguments[-1] + 1)


def _with_indices_for_each_row(op: RecordedOp, arguments: list, count: int) -> Tensor:
    return _along_later_axes(op, [arguments[0], arguments[1][None], *arguments[2:]], count)


def _indexed(op: RecordedOp, arguments: list, count: int) -> Tensor:
    """For gathers and scatters. The batch goes last, since index arrays can move any other axis."""
    name = op.primitive.name
    operands = _all_batched(op, arguments, count, 2 if name == "scatter" else 1)
    arguments[: len(operands)] = [PERMUTE_DIMS(x, (*range(1, x.ndim), 0)) for x in operands]
    place = -2 if name == "scatter_add" else -1
    if type(arguments[place]) is tuple and Ellipsis in arguments[place]:
        arguments[place] += (WHOLE,)
    if name == "scatter_add":
        arguments[-1] += (count,)
    result = op.primitive(*arguments)
    return PERMUTE_DIMS(result, (result.ndim - 1, *range(result.ndim - 1)))


def _scattered_and_added(op: RecordedOp, arguments: list, count: int) -> Tensor:
    if len(arguments) > 3:
        return _indexed(op, arguments, count)
    values, index, shape = arguments
    return op.primitive(values, (WHOLE, *join_index((), index)), (count, *shape))


def _multiplied(op: RecordedOp, arguments: list, count: int) -> Tensor:
    left, right = arguments
    left_ndim, right_ndim = (x.ndim for x in op.arguments)
    left = left[..., None, :] if left_ndim == 1 else left
    right = right[..., None] if right_ndim == 1 else right
    if op.places == [0]:
        product = MATMUL(_aligned(left, max(left_ndim, right_ndim)), right)
    elif right.shape[-1] == 1:  # as rows, the vectors make one product of matrices
        product = MATMUL(_aligned(RESHAPE(right, (*right.shape[:-2], 1, right.shape[-2])), left.ndim), left.mT)
    else:
        product = MATMUL(left, _aligned(right, left.ndim))
    return RESHAPE(product, (count, *op.result.shape))


_BY_NAME: dict[str, Callable[[RecordedOp, list, int], Tensor]] = {
    "where astype conj real imag tril triu solve": _by_broadcasting,
    "diagonal to_device": lambda op, arguments, count: op.primitive(*arguments),
    "sum mean reshape cumulative_sum roll repeat take fft ifft rfft irfft weigh_mirrored": _along_later_axes,
    "take_along_axis add_along_axis": _with_indices_for_each_row,
    "concat stack": _joined,
    "gather scatter": _indexed,
    "scatter_add": _scattered_and_added,
    "matmul": _multiplied,
    "slice": lambda op, arguments, count: SLICE(arguments[0], (WHOLE, *join_index((), arguments[1]))),
    "permute_dims": lambda op, arguments, count: PERMUTE_DIMS(
        arguments[0], (0, *[axis % op.result.ndim + 1 for axis in arguments[1]])
    ),
    "broadcast_to": lambda op, arguments, count: BROADCAST_TO(
        _aligned(arguments[0], op.result.ndim), (count, *op.result.shape)
    ),
}
BATCHERS = {all_primitives()[name]: batcher for names, batcher in _BY_NAME.items() for name in names.split()}


def _batcher_of(primitive: Primitive) -> Callable[[RecordedOp, list, int], Tensor]:
    rule = RULES[primitive]
    return _by_broadcasting if rule and rule.form is Form.ELEMENTWISE else BATCHERS.get(primitive, _row_by_row)
