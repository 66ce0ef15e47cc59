"""A forked child has only the thread that forked, so it must drop the locks and the work of all others."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Has `reset` called in each forked child."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(after_in_child=reset)
