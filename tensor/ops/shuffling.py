"""Stops `np.random.shuffle` and `random.shuffle` before they lose a row. Neither dispatches to a Tensor.

They swap by `x[i], x[j] = x[j], x[i]`. Rows are views, so the first write would destroy what the second one stores.
"""

import opcode
import random
import sys
from types import FrameType

from tensor.engine.array import Tensor
from tensor.engine.families import newest_views

_SUBSCRIPT_ASSIGNMENT = opcode.opmap["STORE_SUBSCR"]


def refuse_shuffle(x: Tensor, index: int, row: Tensor) -> None:
    """Before `x[index] = row`, where `row` is a view of `x`. A statement of that form in the user's code passes."""
    if _is_users_assignment(sys._getframe().f_back):
        return
    views = newest_views(x, 2)
    if len(views) == 2 and views[0] is row and views[1] is not None and _place_of(views[1]) == _place_of(x[index]):
        raise TypeError(
            "shuffle would lose rows of a Tensor, since it swaps them through views; "
            "write x = x[np.random.permutation(len(x))], or use tensor.random.permutation"
        )


def _is_users_assignment(frame: FrameType | None) -> bool:
    """Compiled code has no frames, neither NumPy's nor ours, so under NumPy's shuffle the frame is at a call."""
    if frame is None or frame.f_globals is vars(random):
        return False
    return frame.f_code.co_code[frame.f_lasti] == _SUBSCRIPT_ASSIGNMENT


def _place_of(view: Tensor) -> tuple:
    if view._viewed_by is None:
        return view.shape, view.address
    _, (viewed, *parameters) = view._viewed_by
    return view.shape, id(viewed), parameters
