"""An edge of a tape's graph: a derivative rule, the values that it needs, and their protection from writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.autodiff.tape.edges import PyObject_GC_IsTracked, PyObject_GC_Track
from cython.cimports.cpython.weakref import PyWeakref_NewRef
from cython.cimports.libc.string import memcmp
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack, PyObject_Vectorcall, PySequence_Fast_ITEMS
from cython.cimports.tensor.engine.array import tensor_on
from cython.cimports.tensor.engine.batches import is_batched
from cython.cimports.tensor.engine.families import append_weakly
from cython.cimports.tensor.engine.kinds import COMPLEX, kind_of
from cython.cimports.tensor.engine.recording import current_trace
from cython.cimports.tensor.engine.storage import is_on_producer, is_traced

from autodiff.rules.table import Kept
from tensor.core.dtypes import DType
from tensor.core.memory import Memory
from tensor.engine.array import Tensor
from tensor.engine.batches import with_rows
from tensor.engine.dispatch import Primitive
from tensor.engine.recording import seen_only_by, traced_by
from tensor.engine.storage import is_weak, traced_tensor
from tensor.ops.data_types import ASTYPE
from tensor.ops.elementwise import conj, real
from tensor.ops.manipulation import BROADCAST_TO, RESHAPE
from tensor.ops.statistical import SUM

_SUM = cython.declare(Primitive, SUM)
_ASTYPE = cython.declare(Primitive, ASTYPE)
_OPERAND = cython.declare(cython.int, Kept.OPERAND)
_PARAMETER = cython.declare(cython.int, Kept.PARAMETER)
_RESULT = cython.declare(cython.int, Kept.RESULT)
_SHAPE = cython.declare(cython.int, Kept.SHAPE)
_VARIADIC = cython.declare(cython.int, Kept.VARIADIC)


@cython.freelist(64)
@cython.cclass
class Edge:
    """Carries a gradient from the results of an op to the tape's node `parent`, or to each of `parents`."""

    if TYPE_CHECKING:
        function: Any
        arguments: Any  # a place for the gradient, and then the kept values; None once they are released
        conjugates: bool  # the function multiplies by a complex derivative, where its conjugate is wanted
        parent: int
        parents: Any  # for a function that returns a list; -1 stands for an operand that is not followed
        sibling: Any  # the op's next edge
        has_hidden_slices: bool

    def __dealloc__(self) -> None:
        self.release()

    @cython.cfunc
    @cython.exceptval(check=False)
    def release(self) -> cython.void:
        """Frees the kept values. The parents stay, for the tape's display."""
        if self.has_hidden_slices:
            for value in self.arguments:
                _show_slices(value)
        self.function, self.arguments, self.has_hidden_slices = None, None, False

    @cython.cfunc
    def pull(self, gradient: Any) -> Any:
        arguments: list = self.arguments.copy()
        arguments[0] = conj(gradient) if self.conjugates else gradient
        pulled = PyObject_Vectorcall(self.function, PySequence_Fast_ITEMS(arguments), len(arguments), cython.NULL)
        return conj(pulled) if self.conjugates and pulled is not None else pulled

    @cython.cfunc
    def protect(self, snapshots: dict) -> Any:
        """Makes sure that no write reaches the kept values. `snapshots` has the tape's earlier ones, by address."""
        position: cython.Py_ssize_t
        for position in range(1, len(self.arguments)):
            self.arguments[position] = _protected(self.arguments[position], self, snapshots)

    @cython.cfunc
    @cython.exceptval(check=False)
    def hide_from_collector(self) -> cython.void:
        """Takes this edge, its siblings and their values off the list of Python's garbage collector.

        A long tape would otherwise set off full collections, which walk all of torch's objects too. It is safe for the
        edges of a primitive, which hold only arrays and plain parameters, and so are in no cycle.
        """
        edge: Edge | None = self
        while edge is not None:
            _untrack(edge)
            _untrack(edge.parents)
            _untrack(edge.arguments)
            for value in edge.arguments:
                edge.has_hidden_slices |= _hide_kept(value)
            edge = edge.sibling


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _untrack(container: Any) -> cython.void:
    if container is not None:
        PyObject_GC_UnTrack(cython.cast(cython.p_void, container))


@cython.cfunc
def _hide_kept(value: Any) -> cython.bint:
    """Returns whether there was a slice in it."""
    has_slices: cython.bint = type(value) is slice
    if has_slices or type(value) is tuple:
        _untrack(value)
    if type(value) is tuple:
        for part in cython.cast(tuple, value):
            has_slices |= _hide_kept(part)
    elif type(value) is Tensor and not is_traced(value):  # its memory is private, so it holds nothing of a user's
        kept: Tensor = cython.cast(Tensor, value)
        _untrack(kept)
        _untrack(kept._base)
        _untrack(kept.held_memory)
        copy_on_write = None if kept.held_memory is None else kept.held_memory.before_write
        if copy_on_write is not None:
            _untrack(copy_on_write)
            _untrack(cython.cast(CopyOnWrite, copy_on_write).edges)
    return has_slices


@cython.cfunc
@cython.exceptval(check=False)
def _show_slices(value: Any) -> cython.void:
    """Puts slices back on the collector's list: unlike the other objects, one that is freed while off it crashes."""
    if type(value) is tuple:
        for part in cython.cast(tuple, value):
            _show_slices(part)
    elif type(value) is slice and not PyObject_GC_IsTracked(value):
        PyObject_GC_Track(cython.cast(cython.p_void, value))


@cython.cfunc
def _protected(value: Any, edge: Edge, snapshots: dict) -> Any:
    if type(value) is tuple and value and type(value[0]) is Tensor:
        return tuple([_protected(part, edge, snapshots) for part in value])
    if type(value) is not Tensor:
        return value
    kept: Tensor = cython.cast(Tensor, value)
    memory: Memory = kept.memory()
    if memory.is_foreign or memory.export_count:  # a write could come at any time, and unannounced
        return _shared_snapshot(kept, snapshots)
    if memory.before_write is None:
        copy_on_write: CopyOnWrite = CopyOnWrite.__new__(CopyOnWrite)
        reference = PyWeakref_NewRef(edge, None)
        _untrack(reference)
        copy_on_write.edges = [reference]
        memory.before_write = copy_on_write
    else:
        append_weakly(cython.cast(CopyOnWrite, memory.before_write).edges, edge)
    return kept


@cython.freelist(64)
@cython.cclass
class CopyOnWrite:
    """The edges that keep values in one private block. Called before it is written or shared, it gives them copies."""

    edges: list

    def __call__(self) -> None:
        copies: dict = {}
        edge: Edge
        with traced_by(None):  # an eager tape must not be left with traced copies
            for reference in self.edges:
                edge = reference()
                if edge is not None and edge.arguments is not None:
                    edge.arguments = [self._replaced(value, copies) for value in edge.arguments]

    def _replaced(self, value: Any, copies: dict) -> Any:
        if type(value) is tuple:
            return tuple([self._replaced(part, copies) for part in value])
        if type(value) is not Tensor or cython.cast(Tensor, value).memory().before_write is not self:
            return value
        if id(value) not in copies:
            copies[id(value)] = (value, _snapshot(value))  # holding `value` keeps its id from being reused
        return copies[id(value)][1]


@cython.cfunc
def _snapshot(x: Tensor) -> Tensor:
    """A private copy that recorders take for `x` itself."""
    copy: Tensor
    with seen_only_by():
        if is_batched(x):  # its `vmap` may have returned by now
            copy = with_rows(x, _snapshot)
        elif is_traced(x):  # a tracer never changes, and a new op would belong to whichever loop is being traced now
            copy = traced_tensor(x.array, x.device, weak=is_weak(x))
        elif x.is_compact():
            copy = _ASTYPE.apply((x, x.element_type))
        else:  # what a broadcast repeats is copied just once
            distinct = x[tuple([slice(None) if stride else slice(1) for stride in x.strides])]
            copy = BROADCAST_TO(ASTYPE(distinct, x.element_type), x.extents())
    copy._key = x._key
    return copy


@cython.cfunc
def _shared_snapshot(x: Tensor, snapshots: dict) -> Tensor:
    """A snapshot that an operand used again and again, such as a recurrent weight, has in memory only once."""
    if is_traced(x) or is_on_producer(x) or not x.is_compact() or current_trace() is not None:
        return _snapshot(x)
    place: object = cython.cast(cython.size_t, x.dl.data)
    earlier: Tensor | None = snapshots.get(place)
    if (
        earlier is None
        or earlier.element_type is not x.element_type
        or earlier.dl.ndim != x.dl.ndim
        or memcmp(earlier.dl.shape, x.dl.shape, 2 * x.dl.ndim * cython.sizeof(x.dl.shape[0]))  # and the strides
        or memcmp(earlier.dl.data, x.dl.data, x.count() * x.element_type.itemsize)
    ):
        snapshots[place] = earlier = _snapshot(x)
    elif earlier._key is not x._key:
        earlier = tensor_on(earlier)
        earlier._key = x._key
    return earlier


@cython.ccall
def rule_arguments(kept: tuple, primitive: Primitive, arguments: tuple, result: Any) -> list:
    """The arguments of a rule, with None in the place of the gradient."""
    selected: list = [None] * (1 + len(kept))
    place: cython.Py_ssize_t
    for place in range(len(kept)):
        kind: cython.int = cython.cast(tuple, kept[place])[0]
        position: cython.Py_ssize_t = cython.cast(tuple, kept[place])[1]
        if kind == _OPERAND or kind == _PARAMETER:  # noqa: SIM109
            value = arguments[position]
        elif kind == _RESULT:
            value = result
        elif kind == _SHAPE:
            value = _shape_of(arguments[position])
        else:
            operands: tuple = arguments[position : len(arguments) - len(primitive.parameter_names)]
            value = operands if kind == _VARIADIC else tuple([_shape_of(operand) for operand in operands])
        selected[1 + place] = value
    return selected


@cython.cfunc
def _shape_of(operand: Any) -> tuple:
    return cython.cast(Tensor, operand).extents() if type(operand) is Tensor else ()


@cython.ccall
def unbroadcast(gradient: Any, shape: tuple, dtype: DType) -> Tensor:
    """What a rule returned, as the gradient of an operand of `shape` and `dtype`. Undoes broadcasting and casts."""
    fitted: Tensor = gradient
    if not has_shape(fitted, shape):
        added: cython.Py_ssize_t = fitted.dl.ndim - len(shape)
        if added < 0:
            raise ValueError(f"a gradient of shape {fitted.shape} does not fit an operand of shape {shape}")
        axes = [axis for axis in range(fitted.dl.ndim) if axis < added or shape[axis - added] != fitted.dl.shape[axis]]
        fitted = _SUM.apply((fitted, tuple(axes), not added))
        if not has_shape(fitted, shape):
            fitted = RESHAPE(fitted, shape)
    if fitted.element_type is not dtype:
        if kind_of(fitted.element_type) == COMPLEX and kind_of(dtype) != COMPLEX:
            fitted = real(fitted)
        if fitted.element_type is not dtype:
            fitted = ASTYPE(fitted, dtype)
    return fitted


@cython.cfunc
def has_shape(x: Tensor, shape: tuple) -> cython.bint:
    if x.dl.ndim != len(shape):
        return False
    axis: cython.int
    for axis in range(x.dl.ndim):  # noqa: SIM110 (a generator would cost more than the loop)
        if x.dl.shape[axis] != cython.cast(cython.Py_ssize_t, shape[axis]):
            return False
    return True
