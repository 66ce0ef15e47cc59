"""One callee at a time.

XLA runs callbacks on several threads. torch's random generator is global, and a module has one set of weights at a
time, so callees that use either take turns.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Turn(threading.local):
    lock = threading.Lock()  # shared by all threads
    depth = 0  # this thread's
    callbacks = 0  # how many of XLA's this thread is inside

    @property
    def holds_up_xla(self) -> bool:
        """Whether XLA's threads may be waiting for this one."""
        return bool(self.depth or self.callbacks)

    def __enter__(self) -> None:
        if self.depth == 0:
            self.lock.acquire()
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.lock.release()

    @contextmanager
    def passed_on(self) -> Iterator[None]:
        """Gives up this thread's turn while it waits for work that may need one on another thread."""
        depth, self.depth = self.depth, 0
        if depth:
            self.lock.release()
        try:
            yield
        finally:
            if depth:
                self.lock.acquire()
            self.depth = depth

    @contextmanager
    def holding(self, lock: Any) -> Iterator[None]:
        """Takes another lock, whose holder may be waiting for its turn."""
        if not lock.acquire(blocking=False):
            with self.passed_on():
                lock.acquire()
        try:
            yield
        finally:
            lock.release()


turn = _Turn()
