"""Who is watching this thread's ops: recorders, which take derivatives, and a trace, which compiles.

A recorder knows a value by its key, an object that it puts in `Tensor._key` and that nothing here looks into.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import cython
from cython.cimports.cpython.pystate import PyThreadState_Get, PyThreadState_GetDict
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.tensor.core.capi import PyThreadState_GetID


@cython.cclass
class Recorder:
    """Is told of each op that has an operand with a key, and gives keys to the results that it follows."""

    @cython.ccall
    def tracks(self, key: object) -> cython.bint:
        """Whether it follows the value that has this key."""
        return False

    def is_source(self, key: object) -> bool:
        """Whether a value that it tracks was given to it, rather than computed."""
        return True

    @cython.ccall
    def record(self, primitive: Any, arguments: tuple, result: Any) -> Any:
        """Is told that `primitive(*arguments)` gave `result`. An `Operation` of `autodiff` counts as a primitive."""

    @cython.ccall
    def miss(self, primitive: Any, arguments: tuple, result: Any) -> Any:
        """Is told of an op on another thread than the one that has opened this recorder."""

    def note_values_taken(self, x: Any, is_stop_gradient: bool) -> bool:
        """Is told that the values of `x` are taken without their gradient. If it returns True, no other is told."""
        return False

    def note_shared(self, x: Any) -> None:
        """Is told that another library is about to get the memory of `x`, and may then write to it unseen."""

    def note_write(self, x: Any, arrays: list, index: tuple, old_key: object) -> None:
        """Is told that a recorded write to `x[index]` has been made. The base of `x` had `old_key` before."""

    def answers_for(self, key: object) -> tuple:
        """The recorders for which this one supplies the derivative of a value, as a custom gradient does."""
        return ()


@cython.cclass
class ThreadState:
    """Each of the `recorders` sees the ops that later ones run while they record."""

    def __init__(self) -> None:
        self.recorders: tuple = ()
        self.trace: Any = None
        self.opened: list = []  # the recorders whose `with` block this thread is in, even while they are paused

    @cython.ccall
    def start(self, recorder: Recorder, is_passive: cython.bint) -> Any:
        """Adds a recorder. A passive one runs no ops of its own, so it can go first and see those of all the others."""
        if recorder in self.recorders:
            raise ValueError("this tape or accumulator is recording already")
        self.recorders = (recorder, *self.recorders) if is_passive else (*self.recorders, recorder)

    @cython.ccall
    def stop(self, recorder: Recorder) -> Any:
        if recorder in self.recorders:
            self.recorders = tuple([other for other in self.recorders if other is not recorder])

    @cython.ccall
    def open(self, recorder: Recorder, is_passive: cython.bint) -> Any:
        """Starts a recorder, which is also told of the ops of other threads until it is closed."""
        self.start(recorder, is_passive)
        self.opened.append(recorder)
        _opened.append(recorder)

    @cython.ccall
    def close(self, recorder: Recorder) -> Any:
        self.stop(recorder)
        if recorder in self.opened:
            self.opened.remove(recorder)
            _opened.remove(recorder)


_opened = cython.declare(list, [])  # of all threads
_last_thread = cython.declare(uint64_t, 0)
_last_state = cython.declare(ThreadState, None)
_tracing_threads = cython.declare(cython.int, 0)  # spares every eager op a look at its thread's state


@cython.ccall
def thread_state() -> ThreadState:
    global _last_thread, _last_state
    thread: uint64_t = PyThreadState_GetID(PyThreadState_Get())  # unlike a thread's ident, it is never reused
    if thread != _last_thread:
        per_thread = PyThreadState_GetDict()
        if not per_thread:
            raise MemoryError
        state = cython.cast(dict, per_thread).setdefault(ThreadState, ThreadState())
        _last_thread, _last_state = thread, state
        return state
    return _last_state


@cython.freelist(8)
@cython.cclass
class seen_only_by:
    """Hides the ops in its block from all of this thread's recorders but the given ones."""

    def __init__(self, recorders: tuple = ()) -> None:
        self.others = recorders  # whichever recorders are not the thread's at present

    def __enter__(self) -> None:
        state: ThreadState = thread_state()
        state.recorders, self.others = self.others, state.recorders

    def __exit__(self, _kind: object, _error: object, _traceback: object) -> None:
        thread_state().recorders = self.others


@contextlib.contextmanager
def traced_by(trace: Any) -> Iterator[None]:
    """Sends the ops in its block to `trace`, or runs them at once if that is None."""
    global _tracing_threads
    state: ThreadState = thread_state()
    previous, state.trace = state.trace, trace
    change: cython.int = (trace is not None) - (previous is not None)
    _tracing_threads += change
    try:
        yield
    finally:
        state.trace = previous
        _tracing_threads -= change


def opened_recorders() -> list:
    """Those whose `with` block this thread is in, whether or not they see its ops at present."""
    return list(thread_state().opened)


@cython.ccall
def current_trace() -> Any:
    return thread_state().trace if _tracing_threads else None


@cython.ccall
def is_recorded(key: object) -> cython.bint:
    """Whether a recorder that is active on this thread follows the value."""
    recorder: Recorder
    for recorder in thread_state().recorders:  # noqa: SIM110 (a generator would cost more than the loop)
        if recorder.tracks(key):
            return True
    return False


@cython.ccall
def notify(primitive: Any, arguments: tuple, result: Any) -> Any:
    """Tells this thread's recorders that `primitive(*arguments)` gave `result`."""
    state: ThreadState = thread_state()
    recorders: tuple = state.recorders
    position: cython.Py_ssize_t
    if len(_opened) > len(state.opened):
        tell_other_threads(primitive, arguments, result)
    try:
        for position in range(len(recorders)):
            state.recorders = recorders[:position] if position else ()
            cython.cast(Recorder, recorders[position]).record(primitive, arguments, result)
    finally:
        state.recorders = recorders


@cython.ccall
def has_recorders() -> cython.bint:
    """Whether any recorder, of this thread or another, would be told of an op."""
    state: ThreadState = thread_state()
    return len(state.recorders) > 0 or len(_opened) > len(state.opened)


@cython.ccall
def recorders_elsewhere() -> list:
    """The recorders that only other threads have opened."""
    own: list = thread_state().opened
    return [recorder for recorder in _opened if recorder not in own]


@cython.ccall
def tell_other_threads(primitive: Any, arguments: tuple, result: Any) -> Any:
    """Tells other threads' recorders of an op. `primitive` is None for a call that this thread does not record."""
    recorder: Recorder
    if len(_opened) > len(thread_state().opened):
        for recorder in recorders_elsewhere():
            recorder.miss(primitive, arguments, result)


def note_values_taken(x: Any, is_stop_gradient: bool = False) -> None:
    """Call when the values of a Tensor with a key go where no recorder can follow them."""
    tell_other_threads(None, (x,), ())
    if not is_recorded(x._key):
        return
    for recorder in reversed(thread_state().recorders):
        if recorder.note_values_taken(x, is_stop_gradient):
            return


def would_lose_gradient(key: object) -> bool:
    """Whether taking just the values would drop a gradient that nobody else supplies."""
    recorders: tuple = thread_state().recorders
    answered = [other for recorder in recorders for other in recorder.answers_for(key)]
    return any([recorder.tracks(key) and recorder not in answered for recorder in recorders])
