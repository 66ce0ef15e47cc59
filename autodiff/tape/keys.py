"""The keys by which tapes and accumulators know values, and the marks on those that they have *missed*.

A value is missed if another thread computes it from one that a recorder follows. That thread may only be reading, so
its ops neither raise nor join the recording. Their results carry the recorder's token instead, as does all that is
computed from them, and the recorder refuses to differentiate such a value.
"""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.tensor.engine.kinds import REAL, kind_of

from autodiff.rules.table import RULES
from tensor.engine.array import Tensor
from tensor.engine.recording import Recorder


@cython.no_gc
@cython.freelist(64)
@cython.cclass
class Key:
    """The name of one value, kept in `Tensor._key`. A Tensor gets a new one when a recorded write changes it."""

    if TYPE_CHECKING:
        missed_by: Any  # None, or a token for each recorder that should have seen the value computed, and did not


@cython.ccall
def key_of(x: Tensor) -> Key:
    """The key of `x`, which is made if there is none. From then on recorders are told of the ops on `x`."""
    if x._key is None:
        x._key = Key.__new__(Key)
    return x._key


@cython.ccall
def is_missed(key: Any, token: Any) -> cython.bint:
    known: Key | None = key
    return known is not None and known.missed_by is not None and token in known.missed_by


@cython.ccall
def mark_if_followed(recorder: Recorder, token: Any, primitive: Any, arguments: tuple, result: Any) -> Any:
    """For an op on another thread."""
    for argument in arguments:
        key = cython.cast(Tensor, argument)._key if type(argument) is Tensor else None
        if key is not None and recorder.tracks(key):
            _mark(token, primitive, result)
            return


@cython.ccall
def mark_if_missed(token: Any, primitive: Any, arguments: tuple, result: Any) -> cython.bint:
    """For an op on the recorder's own thread. Returns whether an operand was marked."""
    for argument in arguments:
        if type(argument) is Tensor and is_missed(cython.cast(Tensor, argument)._key, token):
            _mark(token, primitive, result)
            return True
    return False


@cython.cfunc
def _mark(token: Any, primitive: Any, result: Any) -> Any:
    if RULES.get(primitive, True) is None:  # no gradient passes through this op
        return
    part: Tensor | None
    for part in result if type(result) is tuple else (result,):
        if part is None or kind_of(part.element_type) < REAL or is_missed(part._key, token):
            continue
        key: Key = key_of(part)
        key.missed_by = (token,) if key.missed_by is None else (*key.missed_by, token)


@cython.ccall
def require_seen(value: Any, token: Any) -> Any:
    if type(value) is Tensor and is_missed(cython.cast(Tensor, value)._key, token):
        raise RuntimeError(
            "this result depends on terms that another thread computed from the Tensors being differentiated, and "
            "only this thread's ops are recorded; compute them here, take a gradient in each thread and add those, "
            "or wrap the terms in stop_gradient"
        )
