"""Keeps BLAS to one thread while our workers share out a product.

After each product, BLAS's own threads spin for many milliseconds, on the cores that the next large op needs.
"""

import _thread  # importing `threading` would add a tenth to the time of importing the package
import functools
from typing import Any

from tensor.cpu.workers import thread_count

_in_use = _thread.allocate_lock()


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers


def take_over() -> list[int] | None:
    """The thread counts to give to `hand_back`, or None if BLAS should be left to split the product itself."""
    if not _in_use.acquire(blocking=False):
        return None
    counts = [library.get_num_threads() for library in _libraries()]
    if not 1 < max(counts, default=0) <= thread_count():
        _in_use.release()
        return None
    for library in _libraries():
        library.set_num_threads(1)
    return counts


def hand_back(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
    _in_use.release()
