"""Our own Tensor, which is a View already and shares everything."""

from typing import Any

import cython
from cython.cimports.tensor.array import tensor_on
from cython.cimports.tensor.view import TRACED

import tensor.namespace  # noqa: F401 (a Tensor's operators need the ops, and a conversion makes its first one here)
from tensor.engine import aliases
from tensor.frameworks.base import USE_A_BRIDGE, Framework
from tensor.view import View


@cython.cclass
class TensorFramework(Framework):
    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        if self.on_read is not None:
            self.on_read(array)
        view: View = array
        if view.flags & TRACED:
            raise BufferError(f"a Tensor inside autodiff.jit is a tracer, and has no values yet; {USE_A_BRIDGE}")
        if view.is_tracked():
            aliases.note_reachable(array)
        return view

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_own(self, array: Any) -> cython.bint:
        # Conversions carry values, so a Tensor that a tape follows is replaced by one that it does not.
        return not self.read(array, False).is_tracked()

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        view.memory().claim()
        result: View = tensor_on(view)
        if view.is_tracked():  # recorders will not see what is written through the new Tensor
            result.held_memory = view.memory().lend()
            result.array = None
        return result


FRAMEWORK = TensorFramework("tensor")
