"""Who owns a block of memory, and who else can write to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.buffer import PyBuffer_Release
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.tensor.core.capi import (
    PyArray_NewFromDescr,
    PyArray_Type,
    PyObject_GC_IsTracked,
    PyObject_GC_Track,
)

cnp.import_array()


@cython.freelist(16)
@cython.no_gc_clear
@cython.trashcan(True)  # views of views of views are freed in a loop, not by recursion
@cython.cclass
class Memory:
    """Keeps one block alive for all its views, and releases it once when the last of them goes.

    The block is held by a Python `owner`, by a C `release` function, or by a `buffer`. It is *foreign* if it came from
    outside, so that others may write to it at any time. Otherwise it is *private*: others can write to it only while
    `export_count` is above zero, and `before_write`, if set, is called once before an export or a write of ours. A tape
    relies on that to snapshot an operand only when it must.
    """

    if TYPE_CHECKING:
        owner: Any
        release: Any
        release_argument: Any
        buffer: Any
        origin: str
        is_foreign: bool
        export_count: int
        exporter: Memory
        on_first_share: Any
        before_write: Any
        streams: Any
        owns_streams: bool

    def __dealloc__(self) -> None:
        if self.owns_streams:
            _before_release(self.streams)
        if self.release:
            self.release(self.release_argument)
        PyBuffer_Release(cython.address(self.buffer))  # does nothing if there is none
        if self.exporter is not None:
            self.exporter.export_count -= 1

    @cython.ccall
    def announce_write(self) -> Any:
        """Calls and clears `before_write`."""
        callback = self.before_write
        if callback is not None:
            callback()
            self.before_write = None

    @cython.cfunc
    def order_by(self, streams: Any) -> cython.int:
        """Gives a block that is not on the host its Streams, which all Memory made from this one shares."""
        self.streams = streams
        self.owns_streams = True
        return 0

    @cython.cfunc
    def claim(self) -> cython.int:
        """Call before a Tensor holds this memory."""
        # The collector must see the cycle if the Tensor becomes an attribute of the array that the buffer is from.
        if self.buffer.itemsize and not PyObject_GC_IsTracked(self):
            PyObject_GC_Track(cython.cast(cython.p_void, self))
        return self.announce_share()

    @cython.cfunc
    def announce_share(self) -> cython.int:
        """Call before a view outlives the conversion: some producers must then be told not to move the block."""
        if self.on_first_share is not None:
            self.on_first_share()
            self.on_first_share = None
        return 0

    @cython.cfunc
    def export(self) -> Memory:
        """What another framework's view of this block must hold."""
        if self.is_foreign:
            self.announce_share()
            return self
        self.announce_write()
        handle: Memory = foreign_memory(None, self.origin)
        handle.exporter = self
        handle.streams = self.streams
        self.export_count += 1
        return handle


@cython.cfunc
@cython.exceptval(check=False)  # a failure is reported, and the block is still released
def _before_release(streams: Any) -> cython.void:
    streams.before_release()


@cython.cfunc
def foreign_memory(owner: Any, origin: str) -> Memory:
    memory: Memory = Memory.__new__(Memory)
    memory.owner = owner
    memory.origin = origin
    memory.is_foreign = True
    return memory


@cython.cfunc
def private_memory(owner: Any) -> Memory:
    memory: Memory = Memory.__new__(Memory)
    memory.owner = owner
    memory.origin = "tensor"
    return memory


@cython.cfunc
def ndarray_over(
    data: cython.p_void,
    dtype: cnp.dtype,
    ndim: cython.int,
    shape: cython.pointer[cnp.npy_intp],
    byte_strides: cython.pointer[cnp.npy_intp],
    writable: cython.bint,
    owner: Any,
) -> cnp.ndarray:
    """An ndarray on memory that `owner` keeps alive. Null strides mean C order."""
    Py_INCREF(dtype)  # NumPy steals this reference
    flags: cython.int = cnp.NPY_ARRAY_WRITEABLE if writable else 0
    array: cnp.ndarray = PyArray_NewFromDescr(
        cython.address(PyArray_Type), dtype, ndim, shape, byte_strides, data, flags, cython.NULL
    )
    cnp.set_array_base(array, owner)
    return array
