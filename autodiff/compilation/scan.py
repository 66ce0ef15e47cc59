"""`scan`: the checks of its arguments and results, and the plain loop that it is outside `jit`."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from autodiff.tape.batching.mapping import map_rows
from autodiff.tape.leaves import is_numeric, place_of, refuse_hidden_weights
from tensor.core.dtypes import DType
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.dispatch import as_operand, as_values
from tensor.engine.promotion import DEFAULT_DTYPES, promote_with_scalar
from tensor.engine.recording import current_trace
from tensor.nests.splitting import Layout, Positions, is_scalar, replaced, selected, split
from tensor.nests.walk import flatten
from tensor.ops.creation import FULL
from tensor.ops.data_types import ASTYPE, astype
from tensor.ops.manipulation import BROADCAST_TO, STACK


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`, and returns the last carry and the `y`s, stacked.

    All of those may be nests. Without `xs`, give a `length`. The carry keeps its nest, shapes and dtypes from step to
    step. With `reverse` the last row comes first. Under `jit`, `f` is traced once and compiled as a loop.

    >>> import autodiff, tensor
    >>> total, totals = autodiff.scan(lambda total, x: (total + x, total + x), 0.0, tensor.asarray([1.0, 2.0, 3.0]))
    >>> total.item(), totals.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    if not callable(f):
        raise TypeError(f"scan takes a function first, not {type(f).__name__}")
    carry, carry_layout = _split(init, "initial carry")
    sequences, row_layout = _split(xs, "xs")
    length = _count_steps(sequences, row_layout, length)
    step = _Step(f, carry_layout, row_layout)
    if not length:
        carry, outputs = _no_steps(step, carry, sequences)
    elif current_trace() is None:
        carry, outputs = _in_python(step, carry, sequences, length, reverse)
    else:
        carry, outputs = _staged(step, carry, sequences, length, reverse)
    return carry_layout.fill(_with_scalars(carry)), step.output_layout.fill(outputs)


def _split(nest: Any, role: str) -> tuple[list[Any], Layout]:
    """The arrays of a nest as Tensors and its numbers as Python's, and the rest of it."""
    refuse_hidden_weights(*flatten(nest), role)
    leaves, layout = split(nest, is_numeric)
    return list(map(_as_leaf, leaves)), layout


def _as_leaf(value: Any) -> Any:
    """A bool becomes a Tensor, whose dtype changes no other, since Python's `~False` is -1."""
    leaf = as_operand(value) if is_scalar(value) else as_values(value)
    return as_values(leaf) if type(leaf) is bool else leaf


def _with_scalars(values: list[Any]) -> list[Any]:
    """With no axes, a row or a leaf of the carry is a scalar, so that `total += row` works."""
    return [x[()] if type(x) is Tensor and not x.ndim and not x._is_scalar else x for x in values]


def _count_steps(sequences: list[Any], layout: Layout, length: int | None) -> int:
    counts = {} if length is None else {"length": operator.index(length)}
    for position, x in zip(layout.positions, sequences, strict=True):
        if type(x) is not Tensor or not x.ndim:
            raise ValueError(
                f"scan takes a row of {place_of('xs', layout.structure, position)} for each step, and it has no axis"
            )
        if len(x) not in counts.values():
            counts[place_of("xs", layout.structure, position)] = len(x)
    if not counts:
        raise ValueError("scan needs arrays in xs, or a length")
    if len(counts) > 1:
        raise ValueError(
            f"scan needs one number of steps, not {' and '.join(f'{n} from {name}' for name, n in counts.items())}"
        )
    (count,) = counts.values()
    if count < 0:
        raise ValueError(f"scan cannot take {count} steps")
    return count


def _is_number(value: Any) -> bool:
    """Whether it is a Python number or stands for one, and so takes the dtype of the arrays that it meets."""
    return type(value) is not Tensor or storage.is_weak(value)


class _Step:
    """The user's function, from a flat carry and flat rows to a flat carry and flat outputs, which are Tensors."""

    def __init__(self, function: Callable[[Any, Any], Any], carry_layout: Layout, row_layout: Layout) -> None:
        self.function = function
        self.carry_layout = carry_layout
        self.row_layout = row_layout
        self.output_layout: Any = None  # the Layout of the first step's outputs

    def __call__(self, carry: list[Any], rows: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        result = self.function(self.carry_layout.fill(_with_scalars(carry)), self.row_layout.fill(_with_scalars(rows)))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"the function of scan must return a pair of a carry and an output, not {type(result).__name__}"
            )
        after = self._leaves_like(result[0], self.carry_layout, "carry")
        if self.output_layout is None:
            self.output_layout = _split(result[1], "output of scan")[1]
        outputs = self._leaves_like(result[1], self.output_layout, "output")
        return list(map(self._fitted, range(len(carry)), carry, after)), list(map(as_values, outputs))

    @staticmethod
    def _leaves_like(nest: Any, layout: Layout, role: str) -> list[Any]:
        try:
            leaves = layout.structure.leaves_of(nest)
        except ValueError as error:
            raise TypeError(
                f"the {role} of scan must stay a nest like {layout.structure}, not {flatten(nest)[1]}"
            ) from error
        for position, (leaf, static) in enumerate(zip(leaves, layout.statics, strict=True)):
            if is_numeric(leaf) != (position in layout.positions) or not (
                is_numeric(leaf) or leaf is static or leaf == static
            ):
                raise TypeError(
                    f"{place_of(role, layout.structure, position)} of scan has become {leaf!r}; only arrays and "
                    "numbers can change from step to step"
                )
        return list(map(_as_leaf, selected(leaves, layout.positions)))

    def _fitted(self, place: int, before: Any, after: Any) -> Any:
        """A leaf of the next carry, if it has the shape and dtype that it had. A number may take any dtype."""
        shapes = [getattr(value, "shape", ()) for value in (before, after)]
        if shapes[0] == shapes[1] and _is_number(before):
            return after
        if shapes[0] == shapes[1] and _is_number(after) and _takes_dtype(after, before.dtype):
            return astype(after, before.dtype) if type(after) is Tensor else FULL((), after, before.dtype)
        if shapes[0] == shapes[1] and not _is_number(after) and before.dtype is after.dtype:
            return after
        was, now = (
            f"{getattr(x, 'dtype', type(x).__name__)} of shape {shape}"
            for x, shape in zip((before, after), shapes, strict=True)
        )
        name = place_of("carry", self.carry_layout.structure, self.carry_layout.positions[place])
        raise TypeError(f"{name} of scan must keep its shape and dtype, but a step turns {was} into {now}")


def _takes_dtype(number: Any, dtype: DType) -> bool:
    if type(number) is Tensor:
        number = number.dtype.dtype.type().item()
    return promote_with_scalar(dtype, number) is dtype


def _copy(value: Any) -> Tensor:
    x = as_values(value)
    return ASTYPE(x, x.dtype)


def _read_only(value: Any) -> Any:
    """As under `jit`. A write would otherwise reach the caller's arrays."""
    return BROADCAST_TO(value, value.shape) if type(value) is Tensor and value.ndim and not value.readonly else value


def _has_new_types(before: list[Any], after: list[Any]) -> bool:
    return list(map(_is_number, before)) != list(map(_is_number, after))


def _as_if_number(early: Tensor, later: Tensor) -> Tensor:
    """An output that may have come from a Python number, in the dtype that `jit` would give it."""
    return astype(early, later.dtype, copy=False) if _takes_dtype(early, later.dtype) else early


def _rows_of(sequences: list[Tensor], length: int, reverse: bool) -> Iterator[list[Tensor]]:
    """By way of blocks, since under `vmap` the gradient of a row is as large as the array that it was taken from."""
    size, order = math.isqrt(length), -1 if reverse else 1
    for start in range(0, length, size)[::order]:
        blocks = [x[start : start + size] for x in sequences]
        for index in range(min(size, length - start))[::order]:
            yield [block[index, ...] for block in blocks]


def _in_python(step: _Step, carry: list[Any], sequences: list[Tensor], length: int, reverse: bool) -> tuple[list, list]:
    steps: list[list[Tensor]] = []
    early_count = 0  # of the steps up to the last one in which a number in the carry took a dtype
    for rows in _rows_of(list(map(_read_only, sequences)), length, reverse):
        before = carry
        carry, outputs = step(list(map(_read_only, carry)), rows)
        steps.append(list(map(_copy, outputs)))  # a later step may write to the same array
        if _has_new_types(before, carry):
            early_count = len(steps)
    for early in range(early_count):
        steps[early] = list(map(_as_if_number, steps[early], steps[-1]))
    columns = list(zip(*(steps[::-1] if reverse else steps), strict=True))
    for position, column in zip(step.output_layout.positions, columns, strict=True):
        if len(shapes := {x.shape for x in column}) > 1:
            name = place_of("output", step.output_layout.structure, position)
            raise TypeError(
                f"{name} of scan must have one shape in all steps, not {' and '.join(map(str, sorted(shapes)[:2]))}"
            )
    return list(map(_copy, carry)), [STACK(*column, 0) for column in columns]


def _no_steps(step: _Step, carry: list[Any], sequences: list[Tensor]) -> tuple[list, list]:
    """The shapes of the outputs come from a batch of no rows, in which the function computes nothing."""
    arrays = [place for place, x in enumerate(carry) if not _is_number(x)]
    operands = [x if _is_number(x) else BROADCAST_TO(x, (0, *x.shape)) for x in carry] + sequences
    mapped = (*arrays, *range(len(carry), len(operands)))
    typed = list(carry)

    def outputs_of(values: list[Any]) -> list[Tensor]:
        after, outputs = step(values[: len(carry)], values[len(carry) :])
        for place, x in enumerate(after):
            if _is_number(carry[place]) and not _is_number(x):
                typed[place] = ASTYPE(as_values(carry[place]), x.dtype)
        return outputs

    outputs = map_rows(outputs_of, operands, mapped, 0)
    if _has_new_types(carry, typed):
        return _no_steps(step, typed, sequences)
    return list(map(_copy, typed)), list(map(_copy, outputs))


class _Promoted(Exception):
    """A number in the carry has taken another dtype, so the loop must be traced again."""

    def __init__(self, types: list[tuple[DType, bool]]) -> None:
        self.types = types  # of each leaf, its dtype and whether it is still a number


class _Unchanged(Exception):
    """The step hands on some leaves of the carry as it got them, so the loop must be traced again without those."""

    def __init__(self, changed: Positions) -> None:
        self.changed = changed


def _staged(
    step: Callable[..., Any], carry: list[Any], sequences: list[Tensor], length: int, reverse: bool
) -> tuple[list, list]:
    from autodiff.compilation.loop_derivatives import run_loop  # these import JAX
    from autodiff.compilation.loops import Loop

    def typed_step(before: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        after, outputs = step(before, rows)
        changed = tuple([place for place, x in enumerate(after) if x is not before[place] or x.size == 1])
        if len(changed) < len(after):
            raise _Unchanged(changed)
        after = list(map(_as_traced, after))
        types = [_joined_type(old, new) for old, new in zip(before, after, strict=True)]
        if types != [(x.dtype, _is_number(x)) for x in before]:
            raise _Promoted(types)
        return [
            x if x.dtype is old.dtype else ASTYPE(x, old.dtype) for x, old in zip(after, before, strict=True)
        ], outputs

    carry = list(map(_as_traced, carry))
    while True:
        try:
            return run_loop(Loop(length, reverse), typed_step, carry, sequences)
        except _Promoted as promoted:
            carry = [_retyped(x, *wanted) for x, wanted in zip(carry, promoted.types, strict=True)]
        except _Unchanged as unchanged:
            changed = unchanged.changed
            break

    # A derivative would keep such a leaf, the weights for instance, once for each step.
    fixed = list(map(_read_only, carry))

    def shorter_step(before: list[Tensor], rows: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        after, outputs = step(replaced(fixed, changed, before), rows)
        return selected(after, changed), outputs

    last, outputs = _staged(shorter_step, selected(carry, changed), sequences, length, reverse)
    return replaced(list(map(_copy, carry)), changed, last), outputs


def _as_traced(value: Any) -> Tensor:
    return value if type(value) is Tensor else _retyped(as_values(value), DEFAULT_DTYPES[type(value)], True)


def _retyped(x: Tensor, dtype: DType, is_number: bool) -> Tensor:
    """A copy in `dtype`, which stands for a Python number if `is_number` is true."""
    copy = ASTYPE(x, dtype)
    retyped = storage.traced_tensor(current_trace().array_of(copy), copy.device, weak=True) if is_number else copy
    retyped._key = copy._key
    return retyped


def _joined_type(before: Tensor, after: Tensor) -> tuple[DType, bool]:
    if not _is_number(after):
        return after.dtype, False
    return (before.dtype if _takes_dtype(after, before.dtype) else after.dtype), True
