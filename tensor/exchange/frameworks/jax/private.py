"""All that the exchange uses of jaxlib's private entry points, which are several times as fast as the public calls."""

import importlib
from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.exchange.consuming import take_capsule
from cython.cimports.tensor.exchange.exporting import export_capsule
from cython.cimports.tensor.host.copying import empty_view

from tensor.core.dtypes import DTYPES
from tensor.core.view import View

to_capsule: Any = None  # of an array and a stream
_import_capsule = cython.declare(object)
_collect_garbage = cython.declare(object)
_array_type = cython.declare(object)
# Where two fields are in an object of that type.
_committed_offset = cython.declare(cython.Py_ssize_t)
_aval_offset = cython.declare(cython.Py_ssize_t)


@cython.cfunc
def dtype_of(array: Any) -> Any:
    """`array.dtype`, which takes longer than all our other work on the way to NumPy."""
    if type(array) is not _array_type:
        return array.dtype
    aval = cython.cast(cython.pp_void, _bytes_of(array) + _aval_offset)[0]
    return cython.cast(object, aval).dtype


@cython.cfunc
@cython.exceptval(check=False)
def _bytes_of(array: Any) -> cython.p_char:
    return cython.cast(cython.p_char, cython.cast(cython.p_void, array))


@cython.cfunc
def from_capsule(capsule: Any, device: Any, stream: Any, commits: cython.bint) -> Any:
    _collect_garbage()  # what dead arrays held is queued, and importing never empties the queue
    array = _import_capsule(capsule, device, stream)
    if not commits:  # making a `twin` would add half to a conversion
        _bytes_of(array)[_committed_offset] = 0
    return array


def self_check(host: Any) -> bool:
    """Looks up the entry points, and says whether they pass a round trip."""
    global to_capsule, _import_capsule, _collect_garbage, _array_type, _committed_offset, _aval_offset
    sample: View = empty_view((2, 3), DTYPES["int8"])
    try:
        native = importlib.import_module("jaxlib._jax")
        to_capsule = native.buffer_to_dlpack_managed_tensor
        _import_capsule = native.dlpack_managed_tensor_to_buffer
        _collect_garbage = native.collect_garbage
        array = from_capsule(export_capsule(sample, False, 0), host, None, True)
        _array_type, _committed_offset = type(array), _find_committed_flag(array)
        _aval_offset = 8 * _contents(array).view(np.uintp).tolist().index(id(array.aval))
        array = from_capsule(export_capsule(sample, False, 0), host, None, False)
        back: View = take_capsule(to_capsule(array, None), "jax")
        return not array.committed and (back.address, back.shape) == (sample.address, (2, 3))
    except Exception:  # private names can change in any way
        return False


def twin(array: Any, is_committed: bool) -> Any:
    """Another array on the same buffer. JAX has no function that uncommits one."""
    return type(array)(array.aval, array.sharding, [array], committed=is_committed)


def _find_committed_flag(array: Any) -> int:
    """Where in jaxlib's array object the flag is: a lone byte of 1 in a word that an uncommitted twin has as 0."""
    committed, uncommitted = [_contents(twin(array, is_committed)).reshape(-1, 8) for is_committed in (True, False)]
    (word,) = np.flatnonzero((committed.sum(axis=1) == 1) & ~uncommitted.any(axis=1))
    return int(8 * word + committed[word].argmax())


def _contents(array: Any) -> Any:
    size: cython.Py_ssize_t = type(array).__basicsize__
    return np.frombuffer(_bytes_of(array)[:size], np.uint8)
