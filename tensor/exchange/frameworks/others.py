"""Sources that we know by their protocol alone: DLPack producers, capsules, `__array__` and buffers."""

import importlib
from typing import Any

import cython
from cython.cimports.cpython.buffer import PyObject_CheckBuffer
from cython.cimports.tensor.core.abi import DL_CPU, MAJOR_VERSION, MINOR_VERSION, DLManagedTensorVersioned
from cython.cimports.tensor.core.devices import is_host
from cython.cimports.tensor.core.memory import foreign_memory
from cython.cimports.tensor.exchange.consuming import exchange_table, peek_capsule, take_capsule, take_versioned
from cython.cimports.tensor.exchange.frameworks.numpy import already_copied, read_array_like

from tensor.core.errors import CopyRequiredError, DLPackError, NotNumericError, refusal
from tensor.core.streams import layout_of
from tensor.core.view import View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import Framework

_OUR_VERSION = (MAJOR_VERSION, MINOR_VERSION)


@cython.cclass
class Producers(Framework):
    """Anything with `__dlpack__`."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        library = _library_of(array)
        if library == "tensorflow" and not (array.dtype.is_numeric or array.dtype.is_bool):  # its export would abort
            error_type = NotNumericError if array.dtype.name == "string" else BufferError
            raise refusal(f"DLPack has no {array.dtype.name} arrays", "convert it to numbers", error_type)
        view: View = _read_through_table(array, library)
        if view is None:
            try:
                view = _read_through_capsule(array, library, must_share)
            except DLPackError:  # it did export something, and is broken
                raise
            except BufferError:
                if not is_array_like(array) or not _is_on_host(array):
                    raise
                reader: Framework = table_reader(type(array)) or ARRAY_LIKES
                return reader.read(array, must_share)
        return view if view.held_memory.is_foreign else already_copied(view, causes.PRODUCER_COPIED, array)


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
        return read_array_like(array, _library_of(array))


@cython.cclass
class Tables(Framework):
    """The frames and columns of the library that it is named after."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        return importlib.import_module("tensor.exchange.frameworks.dataframes").read_table(array, self.name)


@cython.cclass
class SparseArrays(Framework):
    """The sparse arrays of SciPy, TensorFlow and their like, which a nest must refuse rather than skip."""

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        raise refusal(f"{type(array).__name__} is sparse or ragged", "make it dense, as DLPack needs")


def is_array_like(candidate: Any) -> bool:
    kind = type(candidate)
    return hasattr(kind, "__array__") or hasattr(kind, "__array_interface__") or PyObject_CheckBuffer(candidate)


def table_reader(kind: Any) -> Framework | None:
    """The reader for a class of frames or columns, or for a subclass of one."""
    libraries = [str(base.__module__).partition(".")[0] for base in kind.__mro__ if "__array__" in vars(base)]
    return next((_TABLES[library] for library in libraries if library in _TABLES), None)


def _is_on_host(producer: Any) -> bool:
    """`__array__` would bring an array to the host unasked. One that cannot say where it is counts as there."""
    try:
        return producer.__dlpack_device__()[0] == DL_CPU
    except Exception:
        return True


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
        error_type = CopyRequiredError if must_share and isinstance(error, BufferError) else BufferError
        raise error_type(f"this {type(producer).__name__} would not export itself: {error}") from error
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


PRODUCERS = Producers("dlpack")
CAPSULES = Capsules("dlpack")
ARRAY_LIKES = ArrayLikes("buffer")
SPARSE_ARRAYS = SparseArrays("sparse")
_TABLES = {library: Tables(library) for library in ("pandas", "polars", "pyarrow")}
