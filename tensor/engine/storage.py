"""What stands behind a Tensor, for the parts of the engine that are not compiled."""

import math
import sys
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.abi import DL_CPU
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import ALIGNMENT, private_memory
from cython.cimports.tensor.core.view import JAX_OWNED, PACKED, READ_ONLY, TRACED
from cython.cimports.tensor.engine.array import ON_PRODUCER, WEAK, tensor_on
from cython.cimports.tensor.engine.axes import has_ellipsis, join_index
from cython.cimports.tensor.engine.families import join_family
from cython.cimports.tensor.engine.recording import recorders_elsewhere
from cython.cimports.tensor.exchange.conversion import convert_array
from cython.cimports.tensor.exchange.frameworks.registry import framework_named
from cython.cimports.tensor.exchange.plan import make_request

from tensor.core.devices import Device
from tensor.core.dtypes import DType, as_dtype
from tensor.core.memory import Memory
from tensor.engine.array import Tensor


@cython.ccall
def is_traced(x: Tensor) -> cython.bint:
    """Whether `x` has no memory, as it stands for a value of a trace or for the rows of a `vmap`."""
    return x.flags & TRACED != 0


@cython.ccall
def is_on_producer(x: Tensor) -> cython.bint:
    """Whether ops on `x` run in the namespace of the library that owns its memory."""
    return not x.flags & TRACED and (x.flags & ON_PRODUCER != 0 or not is_host(x.dl.device))


@cython.ccall
def is_on_host(x: Tensor) -> cython.bint:
    """Whether ops on `x` run in NumPy, unless a trace is under way."""
    return not x.flags & (TRACED | ON_PRODUCER) and is_host(x.dl.device)


def is_tracked(x: Tensor) -> bool:
    """Whether a recorder that is active on this thread follows `x`."""
    return x.is_tracked()


def is_tracked_elsewhere(value: Any) -> bool:
    """Whether `value` is a Tensor that a recorder which another thread has opened follows."""
    key = value._key if type(value) is Tensor else None
    return key is not None and any([recorder.tracks(key) for recorder in recorders_elsewhere()])


def is_readable(x: Tensor) -> bool:
    """Whether the host can read the elements of `x` where they are."""
    return not x.flags & TRACED and is_host(x.dl.device)


def is_weak(x: Tensor) -> bool:
    """Whether `x` stands for a Python scalar in a trace."""
    return x.flags & WEAK != 0


def is_packed(x: Tensor) -> bool:
    """Whether several elements of `x` share a byte."""
    return x.flags & PACKED != 0


def on_producer(x: Tensor) -> Tensor:
    """An alias of `x` that computes as an array on a GPU does, in its producer's namespace, wherever its memory is."""
    alias: Tensor = tensor_on(x)
    alias.flags |= ON_PRODUCER
    return alias


def jax_array(x: Tensor) -> Any:
    """`x` as a JAX array, on the same memory if JAX can share it. Recorders are not told."""
    ours, request = framework_named("tensor"), make_request(None, None, None, False)
    return convert_array(tensor_on(x), ours, framework_named("jax"), request)


def alias_of(x: Tensor) -> Tensor:
    """A Tensor on the same elements, of which recorders know nothing."""
    return tensor_on(x)


def memory_of(x: Tensor) -> Memory:
    return x.memory()


def starts_within(x: Tensor, other: Tensor) -> bool:
    """Whether the first element of `x` lies among the bytes that `other` spans."""
    return other.span()[0] <= x.address < other.span()[1]


def spanned_bytes(x: Tensor) -> tuple[int, Any]:
    """The lowest address of a Tensor on the host, and an ndarray of the bytes that it spans, for our own use."""
    return x.span()[0], x.raw_bytes(x.memory())


def backend_array(x: Tensor) -> Any:
    """The tracer of a traced Tensor, or the ndarray of one on the host. It must never reach a user."""
    return x.array if x.flags & TRACED else x.ndarray()


@cython.ccall
def is_shareable(x: Tensor) -> cython.bint:
    """Whether `x` is as a new result is: writable, and laid out so that any framework can share it."""
    return not x.flags & READ_ONLY and x.is_compact() and cython.cast(cython.size_t, x.dl.data) % ALIGNMENT == 0


def traced_tensor(tracer: Any, device: Device | None = None, readonly: bool = False, weak: bool = False) -> Tensor:
    """A Tensor that stands for a value of a JAX trace."""
    dtype: DType = as_dtype(tracer.dtype)
    if math.prod(tracer.shape) * dtype.itemsize > sys.maxsize:  # XLA would abort the process
        raise ValueError(f"an array of shape {tracer.shape} has more bytes than 64 bits can count")
    x: Tensor = Tensor.__new__(Tensor)
    x.set_shape(tuple(tracer.shape))
    x.dl.device.device_type = DL_CPU
    if device is not None:
        x.dl.device = device.dl
    x.dl.dtype = dtype.dl
    x.element_type = dtype
    x.flags = TRACED | (READ_ONLY if readonly else 0) | (WEAK if weak else 0)
    x.array = tracer
    x._is_scalar = weak
    return x


def rebind(x: Tensor, source: Tensor) -> None:
    """Makes `x` show the elements of `source`, which has its shape and dtype: a write where arrays are immutable."""
    if not source.flags & TRACED:  # otherwise the old layout goes on telling which elements its views show
        x.dl.data = source.dl.data
        x.dl.byte_offset = source.dl.byte_offset
        for axis in range(x.dl.ndim):
            x.dl.strides[axis] = source.dl.strides[axis]
    x.flags = source.flags & ~WEAK | x.flags & READ_ONLY
    x.held_memory = source.memory()
    x.array = source.array


def make_private(x: Tensor) -> None:
    """Declares that nobody else holds the array that `x` was just imported from."""
    imported: Memory = x.memory()
    memory: Memory = private_memory(imported)
    memory.origin = imported.origin
    memory.streams = imported.streams
    x.held_memory = memory
    x.flags &= ~(READ_ONLY | JAX_OWNED)


def mark_as_view(view: Tensor, primitive: Any, arguments: tuple, readonly: bool) -> None:
    base: Tensor = arguments[0]
    if primitive.name == "slice" and not view.dl.ndim and not has_ellipsis(arguments[1]):
        return
    if view.flags & TRACED and base._base is not None and primitive.name == "reshape" and _needs_copy(base, view.shape):
        return
    view.flags = view.flags & ~(READ_ONLY | JAX_OWNED) | base.flags & (READ_ONLY | JAX_OWNED)
    if readonly:
        view.flags |= READ_ONLY
    join_family(view, base)
    if view.flags & TRACED or base.origin == "jax":  # a write moves these, so no address says where they are
        view._viewed_by = (primitive, arguments)


def _needs_copy(x: Tensor, shape: tuple) -> bool:
    """Whether giving the view `x` this shape would copy it on the host. A traced one has no strides that tell."""
    steps = []
    while x._viewed_by is not None:
        steps.append(x._viewed_by)
        x = x._viewed_by[1][0]
    layout = np.lib.stride_tricks.as_strided(np.empty(1, bool), x.shape, x.strides)  # which nothing may read
    try:
        for primitive, (_, *parameters) in reversed(steps):
            if primitive.name == "reshape":
                layout = layout.reshape(parameters[0], copy=False)
            else:
                layout = primitive.kernel(np, layout, **dict(zip(primitive.parameter_names, parameters, strict=True)))
        layout.reshape(shape, copy=False)
    except ValueError:
        return True
    return False


@cython.ccall
def spans_overlap(x: Tensor, other: Tensor) -> cython.bint:
    own, others = x.span(), other.span()
    return own[0] < others[1] and others[0] < own[1]


@cython.ccall
def write_on_host(x: Tensor, arrays: Any, index: Any, values: Any) -> Any:
    """`x[index] = values`, with all that it reads read first. NumPy's own can overwrite what it has yet to read."""
    if arrays:
        index = join_index([_apart_from(x, array) for array in arrays], index)
    x.memory().announce_write()
    if type(values) is not Tensor:
        x.ndarray()[index] = values
    elif arrays or not spans_overlap(x, values):
        x.ndarray()[index] = _apart_from(x, values)
    else:
        source = cython.cast(Tensor, values).ndarray()
        x.ndarray()[index] = source.copy() if _may_overtake(x.ndarray()[index], source) else source


@cython.cfunc
def _may_overtake(target: Any, source: Any) -> Any:
    """Between equal strides NumPy takes the right direction, and skips the last step of `x[index] += y`."""
    return target.strides != source.strides and np.may_share_memory(target, source)


@cython.cfunc
def _apart_from(x: Tensor, operand: Tensor) -> Any:
    return operand.ndarray().copy() if spans_overlap(x, operand) else operand.ndarray()
