"""JAX, through the buffer protocol where that works, and otherwise through capsules."""

import importlib
from functools import partial
from typing import Any, NamedTuple

import cython
import jax
import numpy as np
from cython.cimports.cpython.buffer import PyBUF_ND, PyObject_GetBuffer
from cython.cimports.tensor.core.abi import DL_CPU, MAX_RANK, DLDevice
from cython.cimports.tensor.core.capi import PyObject_GC_UnTrack
from cython.cimports.tensor.core.devices import is_host, plain_device
from cython.cimports.tensor.core.dtypes import dtype_from_numpy
from cython.cimports.tensor.core.memory import ALIGNMENT, foreign_memory
from cython.cimports.tensor.core.view import DEFERRED, JAX_OWNED, READ_ONLY, defer, shard_of
from cython.cimports.tensor.exchange.consuming import take_capsule
from cython.cimports.tensor.exchange.exporting import export_capsule, exported_memory, was_exported_read_only
from cython.cimports.tensor.exchange.frameworks.jax.private import dtype_of, from_capsule
from cython.cimports.tensor.host.copying import empty_view, surely_fits
from cython.cimports.tensor.host.packing import FLOAT4, is_packed, retyped, value_dtype

from tensor.core.devices import CPU, Device
from tensor.core.dtypes import DTYPES, DType
from tensor.core.errors import Cause, NotNumericError, refusal
from tensor.core.memory import Memory
from tensor.core.streams import default_stream
from tensor.core.view import View
from tensor.exchange import causes
from tensor.exchange.frameworks.base import USE_A_BRIDGE, CopyOnWriteView, Framework
from tensor.exchange.frameworks.jax import private
from tensor.exchange.frameworks.jax.devices import JaxDevices, compute_stream, default_device, device_of, find_device

_NARROWER = cython.declare(
    dict, {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
)
_CPU = cython.declare(Device, CPU)
_NOT_EXPORTED = Cause("JAX hands out no memory of a TPU, so it comes to the host", "keep it in JAX")
_BOOL = cython.declare(DType, DTYPES["bool"])
_CopyOnWriteView = cython.declare(object, CopyOnWriteView)
_config = cython.declare(object, jax.config)


class Uncommitted(NamedTuple):
    """The placement of an array that is on a device, but that JAX may move to the other operands of an op."""

    device: Any

    @property
    def addressable_devices(self) -> list[Any]:
        """Lets it pass for a Sharding as `device=`."""
        return [self.device]


@cython.cclass
class Jax(Framework):
    """Shares row-major, aligned memory, and never writes to it."""

    uses_internals = cython.declare(cython.bint, visibility="public")
    array_type = cython.declare(object)
    host = cython.declare(object)
    is_distributed = cython.declare(cython.bint)
    has_accelerator = cython.declare(cython.bint)

    def __init__(self, name: str) -> None:
        Framework.__init__(self, name)
        self.needs_plain_layout = True
        self.host = find_device(CPU)
        self.has_accelerator = self.host is None or jax.default_backend() != "cpu"
        self.is_distributed = jax.process_count() > 1
        self.devices = JaxDevices(self)
        self.uses_internals = self.host is not None and private.self_check(self.host)

    @cython.cfunc
    def read(self, array: Any, must_share: cython.bint) -> View:
        if type(array) is not self.array_type:
            _refuse_unreadable(array)
            self.array_type = type(array)
        dtype: DType = dtype_from_numpy(dtype_of(array) if self.uses_internals else array.dtype)
        if dtype is None:
            error_type = NotNumericError if array.dtype == jax.dtypes.float0 else BufferError
            raise refusal(f"DLPack has no {array.dtype} arrays", "convert it to numbers", error_type)
        view: View | None = None
        device: Device = _single_device(array) if self.has_accelerator else _CPU
        # A buffer would not say that it is one replica of many.
        if device is _CPU and dtype.numpy_is_builtin and not self.is_distributed:
            view = _read_buffer(array, dtype)
        if view is None:
            if array.is_deleted():
                raise BufferError("this JAX array has been deleted, or donated to a computation")
            if array.sharding.num_devices > 1:
                return self.read_sharded(array, dtype)
            if dtype.is_subbyte and dtype is not FLOAT4:  # JAX exports no sub-byte integer, or calls it bool
                return _deferred(array, dtype, causes.REPACKED)
            stream = None if device is _CPU else default_stream(device.type)  # on a GPU, None would make the host wait
            if stream is None and device is not _CPU:
                return _deferred(array, dtype, _NOT_EXPORTED)
            capsule = private.to_capsule(array, stream) if self.uses_internals else array.__dlpack__(stream=stream)
            view = take_capsule(capsule, self.name)
            if not is_host(view.dl.device):
                view.held_memory.streams.own_stream = compute_stream(find_device(view.device))
            elif stream is not None:  # pinned memory, which the host reads without regard to any stream
                array.block_until_ready()
        view.flags |= READ_ONLY if was_exported_read_only(view) else READ_ONLY | JAX_OWNED
        original: Memory = exported_memory(view)
        if original is not None and is_host(view.dl.device):  # on a GPU, the capsule carries the order of JAX's work
            view.held_memory = original
        return view

    @cython.cfunc
    def read_sharded(self, array: Any, dtype: DType) -> View:
        if not array.is_fully_addressable:
            local, layout = self.sharding_module().take_apart(array)
            return shard_of(self.read(local, False), layout)
        if array.is_fully_replicated:
            return self.read(array.addressable_data(0), False)
        return _deferred(array, dtype, causes.GATHERED)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_own(self, array: Any) -> cython.bint:
        if type(array) is not self.array_type:
            _refuse_tracer(array)
        return True

    @cython.cfunc
    def placement_of(self, array: Any) -> Any:
        if not array.is_fully_addressable:
            return None
        place = array.device  # a Device, or the Sharding over several
        return place if array.committed or not isinstance(place, jax.Device) else Uncommitted(place)

    @cython.cfunc
    def choose_dtype(self, view: View, asked: DType | None) -> DType:
        dtype: DType = value_dtype(view.element_type if asked is None else asked)
        if dtype.jax_name is None or (dtype.is_subbyte and not hasattr(jax.numpy, dtype.jax_name)):
            raise refusal(f"JAX has no {dtype.name}", f"pass dtype='{dtype.stand_in}'")
        if dtype.itemsize < 8 or dtype.name not in _NARROWER or _config.jax_enable_x64:
            return dtype
        if asked is None and dtype.kind.endswith("integer"):
            return DTYPES[_NARROWER[dtype.name]]
        raise refusal(
            f"JAX has no {dtype.name} without x64",
            f"call jax.config.update('jax_enable_x64', True), or pass dtype='{_NARROWER[dtype.name]}'",
        )

    @cython.cfunc
    def choose_device(self, view: View, asked: Device | None) -> Device | None:
        if self.host is None and is_host(view.dl.device) and asked is None:
            return device_of(default_device())
        if self.host is None and asked is _CPU:
            raise refusal("this JAX has no backend for the cpu", "add cpu to JAX_PLATFORMS, or leave out device=")
        return Framework.choose_device(self, view, asked)

    @cython.cfunc
    def obstacle(self, view: View) -> Any:
        if view.element_type.is_subbyte or is_packed(view):  # JAX imports no sub-byte capsule
            return causes.REPACKED
        if not view.is_c_ordered():  # JAX imports a transpose, but then saves it scrambled and moves it wrongly
            return causes.TRANSPOSED if view.is_compact() else causes.NOT_COMPACT
        start: cython.size_t = cython.cast(cython.size_t, view.dl.data)
        if type(view) is _CopyOnWriteView:
            start = cython.cast(object, view).offset
        if start % ALIGNMENT and view.count():
            return causes.UNALIGNED_FOR_JAX
        if view.element_type is _BOOL and not _has_plain_bools(view):
            return causes.ODD_BOOLS
        return None

    @cython.cfunc
    def build(self, view: View, placement: Any) -> Any:
        if placement is not None and isinstance(placement, jax.sharding.Sharding):
            return _put(self.build(view, None), placement)
        commits: cython.bint = placement is not None
        if type(placement) is Uncommitted:
            commits, placement = False, placement.device
        streams = None
        if is_host(view.dl.device):
            device = placement if placement is not None and isinstance(placement, jax.Device) else self.host
        else:
            device = find_device(view.device)
            commits = commits or (placement is None and device != default_device())
            if view.flags & DEFERRED:  # a new array on a TPU, of which we have no more than a description
                array = view.held_memory.owner
                return array if commits else private.twin(array, False)
            streams = view.memory().streams
            streams.add_reader(compute_stream(device))
        if view.element_type.is_subbyte or (self.has_accelerator and streams is None and device_of(device) is not CPU):
            return _put(view.ndarray(), device) if commits else _put_uncommitted(view.ndarray(), device)
        if view.dl.device.device_type != plain_device(view.dl.device).device_type:
            view = retyped(view, view.element_type)
            view.dl.device = plain_device(view.dl.device)
        capsule = export_capsule(view, False, 0)
        if not self.uses_internals:
            with jax.core.eval_context():
                array = jax.device_put(jax.dlpack.from_dlpack(_Exported(capsule, view.device, streams)), device)
            return array if commits else private.twin(array, False)
        stream = None
        if streams is not None:
            stream = device.get_stream_for_external_ready_events()
            streams.order(stream)
        return from_capsule(capsule, device, stream, commits)

    def sharding_module(self) -> Any:
        return importlib.import_module("tensor.exchange.frameworks.jax.shards")


def _put(array: Any, placement: Any) -> Any:
    with jax.ensure_compile_time_eval():  # also inside the caller's jit
        return jax.device_put(array, placement).block_until_ready()


def _put_uncommitted(array: Any, device: Any) -> Any:
    with jax.default_device(device):
        return _put(array, None)


@cython.cfunc
def _single_device(array: Any) -> Device | None:
    devices = array.sharding.device_set
    return device_of(next(iter(devices))) if len(devices) == 1 else None


@cython.cfunc
def _has_plain_bools(view: View) -> cython.bint:
    """Whether each byte is 0 or 1. NumPy and PIL take any other for true, and JAX computes with its value."""
    stored: View = retyped(view, DTYPES["uint8"])
    if is_host(view.dl.device):
        return surely_fits(stored, DTYPES["uint1"])
    return bool(view.flags & JAX_OWNED or not view.count() or FRAMEWORK.devices.extreme_values(stored).max() <= 1)


class _Exported:
    """A capsule as the producer that JAX's public call wants."""

    def __init__(self, capsule: Any, device: Device, streams: Any) -> None:
        self.capsule, self.streams = capsule, streams
        self.__dlpack_device__ = device.__dlpack_device__

    def __dlpack__(self, stream: Any = None, **options: Any) -> Any:
        if self.streams is not None:
            self.streams.order(stream)
        return self.capsule


@cython.cfunc
def _read_buffer(array: Any, dtype: DType) -> View | None:
    """Unlike a capsule, a buffer lets go of the array at once when released. JAX has one for C order on one CPU."""
    memory: Memory = foreign_memory(None, "jax")
    PyObject_GC_UnTrack(cython.cast(cython.p_void, memory))  # collections may skip it until a Tensor claims it
    try:
        PyObject_GetBuffer(array, cython.address(memory.buffer), PyBUF_ND)
    except BufferError:
        return None
    if memory.buffer.ndim > MAX_RANK:
        return None
    view: View = _host_view(dtype, memory)
    view.dl.data = memory.buffer.buf
    view.set_rank(memory.buffer.ndim)
    for axis in range(view.dl.ndim):
        view.dl.shape[axis] = memory.buffer.shape[axis]
    view.set_compact_strides()
    return view


@cython.cfunc
def _host_view(dtype: DType, memory: Memory) -> View:
    view: View = View.__new__(View)
    view.element_type = dtype
    view.dl.dtype = dtype.dl
    view.dl.device = DLDevice(device_type=DL_CPU, device_id=0)
    view.held_memory = memory
    return view


def _deferred(array: Any, dtype: DType, cause: Cause) -> View:
    view: View = _host_view(dtype, foreign_memory(array, "jax"))
    view.set_shape(array.shape)
    first = array.addressable_data(0).device
    device: Device = device_of(first)
    if cause is _NOT_EXPORTED:
        view.dl.device = device.dl
    elif default_stream(device.type) is not None and not dtype.is_subbyte:  # gathered on a GPU, not through the host
        view.dl.device = device.dl
        return defer(view, cause, partial(_gather_on, first, array), id(array))
    return defer(view, cause, partial(_gather, array, dtype), id(array))


def _gather_on(device: Any, array: Any) -> View:
    whole: View = cython.cast(Jax, FRAMEWORK).read(jax.device_put(array, device), False)
    whole.flags &= ~(READ_ONLY | JAX_OWNED)
    return whole


def _gather(array: Any, dtype: DType) -> View:
    whole: View = empty_view(array.shape, dtype)
    for shard in array.addressable_shards:
        if shard.replica_id == 0:
            whole.ndarray()[shard.index] = np.asarray(shard.data)
    return whole


def _refuse_tracer(array: Any) -> None:
    if isinstance(array, jax.core.Tracer):
        raise refusal("a JAX tracer, inside jit, grad or vmap, has no values to convert", USE_A_BRIDGE)


def _refuse_unreadable(array: Any) -> None:
    """Refuses the JAX arrays that are not numbers in a buffer."""
    _refuse_tracer(array)
    if hasattr(array, "todense"):
        raise refusal(f"{type(array).__name__} is sparse, and DLPack holds dense arrays", "pass x.todense()")
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise refusal("a JAX random key is opaque", "pass jax.random.key_data(key)")
    if not hasattr(array, "addressable_data"):
        raise refusal(f"a JAX {type(array).__name__} is not an array in memory", "pass its values")


FRAMEWORK = Jax("jax")
