"""The linear algebra chapter, and `einsum`. It and `tensordot` come down mostly to `matmul`, and so to BLAS."""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensor.engine.array import Tensor
from tensor.engine.axes import as_axes
from tensor.engine.dispatch import Primitive, as_tensor
from tensor.engine.operand_rules import ARITHMETIC, VIEWED
from tensor.engine.promotion import FLOAT32, FLOAT64, common_dtype, widened
from tensor.ops.elementwise import multiply
from tensor.ops.manipulation import PERMUTE_DIMS, RESHAPE
from tensor.ops.operands import LONG_SUM, cast, double_precision, is_single_precision
from tensor.ops.statistical import SUM

__all__ = ["einsum", "matmul", "matrix_transpose", "tensordot", "vecdot"]

Extents = tuple[int, ...]
Labels = tuple[str | int, ...]  # a letter for each axis, or a number for one under an ellipsis
UnaryOp = tuple[Primitive, tuple]  # a primitive of one operand, and its parameters

_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def _matmul(xp: Any, x1: Any, x2: Any) -> Any:
    is_long = is_single_precision(xp, x1) and x1.ndim and x1.shape[-1] > LONG_SUM
    if not is_long or x2.shape[-2:][:1] != x1.shape[-1:]:  # NumPy says what is wrong with the shapes
        return xp.matmul(x1, x2)
    if x2.ndim == 1:
        return _matmul(xp, x1, x2[:, None])[..., 0]
    if x1.ndim == 1:
        return _matmul(xp, x1[None], x2)[..., 0, :]
    return _matmul_in_blocks(x1, x2)


def _matmul_in_blocks(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    """Cuts the summed axis into blocks, and adds up their products in double precision."""
    length = max(LONG_SUM, min(x1.shape[-2], x2.shape[-1]))  # so the products take no more memory than an operand
    count = x1.shape[-1] // length
    end = count * length
    left = x1[..., :end].reshape(*x1.shape[:-1], count, length).swapaxes(-2, -3)
    right = x2[..., :end, :].reshape(*x2.shape[:-2], count, length, x2.shape[-1])
    total = (left @ right).sum(axis=-3, dtype=double_precision(x1))
    return (total + x1[..., end:] @ x2[..., end:, :]).astype(x1.dtype)


def _vecdot(xp: Any, x1: Any, x2: Any, *, axis: int) -> Any:
    if is_single_precision(xp, x1) and x1.ndim >= -axis and x1.shape[axis] > LONG_SUM:
        rows, columns = np.moveaxis(x1, axis, -1)[..., None, :], np.moveaxis(x2, axis, -1)[..., None]
        return _matmul(xp, rows.conj(), columns)[..., 0, 0]
    return xp.vecdot(x1, x2, axis=axis)


MATMUL = Primitive("matmul", _matmul, ARITHMETIC)
VECDOT = Primitive("vecdot", _vecdot, ARITHMETIC)
DIAGONAL = Primitive("diagonal", lambda xp, x, *, offset: xp.linalg.diagonal(x, offset=offset), VIEWED)


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """`x1 @ x2`: the product of matrices or vectors, with any leading axes broadcast."""
    return MATMUL(x1, x2)


def matrix_transpose(x: Any, /) -> Tensor:
    """A view of `x` with its last two axes swapped."""
    return as_tensor(x).mT


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along `axis`, with the other axes broadcast."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if axis >= 0:
        if x1.ndim != x2.ndim:
            raise ValueError(f"for shapes {x1.shape} and {x2.shape}, count vecdot's axis from the end")
        axis = normalize_axis_index(axis, x1.ndim) - x1.ndim
    return VECDOT(x1, x2, axis)


class _Product(NamedTuple):
    """Two operands, each after its own steps, are multiplied. The product joins the end of the operands."""

    first: int
    second: int
    first_steps: tuple[UnaryOp, ...]
    second_steps: tuple[UnaryOp, ...]
    multiply: Callable[[Tensor, Tensor], Tensor]


class _Plan(NamedTuple):
    products: tuple[_Product, ...]
    last_steps: tuple[UnaryOp, ...]


class _Term:
    """An operand while a plan is made: its axes' labels, its shape, and the steps that it has yet to take."""

    def __init__(self, labels: Sequence[str | int], shape: Extents) -> None:
        self.labels = tuple(labels)
        self.shape = shape
        self.steps: list[UnaryOp] = []

    def reshape(self, shape: Extents) -> None:
        if shape != self.shape:
            self.steps.append((RESHAPE, (shape,)))
            self.shape = shape

    def permute(self, axes: Sequence[int]) -> None:
        if list(axes) != sorted(axes):
            self.steps.append((PERMUTE_DIMS, (tuple(axes),)))
            self.labels = tuple(self.labels[axis] for axis in axes)
            self.shape = tuple(self.shape[axis] for axis in axes)

    def arrange(self, labels: Sequence[str | int]) -> None:
        self.permute([self.labels.index(label) for label in labels])

    def keep_axes(self, axes: Sequence[int]) -> None:
        self.labels = tuple(self.labels[axis] for axis in axes)
        self.shape = tuple(self.shape[axis] for axis in axes)

    def take_diagonals(self) -> None:
        """Leaves one axis for each label."""
        while repeated := [label for label in self.labels if self.labels.count(label) > 1]:
            pair = [axis for axis, label in enumerate(self.labels) if label == repeated[0]][:2]
            if self.shape[pair[0]] != self.shape[pair[1]]:
                raise ValueError(f"the axes labelled {repeated[0]!r} differ in size within the shape {self.shape}")
            self.permute([axis for axis in range(len(self.shape)) if axis not in pair] + pair)
            self.steps.append((DIAGONAL, (0,)))
            self.keep_axes(range(len(self.shape) - 1))

    def drop_broadcast_axes(self, sizes: dict[str | int, int]) -> None:
        full = [axis for axis, label in enumerate(self.labels) if self.shape[axis] == sizes[label]]
        self.labels = tuple(self.labels[axis] for axis in full)
        self.reshape(tuple(self.shape[axis] for axis in full))

    def sum_all_but(self, needed: set[str | int]) -> None:
        summed = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        if summed:
            self.steps.append((SUM, (summed, False)))
            self.keep_axes([axis for axis in range(len(self.shape)) if axis not in summed])


def _multiply_terms(
    first: _Term, second: _Term, needed: set[str | int], sizes: dict[str | int, int]
) -> tuple[Any, _Term]:
    """Readies two terms for one product. Returns the op that makes it, and its term."""
    first.sum_all_but(needed | set(second.labels))
    second.sum_all_but(needed | set(first.labels))
    batch = [label for label in first.labels if label in second.labels and label in needed]
    summed = [label for label in first.labels if label in second.labels and label not in needed]
    rows = [label for label in first.labels if label not in second.labels]
    columns = [label for label in second.labels if label not in first.labels]
    batch_shape, summed_shape, row_shape, column_shape = (
        tuple(sizes[label] for label in group) for group in (batch, summed, rows, columns)
    )
    labels, shape = batch + rows + columns, batch_shape + row_shape + column_shape
    is_batch_leading = first.labels[: len(batch)] == second.labels[: len(batch)] == tuple(batch)
    if summed and not (rows and columns) and not is_batch_leading:
        # Products with vectors that lie across memory: BLAS would read each from a different cache line.
        whole, part = (second, first) if columns else (first, second)
        part.arrange([label for label in whole.labels if label in part.labels])
        part.reshape(tuple(sizes[label] if label in part.labels else 1 for label in whole.labels))
        product = _Term(whole.labels, whole.shape)
        product.sum_all_but(set(labels))
        return multiply, product

    first.arrange(batch + rows + summed)
    second.arrange(batch + summed + columns)
    if not summed:
        first.reshape(batch_shape + row_shape + (1,) * len(columns))
        second.reshape((batch_shape + (1,) * len(rows) if batch else ()) + column_shape)
        return multiply, _Term(labels, shape)

    # Without a batch, matmul takes a vector as it is.
    row_count = (math.prod(row_shape),) if rows or batch else ()
    column_count = (math.prod(column_shape),) if columns or batch else ()
    first.reshape((*batch_shape, *row_count, math.prod(summed_shape)))
    second.reshape((*batch_shape, math.prod(summed_shape), *column_count))
    product = _Term(labels, batch_shape + row_count + column_count)
    product.reshape(shape)
    return MATMUL, product


def _plan(inputs: Sequence[Labels], output: Labels, shapes: Sequence[Extents]) -> _Plan:
    sizes: dict[str | int, int] = {}
    terms = [_Term(labels, shape) for labels, shape in zip(inputs, shapes, strict=True)]
    for term in terms:
        term.take_diagonals()
        for label, size in zip(term.labels, term.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = repr(label) if isinstance(label, str) else "..."
                raise ValueError(
                    f"the axes labelled {name} have sizes {sizes[label]} and {size}, which do not broadcast"
                )
    for term in terms:
        term.drop_broadcast_axes(sizes)

    def needed_after(pair: tuple[int, int]) -> set[str | int]:
        return set(output).union(*[term.labels for position, term in enumerate(terms) if position not in pair])

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        """Greedy: outer products come last, and the smallest result first."""
        first, second = (set(terms[position].labels) for position in pair)
        return first.isdisjoint(second), math.prod(sizes[label] for label in (first | second) & needed_after(pair))

    products = []
    while len(terms) > 1:
        pair = min(((first, second) for second in range(len(terms)) for first in range(second)), key=cost)
        needed = needed_after(pair)
        second, first = terms.pop(pair[1]), terms.pop(pair[0])
        op, product = _multiply_terms(first, second, needed, sizes)
        products.append(_Product(*pair, tuple(first.steps), tuple(second.steps), op))
        terms.append(product)
    terms[0].sum_all_but(set(output))
    terms[0].arrange(output)
    return _Plan(tuple(products), tuple(terms[0].steps))


def _take_steps(x: Tensor, steps: tuple[UnaryOp, ...]) -> Tensor:
    for primitive, parameters in steps:
        x = primitive(x, *parameters)
    return x


def _contract(plan: _Plan, operands: list[Tensor]) -> Tensor:
    dtype = operands[0].dtype
    if (dtype is not FLOAT32 and dtype is not FLOAT64) or any([x.dtype is not dtype for x in operands]):
        dtype = common_dtype([x.dtype for x in operands])
        operands = [cast(x, widened(dtype)) for x in operands]
    for first, second, first_steps, second_steps, op in plan.products:
        right, left = operands.pop(second), operands.pop(first)
        operands.append(op(_take_steps(left, first_steps), _take_steps(right, second_steps)))
    return cast(_take_steps(operands[0], plan.last_steps), dtype)


def _labels(subscripts: str, unnamed_count: int) -> Labels:
    """The axes under an ellipsis are numbered from the end, so that they broadcast."""
    before, ellipsis, after = subscripts.partition("...")
    if strays := [letter for letter in before + after if letter not in _LETTERS]:
        raise ValueError(f"einsum's subscripts are letters and one '...', but {subscripts!r} has {strays[0]!r}")
    return (*before, *range(-unnamed_count if ellipsis else 0, 0), *after)


@functools.lru_cache(maxsize=1024)
def _einsum_plan(subscripts: str, shapes: tuple[Extents, ...]) -> _Plan:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(shapes):
        raise ValueError(f"{subscripts!r} names {given.count(',') + 1} operands, but einsum was given {len(shapes)}")
    inputs = []
    for term, shape in zip(given.split(","), shapes, strict=True):
        inputs.append(_labels(term, len(shape) - len(term.replace("...", ""))))
        if len(inputs[-1]) != len(shape):
            raise ValueError(f"the subscripts {term!r} do not fit an operand of shape {shape}")
    counts = Counter(label for labels in inputs for label in labels)
    unnamed_count = sum(isinstance(label, int) for label in counts)
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label, count in counts.items() if isinstance(label, str) and count == 1)
        )
    output = _labels(wanted, unnamed_count)
    if len(set(output)) != len(output) or not counts.keys() >= set(output):
        raise ValueError(f"each subscript of the output in {subscripts!r} must come once, and be an operand's too")
    return _plan(inputs, output, shapes)


def einsum(subscripts: str, /, *operands: Any) -> Tensor:
    """A sum of products in Einstein's notation, such as `einsum("bij,bjk->bik", a, b)`, as in NumPy and torch."""
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum takes its subscripts first, as a string, not {type(subscripts).__name__}")
    arrays = [as_tensor(operand) for operand in operands]
    return _contract(_einsum_plan(subscripts, tuple([x.shape for x in arrays])), arrays)


@functools.lru_cache(maxsize=1024)
def _tensordot_plan(first_shape: Extents, second_shape: Extents, first_axes: Extents, second_axes: Extents) -> _Plan:
    if [first_shape[axis] for axis in first_axes] != [second_shape[axis] for axis in second_axes]:
        raise ValueError(
            f"tensordot cannot pair the axes {first_axes} of shape {first_shape} with {second_axes} of {second_shape}"
        )
    first = tuple(range(len(first_shape)))
    partners = dict(zip(second_axes, first_axes, strict=True))
    second = tuple(partners.get(axis, len(first) + axis) for axis in range(len(second_shape)))
    output = tuple(label for label in first + second if label not in first_axes)
    return _plan((first, second), output, (first_shape, second_shape))


def tensordot(x1: Any, x2: Any, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if isinstance(axes, (tuple, list)):
        first_axes, second_axes = as_axes(axes[0], x1.ndim), as_axes(axes[1], x2.ndim)
    elif 0 <= operator.index(axes) <= min(x1.ndim, x2.ndim):
        first_axes, second_axes = tuple(range(x1.ndim - axes, x1.ndim)), tuple(range(axes))
    else:
        raise ValueError(f"tensordot cannot sum over {axes} axes of shapes {x1.shape} and {x2.shape}")
    return _contract(_tensordot_plan(x1.shape, x2.shape, first_axes, second_axes), [x1, x2])
