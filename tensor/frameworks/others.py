"""Sources that we know by their protocol alone: DLPack producers, capsules, `__array__` and buffers."""

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.object import PyObject
from cython.cimports.tensor.capi import Py_REFCNT
from cython.cimports.tensor.devices import is_host
from cython.cimports.tensor.dlpack.abi import MAJOR_VERSION, MINOR_VERSION, DLManagedTensorVersioned
from cython.cimports.tensor.dlpack.consuming import exchange_table, peek_capsule, take_capsule, take_versioned
from cython.cimports.tensor.frameworks.numpy import read_ndarray
from cython.cimports.tensor.memory import foreign_memory
from cython.cimports.tensor.view import DEFERRED, defer

from tensor.errors import CopyRequiredError
from tensor.exchange import causes
from tensor.frameworks.base import Framework
from tensor.gpu.streams import layout_of
from tensor.view import View

cnp.import_array()
_OUR_VERSION = (MAJOR_VERSION, MINOR_VERSION)


@cython.cclass
class Producers(Framework):
    """Anything with `__dlpack__`."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        library = _library_of(array)
        if library == "tensorflow" and not (array.dtype.is_numeric or array.dtype.is_bool):  # its export would abort
            raise BufferError(f"DLPack has no {array.dtype.name} arrays; convert it to numbers")
        view: View = _read_through_table(array, library)
        if view is None:
            view = _read_through_capsule(array, library, must_share)
        return view if view.held_memory.is_foreign else _already_copied(view, causes.PRODUCER_COPIED, array)


@cython.cclass
class Capsules(Framework):
    """A bare DLPack capsule."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        return take_capsule(array, self.name)

    @cython.cfunc
    def peek(self, array: Any, must_share: cython.bint) -> View:
        return peek_capsule(array)


@cython.cclass
class ArrayLikes(Framework):
    """Anything else that NumPy reads as an array: `__array__`, the array interface, or a buffer."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        if _library_of(array) == "pyarrow" and any(
            [getattr(column, "null_count", 0) for column in getattr(array, "columns", [array])]
        ):
            raise BufferError("its nulls would become NaN; fill or drop them first")
        try:
            values = np.asanyarray(array)
        except (TypeError, ValueError, RuntimeError) as error:
            raise BufferError(f"this {type(array).__name__} would not give its values: {error}") from error
        is_copy = _is_held_by_nobody_else(values)
        view: View = read_ndarray(values, _library_of(array))
        if is_copy and not view.flags & DEFERRED:
            return _already_copied(
                view, causes.SCALAR if isinstance(array, np.generic) else causes.PRODUCER_COPIED, array
            )
        return view


@cython.cclass
class SparseArrays(Framework):
    """The sparse arrays of SciPy, TensorFlow and their like, known so that a nest does not pass them by."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        raise BufferError(f"{type(array).__name__} is sparse or ragged; make it dense, as DLPack needs")


@cython.cfunc
def _library_of(array: Any) -> str:
    return type(array).__module__.partition(".")[0]


@cython.cfunc
def _read_through_table(array: Any, library: str) -> View | None:
    table = exchange_table(type(array))
    if not table:
        return None
    managed: cython.pointer[DLManagedTensorVersioned] = cython.NULL
    memory = foreign_memory(None, library)
    table.managed_tensor_from_py_object_no_sync(array, cython.address(managed))
    view: View = take_versioned(managed, memory)
    return view if is_host(view.dl.device) else None  # the table does not order streams; `__dlpack__` does


@cython.cfunc
def _read_through_capsule(producer: Any, library: str, must_share: cython.bint) -> View:
    # None is the default stream, on every device that has streams; some producers' own default is no ordering at all.
    knows_versions: cython.bint = True
    try:
        try:
            capsule = producer.__dlpack__(stream=None, max_version=_OUR_VERSION, copy=False if must_share else None)
        except TypeError:  # the standard's way of finding a producer from before DLPack 1.0
            knows_versions = False
            capsule = _ask_without_versions(producer)
    except MemoryError:
        raise
    except Exception as error:
        refusal = CopyRequiredError if must_share and isinstance(error, BufferError) else BufferError
        raise refusal(f"this {type(producer).__name__} would not export itself: {error}") from error
    view: View = take_capsule(capsule, library)
    streams = view.held_memory.streams
    if streams is not None:
        streams.producer, streams.producer_layout = producer, layout_of(view)
        streams.producer_keywords = {"max_version": _OUR_VERSION} if knows_versions else {}
    return view


def _ask_without_versions(producer: Any) -> Any:
    try:
        return producer.__dlpack__(stream=None)
    except TypeError:
        return producer.__dlpack__()


@cython.cfunc
def _is_held_by_nobody_else(values: Any) -> cython.bint:
    """Whether `__array__` made a copy. NumPy's protocol has no flag for that, so the references must tell."""
    link = cython.cast(cython.pointer[PyObject], values)  # borrowed, so that it adds no reference of its own
    while link and Py_REFCNT(link) == 1 and cnp.PyArray_Check(cython.cast(object, link)):
        if cnp.PyArray_CHKFLAGS(cython.cast(cnp.ndarray, link), cnp.NPY_ARRAY_OWNDATA):
            return True
        link = cnp.PyArray_BASE(cython.cast(cnp.ndarray, link))
    return False


def _already_copied(view: View, cause: causes.Cause, source: Any) -> View:
    return defer(view, cause, lambda: view, id(source))


PRODUCERS = Producers("dlpack")
CAPSULES = Capsules("dlpack")
ARRAY_LIKES = ArrayLikes("buffer")
SPARSE_ARRAYS = SparseArrays("sparse")
