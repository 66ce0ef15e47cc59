"""Our own Tensor, which is a View already and shares everything."""

from typing import Any

import cython
from cython.cimports.tensor.core.view import TRACED
from cython.cimports.tensor.engine.array import tensor_on
from cython.cimports.tensor.engine.batches import is_batched
from cython.cimports.tensor.engine.recording import current_trace

from tensor.core.errors import refusal
from tensor.core.view import View
from tensor.engine import storage
from tensor.engine.array import Tensor
from tensor.engine.recording import note_values_taken, thread_state, would_lose_gradient
from tensor.engine.slots import METHODS
from tensor.exchange.frameworks.base import USE_A_BRIDGE, Framework


@cython.cclass
class TensorFramework(Framework):
    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        view: View = self.peek(array, must_share)
        if current_trace() is not None:
            current_trace().note_values_read(array)
        if type(array) is Tensor and array._key is not None:
            note_values_taken(array)
        if view.is_tracked():
            for recorder in thread_state().recorders:
                recorder.note_shared(array)
        return view

    @cython.cfunc
    def peek(self, array: Any, must_share: cython.bint) -> View:
        if self.on_read is not None:
            self.on_read(array)
        view: View = array
        if is_batched(view):
            raise BufferError(view.array.why_no_values)
        if view.flags & TRACED:
            raise refusal("a Tensor inside autodiff.jit is a tracer, and has no values yet", USE_A_BRIDGE)
        return view

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_own(self, array: Any) -> cython.bint:
        if self.on_read is not None:
            self.on_read(array)
        return True

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        view.memory().claim()
        return tensor_on(view)

    def convert_by_ops(self, array: Any, dtype: Any, device: Any) -> Any:
        """The copy or cast of a Tensor that a recorder or a trace follows, or None for any other view."""
        if type(array) is not Tensor:
            return None
        if storage.is_weak(array):  # it stands for a Python number, which a conversion passes by
            return array
        is_followed = storage.is_tracked(array) or storage.is_tracked_elsewhere(array)
        if is_followed or is_batched(array) or current_trace() is not None:
            return METHODS.converted_by_ops(array, dtype, device, True)
        return None

    def refuse_to_drop_gradient(self, array: Any) -> None:
        """Call before DLPack hands a recorded Tensor to whoever asks."""
        if would_lose_gradient(array._key):
            raise BufferError(
                "this Tensor is being differentiated, and DLPack would drop its gradient; use the functions of "
                "`tensor`, a bridge, or interop.to_torch(x), to_jax(x) or to_numpy(x) to take just its values"
            )


FRAMEWORK = TensorFramework("tensor")
