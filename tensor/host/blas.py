"""Keeps BLAS to one thread while our workers share out a product.

After each product, BLAS's own threads spin for many milliseconds, on the cores that the next large op needs.
"""

import functools
from typing import Any

from tensor.core.forking import after_fork
from tensor.host.workers import thread_count

_ATTEMPTS = 100  # each signal spoils one, and a lasting error must not spin for ever

_is_taken = False  # the GIL guards it, since compiled code between two calls keeps the GIL
_usual_counts: list[int] | None = None  # while they are lowered


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers


def take_over() -> list[int] | None:
    """The thread counts to give to `hand_back`, or None if BLAS should be left to split the product itself."""
    global _is_taken, _usual_counts
    if _is_taken:
        return None
    _is_taken = True
    try:
        counts = [library.get_num_threads() for library in _libraries()]
        if 1 < max(counts, default=0) <= thread_count():
            _usual_counts = counts
            _set_counts([1] * len(counts))
            return counts
    except BaseException:
        hand_back(_usual_counts)
        raise
    hand_back(None)
    return None


def hand_back(counts: list[int] | None) -> None:
    global _is_taken, _usual_counts
    try:
        if counts is not None:
            _set_counts(counts)
    finally:
        _is_taken, _usual_counts = False, None


def _set_counts(counts: list[int]) -> None:
    """Sets them all, even if a signal handler raises inside threadpoolctl, as Ctrl-C during a product does."""
    interruption = None
    for _ in range(_ATTEMPTS):
        try:
            for library, count in zip(_libraries(), counts, strict=True):
                library.set_num_threads(count)
            break
        except BaseException as error:
            interruption = error
    if interruption is not None:
        raise interruption


after_fork(lambda: hand_back(_usual_counts))  # the thread that took over is not in the child
