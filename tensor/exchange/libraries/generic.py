"""Any other library with `from_dlpack`, as a target. Its arrays are read like those of any producer.

Three things keep its results right. It gets only the layouts and flags that it is known to honour, and never a
`byte_offset`. A probe, which imports a small sample and reads it back, finds the dtypes and ranks that it lacks before
any work is done. And each result is compared with the probe's, and read back if it differs.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.tensor.core.abi import DLDevice
from cython.cimports.tensor.core.devices import device_from_dl, has_streams, is_host, plain_device
from cython.cimports.tensor.core.memory import ALIGNMENT, foreign_memory
from cython.cimports.tensor.core.view import JAX_OWNED
from cython.cimports.tensor.exchange.frameworks.registry import framework_of
from cython.cimports.tensor.exchange.libraries.offer import offer_of
from cython.cimports.tensor.host.copying import empty_view, private_copy, surely_fits
from cython.cimports.tensor.host.packing import retyped, value_dtype
from cython.cimports.tensor.host.pages import is_writable

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DTYPES, DType
from tensor.core.errors import Cause, CopyRequiredError, refusal
from tensor.core.view import View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import CopyOnWriteView, Framework
from tensor.exchange.libraries.known import UNKNOWN, Traits
from tensor.exchange.libraries.offer import Offer
from tensor.exchange.transfers import library_for

_BOOL = cython.declare(DType, DTYPES["bool"])
_CopyOnWriteView = cython.declare(object, CopyOnWriteView)
_NEAREST = {"bool": "uint8", "uint16": "int32", "uint32": "int64", "uint64": "int64", "int64": "int32"}
_NEAREST |= {"float16": "float32", "float64": "float32"}


@cython.final
@cython.cclass
class Probe:
    """How to give the library one kind of array, and what came of a sample of that kind."""

    importer = cython.declare(object)
    takes_capsule = cython.declare(cython.bint)
    copies = cython.declare(cython.bint)
    result_type = cython.declare(object)
    result_dtype = cython.declare(object)  # in the library's own terms, or None if its arrays do not say

    @cython.cfunc
    def call(self, offer: Offer) -> Any:
        return self.importer(offer.bare_capsule() if self.takes_capsule else offer)


@cython.final
@cython.cclass
class Generic(Framework):
    """`owner` is the module or class that has `from_dlpack`."""

    owner = cython.declare(object)
    traits = cython.declare(object, visibility="readonly")
    follows_strides = cython.declare(cython.bint)
    keeps_read_only = cython.declare(cython.bint)
    is_gpu_only = cython.declare(cython.bint)
    is_known = cython.declare(cython.bint)
    alignment = cython.declare(cython.size_t)
    widest_stride = cython.declare(cython.longlong)
    dtype_attribute = cython.declare(str)
    own_types = cython.declare(dict)
    probes = cython.declare(dict)  # only those that passed: a library may be given a dtype or a device later

    def __init__(self, name: str, owner: Any, traits: Traits) -> None:
        Framework.__init__(self, name)
        self.is_generic = self.needs_plain_layout = True
        self.owner, self.traits, self.own_types, self.probes = owner, traits, {}, {}
        self.follows_strides, self.keeps_read_only = traits.follows_strides, traits.keeps_read_only
        self.alignment, self.dtype_attribute = traits.alignment, traits.dtype_attribute
        self.widest_stride = traits.widest_stride
        self.is_gpu_only, self.is_known = traits.current_gpu is not None, traits is not UNKNOWN

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_own(self, array: Any) -> cython.bint:
        found = self.own_types.get(type(array))
        if found is None:
            if len(self.own_types) >= 64:  # classes made in a loop must not pile up
                self.own_types.clear()
            found = self.own_types[type(array)] = _is_array_class_of(type(array), self.owner)
        return found

    @cython.cfunc
    def choose_dtype(self, view: View, asked: DType | None) -> DType:
        dtype: DType = value_dtype(view.element_type if asked is None else asked)
        if dtype.is_subbyte:
            raise refusal(f"{self.name} may pack {dtype} in a way of its own", self.cure_for(dtype, CPU))
        return dtype

    @cython.cfunc
    def choose_device(self, view: View, asked: Device | None) -> Device | None:
        if not self.is_gpu_only:
            return asked
        if asked is CPU:
            raise refusal(f"{self.name} has no arrays on the cpu", "leave out device=")
        return self.traits.current_gpu(self.owner) if asked is None and is_host(view.dl.device) else asked

    @cython.cfunc
    def require_support(self, view: View, dtype: DType, device: Device | None) -> cython.int:
        self.probe(view, dtype, view.dl.device if device is None else device.dl, True)
        return 0

    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        probe: Probe = self.probe_of(view)
        if not view.count():
            return None
        if not view.is_c_ordered():
            if view.has_negative_stride():
                return causes.REVERSED_FOR_LIBRARY
            if not self.follows_strides or (probe.copies and not view.is_compact()):  # it would copy the gaps too
                return causes.NOT_ROW_MAJOR_FOR_LIBRARY
        if self.has_too_wide_stride(view):
            return causes.WIDE_STRIDE_FOR_LIBRARY
        if view.dl.byte_offset:
            return causes.OFFSET_FOR_LIBRARY
        if _start_of(view) & (self.alignment - 1):
            return causes.UNALIGNED_FOR_LIBRARY
        if _start_of(view) & (view.element_type.itemsize - 1):
            return causes.UNALIGNED_ELEMENTS
        if view.element_type is _BOOL and _has_odd_bools(view):
            return causes.ODD_BOOLS_FOR_LIBRARY
        if probe.copies:
            return causes.COPIED_BY_LIBRARY
        if not self.keeps_read_only and type(view) is not _CopyOnWriteView and _must_not_be_written(view):
            return causes.READ_ONLY_FOR_LIBRARY
        return None

    @cython.cfunc
    @cython.exceptval(check=False)
    def has_too_wide_stride(self, view: View) -> cython.bint:
        for axis in range(view.dl.ndim if self.widest_stride else 0):
            if view.dl.shape[axis] > 1 and view.dl.strides[axis] > self.widest_stride // view.element_type.itemsize:
                return True
        return False

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        return self.hand_over(view, False)

    @cython.cfunc
    def build_shared(self, view: View, placement: Any) -> Any:
        return self.hand_over(view, True)

    @cython.cfunc
    def hand_over(self, view: View, must_share: cython.bint) -> Any:
        probe: Probe = self.probe_of(view)
        offer: Offer = offer_of(view)
        result = self.call(probe, offer)
        if probe.copies and offer.is_held():  # the plan has counted on a copy, and this array may be shared
            offer = offer_of(private_copy(view))
            result = self.call(probe, offer)
        is_as_probed: cython.bint = self.looks_like(result, view, probe)
        if view.count() and not probe.copies:
            is_as_probed &= offer.is_held() and (self.is_known or not must_share)
        if not is_as_probed and not self.read_back(result, offer) and must_share and view.count():
            raise refusal(
                f"cannot share this array: {causes.COPIED_BY_LIBRARY.reason}", "allow a copy", CopyRequiredError
            )
        return result

    @cython.cfunc
    def call(self, probe: Probe, offer: Offer) -> Any:
        try:
            return probe.call(offer)
        except MemoryError:
            raise
        except Exception as error:  # each library has exceptions of its own
            problem = str(error).strip().partition("\n")[0]
            raise BufferError(f"{self.name} raised {type(error).__name__}: {problem}") from error

    @cython.cfunc
    def looks_like(self, result: Any, view: View, probe: Probe) -> cython.bint:
        """A check by attributes, since some libraries take longer to export an array than to import it."""
        if type(result) is not probe.result_type:
            return False
        if self.dtype_attribute is None:
            return True
        if probe.result_dtype is None:
            return False
        dtype = getattr(result, self.dtype_attribute)
        if dtype is not probe.result_dtype and dtype != probe.result_dtype:
            return False
        return self.is_known or (hasattr(result, "shape") and tuple(result.shape) == view.extents())

    @cython.cfunc
    def read_back(self, result: Any, offer: Offer) -> cython.bint:
        """Whether the result shares the offered memory, or a BufferError if it is not the array that was offered."""
        view: View = offer.view
        reader: Framework = framework_of(result)
        if reader is None:
            raise BufferError(f"{self.name} returned a {type(result).__name__}, which cannot be read back and checked")
        found: View = reader.peek(result, False)
        if found.element_type is not view.element_type:
            raise BufferError(f"{self.name} turned {view.dtype} into {found.dtype}")
        if found.extents() != view.extents():
            raise BufferError(f"{self.name} turned the shape {view.shape} into {found.shape}")
        if not view.count():
            return False
        is_shared: cython.bint = found.address == view.address
        if is_shared and not offer.is_held():
            raise BufferError(f"{self.name} released the memory that its array still uses")
        if is_shared and all([n == 1 or a == b for n, a, b in zip(view.shape, view.strides, found.strides)]):  # noqa: B905
            return True
        are_on_host: cython.bint = is_host(found.dl.device) and is_host(view.dl.device)
        if is_shared or (are_on_host and found.ndarray().tobytes() != view.ndarray().tobytes()):
            raise BufferError(f"{self.name} changed the values")
        return False

    @cython.cfunc
    def probe_of(self, view: View) -> Probe:
        if self.has_too_wide_stride(view) and view.is_c_ordered() and view.count():  # a copy would be no better
            raise refusal(f"{self.name} takes no rows of over {self.widest_stride} bytes", "reshape it first")
        return self.probe(view, view.element_type, view.dl.device, _start_of(view) % ALIGNMENT == 0)

    @cython.cfunc
    def probe(self, view: View, dtype: DType, device: DLDevice, is_aligned: cython.bint) -> Probe:
        """The probe for the view's rank with these properties, or the refusal of such an array."""
        device = plain_device(device)
        is_empty: cython.bint = not view.count()
        key: cython.longlong = (cython.cast(cython.longlong, device.device_id) << 8 | device.device_type) << 8
        key = ((key | dtype.dl.code) << 8 | dtype.dl.bits) << 9 | view.dl.ndim << 2 | is_empty << 1 | is_aligned
        found = self.probes.get(key)
        if found is None:
            place = device_from_dl(device)
            try:
                found = self.probes[key] = self.try_sample(dtype, view.dl.ndim, place, is_empty, is_aligned)
            except BufferError as error:
                raise self.diagnose(error, view, dtype, place) from error.__cause__
        return found

    def try_sample(self, dtype: DType, rank: int, device: Device, is_empty: bool, is_aligned: bool) -> Probe:
        if self.traits.needs_rows and (is_empty or not rank):
            raise BufferError("it needs at least one row, of at least one element")
        probe: Probe = Probe()
        probe.takes_capsule = self.traits.takes_capsules and device is CPU
        probe.importer = (self.traits.importer or _from_dlpack_of)(self.owner, dtype.name)
        offer: Offer = offer_of(_sample(dtype, rank, device, is_empty, is_aligned))
        try:
            result = self.call(probe, offer)
        except BufferError:
            if offer.was_asked or probe.takes_capsule:
                raise
            probe.takes_capsule = True  # as TensorFlow does, and most libraries did before `__dlpack__`
            result = self.call(probe, offer)
        probe.copies = not self.read_back(result, offer) and offer.view.count() > 0
        probe.result_type, probe.result_dtype = type(result), getattr(result, self.dtype_attribute or "", None)
        return probe

    def diagnose(self, error: BufferError, view: View, dtype: DType, device: Device) -> BufferError:
        """The refusal for a probe that failed. Plainer samples tell which property is the cause."""
        if self.takes(dtype, device):
            cause = Cause(f"{self.name} takes no array of shape {view.shape}", "reshape it first")
        elif self.takes(DTYPES["float32"], device):
            cause = Cause(f"{self.name} has no {dtype}", self.cure_for(dtype, device))
        else:
            is_a_cure = device is not CPU and self.takes(dtype, CPU)
            cause = Cause(f"{self.name} takes no array on {device}", "pass device='cpu'" if is_a_cure else "")
        return refusal(f"{cause.reason} ({error})", cause.cure)

    def cure_for(self, lacking: DType, device: Device) -> str:
        """Names the nearest dtype that the library has."""
        other = _NEAREST.get(lacking.name, lacking.stand_in)
        if other == "bfloat16" and not self.takes(DTYPES[other], device):
            other = "float32"
        return f"pass dtype='{other}'" if self.takes(DTYPES[other], device) else "convert it to a dtype that it has"

    def takes(self, dtype: DType, device: Device) -> bool:
        try:
            self.try_sample(dtype, 1, device, False, True)
        except BufferError:
            return False
        return True


def _sample(dtype: DType, rank: int, device: Device, is_empty: bool, is_aligned: bool) -> View:
    """A small array whose bytes all differ. Off the host it is empty, and so needs no memory there."""
    if device is not CPU:
        is_empty, rank = True, max(rank, 1)
    shape = ((1,) * rank + (2, 0 if is_empty else 3))[-rank:] if rank else ()
    block: View = empty_view((2 * ALIGNMENT,), DTYPES["uint8"])
    block.ndarray()[:] = np.arange(2 * ALIGNMENT) % (2 if dtype is _BOOL else 256)
    sample: View = View.__new__(View)
    sample.set_shape(shape)
    sample.element_type, sample.dl.dtype, sample.dl.device = dtype, dtype.dl, device.dl
    sample.dl.data = cython.cast(cython.p_char, block.dl.data) + (0 if is_aligned else dtype.itemsize)
    sample.held_memory = foreign_memory(block, "tensor")
    return sample


@cython.cfunc
def _start_of(view: View) -> cython.size_t:
    if type(view) is _CopyOnWriteView:
        return cython.cast(object, view).offset
    return cython.cast(cython.size_t, view.dl.data)


@cython.cfunc
def _must_not_be_written(view: View) -> cython.bint:
    if view.flags & JAX_OWNED and is_host(view.dl.device):
        return not is_writable(view.dl.data)
    return view.is_protected()


@cython.cfunc
def _has_odd_bools(view: View) -> cython.bint:
    """NumPy and PIL take any byte but 0 for true. Compiled code expects 1, and MLX, for one, adds up the bytes."""
    stored: View = retyped(view, DTYPES["uint8"])
    if is_host(view.dl.device):
        return not surely_fits(stored, DTYPES["uint1"])
    return has_streams(view.dl.device) and library_for(view).extreme_values(stored).max() > 1


def _from_dlpack_of(owner: Any, dtype: str) -> Any:
    return owner.from_dlpack


def _is_array_class_of(kind: Any, owner: Any) -> bool:
    if isinstance(owner, type):
        return issubclass(kind, owner)
    package = getattr(owner, "__name__", "").partition(".")[0]
    return hasattr(kind, "__dlpack__") and any([str(c.__module__).partition(".")[0] == package for c in kind.__mro__])
