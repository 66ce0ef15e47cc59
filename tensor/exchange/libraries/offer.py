"""The producer that a conversion passes to another library's `from_dlpack`."""

from typing import TYPE_CHECKING, Any

import cython
from cython.cimports.cpython.pycapsule import PyCapsule_GetName, PyCapsule_GetPointer
from cython.cimports.tensor.core.abi import DL_IS_COPIED, MAJOR_VERSION, DLManagedTensor
from cython.cimports.tensor.core.devices import is_host, plain_device
from cython.cimports.tensor.exchange.exporting import Export, export_capsule
from cython.cimports.tensor.host.copying import private_copy
from cython.cimports.tensor.host.packing import retyped

from tensor.core.streams import checked_stream
from tensor.core.view import View

_ON_HOST = cython.declare(tuple, (1, 0))


@cython.no_gc
@cython.freelist(4)
@cython.cclass
class Offer:
    """Exports a view as it is, since the plan has already decided that the library may share it.

    `export` is the latest export of the view's own memory, whose deleter sets `was_released`.
    """

    if TYPE_CHECKING:
        view: View
        export: Any
        was_released: bool
        was_asked: bool

    def __dlpack_device__(self) -> tuple[int, int]:
        if is_host(self.view.dl.device):
            return _ON_HOST
        return self.view.dl.device.device_type, self.view.dl.device.device_id

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        self.was_asked = True
        view: View = self.view
        versioned: cython.bint = max_version is not None and max_version[0] >= MAJOR_VERSION
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"it asks for an array on {view.device} to be moved to DLPack's device {dl_device}")
        if is_host(view.dl.device):
            return (
                export_capsule(private_copy(view), versioned, DL_IS_COPIED) if copy else self.capsule(view, versioned)
            )
        if copy:
            raise BufferError(f"it asks for a copy on {view.device}")
        if view.count():
            view.memory().streams.hand_to(checked_stream(stream, view.device.type))
        return self.capsule(view, versioned)

    @cython.cfunc
    def bare_capsule(self) -> Any:
        """For a library that takes no producer. It cannot name its stream, so the host waits for the device."""
        if not is_host(self.view.dl.device) and self.view.count():
            self.view.memory().streams.hand_to(checked_stream(-1, self.view.device.type))
            self.view.memory().streams.hand_to_host()
        return self.capsule(self.view, False)

    @cython.cfunc
    def capsule(self, view: View, versioned: cython.bint) -> Any:
        capsule = export_capsule(view, versioned, 0)
        managed: cython.p_void = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        if not versioned:
            managed = cython.cast(cython.pointer[DLManagedTensor], managed).manager_ctx
        if self.is_held():
            self.export.was_released = cython.NULL
        self.export, self.was_released = cython.cast(cython.pointer[Export], managed), False
        self.export.was_released = cython.address(self.was_released)
        return capsule

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_held(self) -> cython.bint:
        """Whether the library still has the view's memory. If not, its array must be a copy."""
        return self.export != cython.NULL and not self.was_released

    def __dealloc__(self) -> None:
        if self.is_held():
            self.export.was_released = cython.NULL


@cython.cfunc
def offer_of(view: View) -> Offer:
    if view.dl.device.device_type != plain_device(view.dl.device).device_type:
        view = retyped(view, view.element_type)
        view.dl.device = plain_device(view.dl.device)
    offer: Offer = Offer.__new__(Offer)
    offer.view = view
    return offer
