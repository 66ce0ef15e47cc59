"""Values under `vmap`. A *batched* Tensor has the shape of one row and no memory, and stands for all the rows at once.

An op on it runs as another op on the array of its rows, which may be batched in turn, by an enclosing `vmap`. Recorders
that were opened outside a `vmap` see those ops on all the rows, and recorders opened inside it see the ops on one row.
A batched Tensor and its rows have the same key, so either kind of recorder can tell whether it follows the value.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.tensor.core.view import READ_ONLY, TRACED
from cython.cimports.tensor.engine.array import tensor_on
from cython.cimports.tensor.engine.operators import primitive_named
from cython.cimports.tensor.engine.recording import current_trace, thread_state

from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.outer_writes import OuterWrites
from tensor.engine.recording import Recorder, ThreadState

_ESCAPED = (
    "this Tensor was computed inside autodiff.vmap, and stands for all the rows of a call that is not under way on "
    "this thread; return it from the mapped function instead of storing it"
)
_WRITES_OUTSIDE = (
    "a function under vmap cannot write the values of its rows into an array from outside it, or into one that shares "
    "memory with another library; write to a copy, made with tensor.asarray(x, copy=True), and return that"
)


class EscapedBatchError(RuntimeError):
    """A batched Tensor is used where its `vmap` is not under way."""


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        self.by_axis: dict[BatchAxis, Scope] = {}  # the innermost last. It is replaced, and never changed.


_open = cython.declare(object, _OpenScopes())


class BatchAxis:
    """The rows of one call of `vmap`. `rule(primitive, arguments, mapped, size)` runs an op on them.

    It gets the rows in the place of each batched operand, and those places in `mapped`. It returns the rows of each
    result as a new Tensor, or one `SameForAll`.
    """

    def __init__(self, size: int, rule: Callable[[Any, list, list[int], int], Any]) -> None:
        self.size = size
        self.rule = rule


class SameForAll:
    """The result of an op that reads nothing of a batched operand but its shape and its device."""

    def __init__(self, result: Tensor) -> None:
        self.result = result


@cython.cclass
class Batch:
    """What a batched Tensor has in the place of an array. The batch is the first axis of `rows`."""

    if TYPE_CHECKING:
        axis: BatchAxis
        rows: Tensor

    @property
    def why_no_values(self) -> str:
        if self.axis not in _open.by_axis:
            return _ESCAPED
        return (
            "under autodiff.vmap this Tensor has other values in each row, so Python cannot branch on them or convert "
            "them; use tensor.where, a bridge to call another library, or in_axes=None for an argument"
        )


@cython.cclass
class Scope:
    """The `with` block in which ops on the Tensors of one axis can run. A backward pass may open the axis again."""

    def __init__(self, axis: BatchAxis) -> None:
        self.axis = axis
        self.size = axis.size
        self.writes = OuterWrites(_WRITES_OUTSIDE)

    def __enter__(self) -> Scope:
        state: ThreadState = thread_state()
        self.outer: tuple = (*state.recorders, *state.opened)
        self.others: dict = _open.by_axis
        self.depth: int = next(reversed(self.others.values())).depth + 1 if self.others else 0
        _open.by_axis = {
            **{axis: scope for axis, scope in self.others.items() if axis is not self.axis},
            self.axis: self,
        }
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _open.by_axis = self.others
        self.writes.__exit__(kind, error, traceback)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """A block that runs as the caller of this scope would."""
        inside, _open.by_axis = _open.by_axis, self.others
        try:
            yield
        finally:
            _open.by_axis = inside

    @cython.ccall
    def maps(self, value: Any) -> cython.bint:
        """Whether `value` is batched along this axis."""
        return is_batched(value) and cython.cast(Batch, cython.cast(Tensor, value).array).axis is self.axis

    @cython.ccall
    def batched(self, rows: Tensor) -> Tensor:
        """The Tensor that stands for each of `rows`. A write gives it new rows, and leaves these as they are."""
        batch: Batch = Batch.__new__(Batch)
        batch.axis, batch.rows = self.axis, rows
        x: Tensor = Tensor.__new__(Tensor)
        x.set_rank(rows.dl.ndim - 1)
        for place in range(x.dl.ndim):
            x.dl.shape[place] = rows.dl.shape[place + 1]
        x.set_compact_strides()
        x.dl.device, x.dl.dtype, x.element_type = rows.dl.device, rows.dl.dtype, rows.element_type
        x.flags, x.array, x._key = TRACED, batch, rows._key
        x.held_memory = rows.memory()  # so that a tape knows who else can write to the rows
        return x

    def argument(self, rows: Tensor) -> Tensor:
        """`batched`, but read-only, since a write would not reach the caller's array. An element is a scalar."""
        x: Tensor = self.batched(rows)
        x.flags |= READ_ONLY
        x._is_scalar = not x.dl.ndim
        return x

    @cython.ccall
    def unwrapped(self, value: Any) -> Any:
        """The rows of a Tensor that is batched along this axis, and any other value as it is."""
        if not self.maps(value):
            return value
        x: Tensor = value
        rows: Tensor = cython.cast(Batch, x.array).rows
        if rows._key is not x._key and (rows._key is not None or self.outer):
            rows = tensor_on(rows)
            rows._key = x._key
        return rows

    def rows_of(self, x: Tensor) -> Tensor:
        """The rows of any Tensor. One that is not batched along this axis is repeated, as a broadcast."""
        if self.maps(x):
            return self.unwrapped(x)
        return primitive_named("broadcast_to").apply((x, (self.size, *x.extents())))

    @cython.ccall
    def outer_recorders(self) -> tuple:
        """Those of the active recorders that were opened outside this scope."""
        if not self.outer:
            return ()
        return tuple([recorder for recorder in thread_state().recorders if recorder in self.outer])

    def is_outside(self, recorder: Recorder) -> bool:
        return recorder in self.outer

    def is_followed_inside(self, values: Any) -> bool:
        """Whether a recorder that was opened inside this scope follows any of these Tensors."""
        inner = [recorder for recorder in thread_state().recorders if recorder not in self.outer]
        return any([recorder.tracks(x._key) for recorder in inner for x in values if x._key is not None])

    @cython.ccall
    def notify_inner(self, primitive: Any, arguments: tuple, result: Any) -> Any:
        """Tells the recorders that were opened inside this scope of an op. The outer ones see what those then run."""
        state: ThreadState = thread_state()
        recorders: tuple = state.recorders
        position: cython.Py_ssize_t
        try:
            for position in range(len(recorders)):
                if recorders[position] not in self.outer:
                    state.recorders = recorders[:position]
                    cython.cast(Recorder, recorders[position]).record(primitive, arguments, result)
        finally:
            state.recorders = recorders

    @cython.cfunc
    def run(self, primitive: Any, arguments: tuple, count: cython.Py_ssize_t) -> Any:
        state: ThreadState = thread_state()
        recorders: tuple = state.recorders
        unwrapped: list = list(arguments)
        mapped: list = []
        position: cython.Py_ssize_t
        for position in range(count):
            if self.maps(arguments[position]):
                unwrapped[position] = self.unwrapped(arguments[position])
                mapped.append(position)
        state.recorders = self.outer_recorders()
        try:
            rows = self.axis.rule(primitive, unwrapped, mapped, self.size)
        finally:
            state.recorders = recorders
        if type(rows) is SameForAll:
            return rows.result
        result: Any = tuple([self.batched(part) for part in rows]) if type(rows) is tuple else self.batched(rows)
        if primitive.is_view:
            storage.mark_as_view(result, primitive, arguments, primitive.name in ("broadcast_to", "diagonal"))
        self.notify_inner(primitive, arguments, result)
        return result

    def note_write(self, x: Tensor) -> None:
        """Is called before a write replaces the elements of `x` with some that are batched along this axis."""
        if self.maps(x):
            return
        if not x.flags & TRACED and (x.memory().is_foreign or x.memory().export_count):
            raise TypeError(_WRITES_OUTSIDE)
        self.writes.add(x)


@cython.ccall
def is_batched(value: Any) -> cython.bint:
    return type(value) is Tensor and type(cython.cast(Tensor, value).array) is Batch


@cython.ccall
def innermost_scope(values: Any) -> Scope | None:
    """The innermost of the scopes along whose axes some of `values` are batched, or None if none is batched."""
    innermost: Scope | None = None
    for value in values:
        if is_batched(value):
            scope: Scope | None = _open.by_axis.get(cython.cast(Batch, cython.cast(Tensor, value).array).axis)
            if scope is None:
                raise EscapedBatchError(_ESCAPED)
            if innermost is None or scope.depth > innermost.depth:
                innermost = scope
    return innermost


@cython.cfunc
def run_if_batched(primitive: Any, arguments: tuple, count: cython.Py_ssize_t) -> Any:
    """The result of a primitive whose first `count` arguments are promoted operands, or None if none is batched."""
    scope: Scope | None = innermost_scope(arguments)
    return None if scope is None else scope.run(primitive, arguments, count)


def current_scope() -> Scope | None:
    """The innermost scope that this thread is in."""
    return next(reversed(_open.by_axis.values()), None)


@contextlib.contextmanager
def outside_all_scopes() -> Iterator[None]:
    inside, _open.by_axis = _open.by_axis, {}
    try:
        yield
    finally:
        _open.by_axis = inside


def all_rows(x: Tensor) -> Tensor:
    """The Tensor that holds the elements of `x`, with one more leading axis for each along which it is batched."""
    while is_batched(x):
        x = cython.cast(Batch, x.array).rows
    return x


def with_rows(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """A Tensor that is batched as `x` is, whose rows are `change(rows)`. Its scope need not be open."""
    batch: Batch = x.array
    return Scope(batch.axis).batched(change(batch.rows))


@cython.ccall
def require_opened_inside(recorder: Recorder, values: Any) -> Any:
    """A recorder from outside a `vmap` knows only all the rows of a batched value, and cannot answer for one row."""
    trace = current_trace()
    if trace is not None:
        trace.require_opened_inside(recorder)
    scope = innermost_scope(values)
    if scope is not None and scope.is_outside(recorder):
        raise RuntimeError(
            "this tape or accumulator was opened outside autodiff.vmap, so inside it cannot take a Tensor that differs "
            "from row to row; open one inside the mapped function, or use this one on the result of vmap"
        )
