"""Our own Tensor, which is a View already and shares everything."""

from typing import Any

import cython
from cython.cimports.tensor.array import tensor_on
from cython.cimports.tensor.view import TRACED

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
        tensor: View = tensor_on(view)
        if view.is_tracked():  # recorders will not see what is written through the new Tensor
            tensor.held_memory = view.memory().lend()
            tensor.array = None
        return tensor


FRAMEWORK = TensorFramework("tensor")
