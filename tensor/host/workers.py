"""Threads that take parts of a large op. They never hold the GIL, and start when the first such op comes."""

import functools
import os

import cython
from cython.cimports.cpython.pythread import (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.libc.string import memset
from cython.cimports.tensor.core.capi import atomic_fetch_add, atomic_int
from cython.cimports.tensor.host.workers import (
    PYTHREAD_INVALID_THREAD_ID,
    Assignment,
    Task,
    fegetenv,
    fesetenv,
    start_thread,
    yield_processor,
)

from tensor.core.forking import after_fork

MOST_THREADS = 8  # these ops are bound by memory, which a few cores saturate
_POLLS = cython.declare(cython.int, 1000)  # some hundreds of microseconds: the next op is often that near

_workers = cython.declare(list, None)
_is_busy = cython.declare(cython.bint, False)


@cython.final
@cython.cclass
class Worker:
    """Two locks serve as signals: the caller releases `wake`, and the worker releases `done`."""

    wake = cython.declare(PyThread_type_lock)
    done = cython.declare(PyThread_type_lock)
    assignment = cython.declare(cython.pointer[Assignment])

    def __init__(self) -> None:
        self.wake = PyThread_allocate_lock()
        self.done = PyThread_allocate_lock()
        if not self.wake or not self.done:
            raise MemoryError
        PyThread_acquire_lock(self.wake, WAIT_LOCK)
        PyThread_acquire_lock(self.done, WAIT_LOCK)
        # Not through `threading`, whose threads gevent and eventlet turn into coroutines of the caller's.
        if start_thread(_serve, cython.cast(cython.p_void, self)) == PYTHREAD_INVALID_THREAD_ID:
            raise RuntimeError("cannot start a worker thread; set OMP_NUM_THREADS=1 to work without any")
        Py_INCREF(self)  # the thread's reference


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _serve(worker: cython.p_void) -> cython.void:
    while True:
        _await(cython.cast(Worker, worker).wake)
        assignment: cython.pointer[Assignment] = cython.cast(Worker, worker).assignment
        # Rounding and flush-to-zero belong to a thread, and a result must not depend on which thread took a part.
        fesetenv(cython.address(assignment.floating_point_mode))
        _work_on(assignment)
        PyThread_release_lock(cython.cast(Worker, worker).done)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _await(signal: PyThread_type_lock) -> cython.void:
    """Polls before it sleeps, since waking a thread takes as long as a mid-sized op."""
    for _poll in range(_POLLS):
        if PyThread_acquire_lock(signal, NOWAIT_LOCK):
            return
        yield_processor()
    PyThread_acquire_lock(signal, WAIT_LOCK)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _work_on(assignment: cython.pointer[Assignment]) -> cython.void:
    part: cython.int = atomic_fetch_add(assignment.next_part, 1)
    while part < assignment.part_count:
        assignment.task(assignment.job, part)
        part = atomic_fetch_add(assignment.next_part, 1)


@functools.cache
def thread_count() -> int:
    """The threads that one op may use: OMP_NUM_THREADS, which BLAS and torch obey too, or else the usable cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


@cython.cfunc
def share_out(task: Task, job: cython.p_void, part_count: cython.int) -> cython.int:
    """Runs `task(job, part)` for every part. A caller that finds the workers busy with another's op works alone."""
    global _workers, _is_busy
    next_part = cython.declare(atomic_int)
    memset(cython.address(next_part), 0, cython.sizeof(atomic_int))
    assignment = cython.declare(Assignment)
    assignment.task, assignment.job = task, job
    assignment.part_count, assignment.next_part = part_count, cython.address(next_part)
    if _is_busy or part_count == 1:
        with cython.nogil:
            _work_on(cython.address(assignment))
        return 0

    _is_busy = True
    try:
        if _workers is None:
            _workers = [Worker() for _ in range(thread_count() - 1)]
        fegetenv(cython.address(assignment.floating_point_mode))
        woken: list = _workers[: part_count - 1]
        worker: Worker
        for worker in woken:
            worker.assignment = cython.address(assignment)
            PyThread_release_lock(worker.wake)
        with cython.nogil:
            _work_on(cython.address(assignment))
        for worker in woken:
            if not PyThread_acquire_lock(worker.wake, NOWAIT_LOCK):  # one that has not woken yet is not waited for
                with cython.nogil:
                    _await(worker.done)
    finally:
        _is_busy = False
    return 0


def _forget_workers() -> None:
    global _workers, _is_busy
    _workers, _is_busy = None, False


after_fork(_forget_workers)
