"""What the exchange asks of a framework."""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.tensor.core.devices import is_host

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DType
from tensor.core.errors import refusal
from tensor.core.view import View

USE_A_BRIDGE = "to carry gradients, call across with interop.jax_function, torch_function or tensor_function (a bridge)"


class CopyOnWriteView(View):
    """What `peek` sees of a copy-on-write array. `read` would move it, to `offset` bytes into an aligned copy."""

    offset: int


@cython.cclass
class Framework:
    """A source overrides `read`. A target also overrides `build`, and says what it cannot take or share."""

    if TYPE_CHECKING:
        name: str
        on_read: Any  # a slot: while a bridge observes a function, it is called with each array that is read
        devices: Any  # its DeviceLibrary, if it computes on devices
        needs_plain_layout: bool  # whether a copy for it must be row-major, with bools that are 0 or 1
        is_generic: bool  # whether it is only a target, whose own arrays another Framework reads

    def __init__(self, name: str) -> None:
        self.name = name

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        """A validated view of the array, or a BufferError. `must_share` tells a producer not to copy."""
        raise NotImplementedError

    @cython.cfunc
    def read_plain(self, array: Any, view: View) -> cython.bint:
        """An optional shortcut: reads an ordinary host array into a new view of the caller's, or else declines."""
        return False

    @cython.cfunc
    def peek(self, array: Any, must_share: cython.bint) -> View:
        """Like `read`, for a view that is only inspected. It neither consumes a capsule nor moves a tensor."""
        return self.read(array, must_share)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_own(self, array: Any) -> cython.bint:
        """Whether an array that this framework reads can also be handed back as the result."""
        return True

    @cython.cfunc
    def placement_of(self, array: Any) -> Any:
        """Where one of the framework's arrays is, if the framework can tell more than DLPack's device does."""
        return None

    @cython.cfunc
    def choose_dtype(self, view: View, asked: DType | None) -> DType:
        """The dtype of the result, or a BufferError that names the way out."""
        return view.element_type if asked is None else asked

    @cython.cfunc
    def choose_device(self, view: View, asked: Device | None) -> Device | None:
        """The device to move to, None to stay, or a BufferError."""
        stays_on_host = is_host(view.dl.device) if asked is None else asked is CPU
        if not stays_on_host and asked is not None and asked.type == "tpu" and self.name != "jax":
            raise refusal("only JAX can hold an array on a TPU", "use to_jax, or pass device='cpu'")
        if not stays_on_host and self.devices is not None:
            self.devices.require(view, view.device if asked is None else asked)
        return asked

    @cython.cfunc
    def require_support(self, view: View, dtype: DType, device: Device | None) -> cython.int:
        """Refuses, before it is made, a copy of the view in this dtype and on this device that could not be built."""
        return 0

    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        """The Cause that keeps this framework from sharing the view, or None."""
        return None

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        """An array on the view's memory. `placement` is what the user gave as `device=`."""
        raise NotImplementedError

    @cython.cfunc
    def build_shared(self, view: View, placement: Any) -> Any:
        """`build` for `copy=False`. A framework that might copy by itself raises CopyRequiredError here if it did."""
        return self.build(view, placement)

    def sharding_module(self) -> Any:
        """The module with `take_apart`, `can_assemble` and `assemble` for arrays that span processes, or None."""
        return None
