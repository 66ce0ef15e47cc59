"""A CUDA device made of host memory, on which the code for GPUs runs where there is none.

torch's tensors, and JAX's arrays on its second CPU device, are labelled `cuda:0` wherever they cross DLPack, and so are
the buffers of XLA's callbacks. Streams, events and captures are simulated behind the driver's own interface. Work that
is queued with `later` runs only when something waits for it, so a missing wait always gives a wrong value.

It changes the libraries for good, so it needs a process of its own, and comes before the first conversion.

It has no CuPy, and does not tell torch's host tensors from its others when an op mixes them.
"""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections import defaultdict
from ctypes import c_int, c_int32, c_void_p, py_object

import jax
import torch
from jaxlib import _jax

from tensor.core import devices
from tensor.exchange.frameworks.registry import framework_named

CPU, CUDA = 1, 2
DEFAULT, XLA_COMPUTE, XLA_IMPORTS = 1, 100, (101, 102, 103, 104)
# Where the device is in a DLTensor, and where that is in a versioned managed tensor.
DEVICE_OFFSET, VERSIONED_OFFSET = 8, 32

_api = ctypes.PyDLL("python", handle=ctypes.pythonapi._handle)  # a copy, since its result types are changed
_api.PyCapsule_GetName.restype = ctypes.c_char_p
_api.PyCapsule_GetPointer.restype = c_void_p
_api.PyCapsule_New.restype = py_object


def _device_at(descriptor):
    return (c_int32 * 2).from_address(descriptor + DEVICE_OFFSET)


def _pointer_in(capsule):
    return _api.PyCapsule_GetPointer(py_object(capsule), _api.PyCapsule_GetName(py_object(capsule)))


def _device_in(capsule):
    is_versioned = b"versioned" in _api.PyCapsule_GetName(py_object(capsule))
    return _device_at(_pointer_in(capsule) + is_versioned * VERSIONED_OFFSET)


def _labelled(capsule, device_type):
    _device_in(capsule)[:] = device_type, 0
    return capsule


class Timeline:
    """For each stream and event, the work that has to be done before anything that follows it."""

    def __init__(self):
        self.pending = defaultdict(list)
        self.capturing = set()
        self.log = []
        self.thread = threading.local()

    @property
    def current(self):
        return getattr(self.thread, "stream", DEFAULT)

    def wait(self, waiting, after):
        self.pending[waiting] = list(dict.fromkeys(self.pending[waiting] + self.pending[after]))

    def run(self, stream):
        for work in self.pending.pop(stream, ()):
            work()

    def host_waits(self, *streams):
        assert not self.capturing, "a host wait has broken the capture"
        self.log.append("host waits")
        for stream in streams or list(self.pending):
            self.run(stream)


class LibCuda:
    """The driver's functions. Each returns its status, which is None for success."""

    def __init__(self, timeline):
        self.timeline = timeline
        self.handles = itertools.count(10_000)
        self.thread = threading.local()

    def __getattr__(self, name):
        function = object.__getattribute__(self, name.removeprefix("cu"))
        needs_context = not name.startswith(("cuInit", "cuDevice", "cuCtxPush", "cuPointer"))

        def call(*arguments):
            assert not needs_context or getattr(self.thread, "depth", 0), f"{name} without a current context"
            return function(*[getattr(each, "_obj", getattr(each, "value", each)) for each in arguments])

        return call

    def Init(self, flags):
        pass

    def DeviceGet(self, device, index):
        return 101 if index else None

    def DevicePrimaryCtxRetain(self, context, device):
        context.value = next(self.handles)

    def CtxPushCurrent_v2(self, context):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1

    def CtxPopCurrent_v2(self, context):
        self.thread.depth -= 1

    def EventCreate(self, event, flags):
        event.value = next(self.handles)

    def EventRecord(self, event, stream):
        self.timeline.pending[event] = list(self.timeline.pending[stream])
        (self.timeline.capturing.add if stream in self.timeline.capturing else self.timeline.capturing.discard)(event)

    def StreamWaitEvent(self, stream, event, flags):
        if (stream in self.timeline.capturing) != (event in self.timeline.capturing):
            return 905
        self.timeline.wait(stream, event)

    def StreamIsCapturing(self, stream, status):
        status.value = stream in self.timeline.capturing

    def MemcpyAsync(self, destination, source, nbytes, stream):
        self.timeline.run(stream)
        ctypes.memmove(destination, source, nbytes)

    def CtxRecordEvent(self, context, event):
        return 900 if self.timeline.capturing else None

    def CtxWaitEvent(self, context, event):
        for stream in list(self.timeline.pending):
            self.timeline.run(stream)

    def CtxSynchronize(self):
        self.timeline.host_waits()

    def PointerGetAttribute(self, result, attribute, address):
        result.value = {2: 2, 8: 0, 9: 0}[attribute]  # device memory, not managed, on device 0


class StandIn:
    """What `Hardware` is, without the hardware."""

    is_real = False
    name = "a stand-in on the CPU"
    torch_device = torch.device("cpu")
    label, torch_name = CUDA, "cuda:0"  # a test may make it another kind of device

    def __init__(self):
        self.timeline = Timeline()
        self._streams = itertools.count(1000)
        driver, load = LibCuda(self.timeline), ctypes.CDLL.__init__

        def load_library(library, name, *arguments, **keywords):
            if name != "libcuda.so.1":
                return load(library, name, *arguments, **keywords)
            library.__class__ = type("Driver", (ctypes.CDLL,), {"__getattr__": lambda _, name: getattr(driver, name)})

        ctypes.CDLL.__init__ = load_library
        self._change_jax()
        self._change_torch()
        name_of = devices._name_of
        is_gpu = (self.jax_device, self.torch_device).__contains__
        devices._name_of = lambda spec: "cuda:0" if is_gpu(spec) else name_of(spec)
        framework_named("torch").uses_internals = False  # its structs would say that the memory is the host's

    @contextlib.contextmanager
    def side_stream(self):
        previous, self.timeline.thread.stream = self.timeline.current, next(self._streams)
        try:
            yield
        finally:
            self.timeline.thread.stream = previous

    def later(self, work):
        self.timeline.pending[self.timeline.current].append(functools.cache(work))

    def now(self, work):
        self.timeline.run(self.timeline.current)
        return work()

    def finish(self):
        self.timeline.host_waits()

    @contextlib.contextmanager
    def forbidding_host_waits(self):
        start = len(self.timeline.log)
        yield
        assert "host waits" not in self.timeline.log[start:]

    @contextlib.contextmanager
    def capture(self):
        self.finish()
        with self.side_stream():
            self.timeline.capturing.add(self.timeline.current)
            try:
                yield
            finally:
                self.timeline.capturing.clear()

    def cuda_array_interface(self, tensor):
        return {
            "shape": tuple(tensor.shape),
            "typestr": tensor.numpy().dtype.str,
            "data": (tensor.data_ptr(), False),
            "strides": tensor.numpy().strides,
            "stream": self.timeline.current,
            "version": 3,
        }

    def _change_jax(self):
        jax.config.update("jax_num_cpu_devices", 2)
        host, gpu = jax.devices("cpu")
        self.jax_device, timeline, imports = gpu, self.timeline, itertools.cycle(XLA_IMPORTS)
        jax.config.update("jax_default_device", gpu)
        self.backends = {None: [gpu], "cuda": [gpu], "cpu": [host]}

        def local_devices(backend=None):
            if backend not in self.backends:
                raise RuntimeError(f"Unknown backend {backend}")
            return self.backends[backend]

        jax.local_devices, jax.default_backend = local_devices, lambda: "gpu"
        to_capsule, from_capsule = _jax.buffer_to_dlpack_managed_tensor, _jax.dlpack_managed_tensor_to_buffer
        buffer_capsule = _jax.ffi.Buffer.__dlpack__

        def export(array, stream=None, **options):
            if stream is None or array.device != gpu:
                return to_capsule(array, None, **options)
            timeline.wait(stream, XLA_COMPUTE)
            return _labelled(to_capsule(array, None, **options), self.label)

        def take(capsule, device, stream, *options):
            if _device_in(capsule)[0] == CUDA:
                assert device == gpu and stream in XLA_IMPORTS
                timeline.run(stream)
                _device_in(capsule)[0] = CPU
            return from_capsule(capsule, device, None, *options)

        def take_publicly(producer):
            if producer.__dlpack_device__()[0] != CUDA:
                return take(producer.__dlpack__(), host, None)
            stream = next(imports)
            return jax.numpy.asarray(take(producer.__dlpack__(stream=stream), gpu, stream))

        _jax.buffer_to_dlpack_managed_tensor, _jax.dlpack_managed_tensor_to_buffer = export, take
        jax.dlpack.from_dlpack = take_publicly
        # Only a GPU uses these two, so nothing else would notice that a release had dropped them.
        assert jax.Device.get_stream_for_external_ready_events and _jax.ffi.ExecutionContext.stream
        jax.Device.get_stream_for_external_ready_events = lambda device: next(imports)
        _jax.ffi.ExecutionContext.stream = XLA_COMPUTE
        _jax.ffi.Buffer.__dlpack__ = lambda buffer, **options: _labelled(buffer_capsule(buffer, **options), CUDA)

    def _change_torch(self):
        timeline, move = self.timeline, torch.Tensor.to

        def is_on_gpu(tensor):
            return not hasattr(tensor.untyped_storage(), "is_on_host")

        def to(tensor, *arguments, **keywords):
            place = arguments[0] if arguments and type(arguments[0]) is str else None
            if place is not None and is_on_gpu(tensor) == (place == "cpu"):
                timeline.host_waits(timeline.current)
            timeline.run(timeline.current)
            result = move(tensor, *(("cpu", *arguments[1:]) if place == self.torch_name else arguments), **keywords)
            if place == "cpu" and result is not tensor:
                result.untyped_storage().is_on_host = True
            return result

        class CurrentStream:
            def synchronize(self):
                timeline.host_waits(timeline.current)

        torch.Tensor.to = to
        torch.Tensor.is_cuda = property(is_on_gpu)
        torch.Tensor.record_stream = lambda tensor, stream: timeline.log.append(f"torch waits for {stream}")
        torch.cuda.init = lambda: timeline.log.append("torch starts")
        torch.backends.cuda.is_built = lambda: True
        torch.cuda.device_count = lambda: 1
        torch.cuda.current_stream = lambda device=None: CurrentStream()
        torch.cuda.default_stream = lambda device: DEFAULT
        torch.cuda.ExternalStream = lambda stream, device: stream

        # The exchange table has a header of two words, then five functions. The last three are replaced.
        table = (c_void_p * 7).from_buffer_copy(
            (c_void_p * 7).from_address(_pointer_in(torch.Tensor.__dlpack_c_exchange_api__))
        )
        kinds = [(c_void_p, c_void_p), (py_object, c_void_p), (c_int32, c_int32, c_void_p)]
        signatures = [ctypes.PYFUNCTYPE(c_int, *each) for each in kinds]
        to_tensor, describe = signatures[0](table[4]), signatures[1](table[5])

        def build(managed, result):
            device = _device_at(managed + VERSIONED_OFFSET)
            is_on_host = device[0] == CPU
            device[:] = CPU, 0
            to_tensor(managed, result)
            if is_on_host:
                py_object.from_address(result).value.untyped_storage().is_on_host = True
            return 0

        def read(tensor, descriptor):
            describe(tensor, descriptor)
            _device_at(descriptor)[:] = self.label if is_on_gpu(tensor) else CPU, 0
            return 0

        def work_stream(device_type, index, result):
            c_void_p.from_address(result).value = 0 if timeline.current == DEFAULT else timeline.current
            return 0

        functions = [signature(each) for signature, each in zip(signatures, (build, read, work_stream), strict=True)]
        table[4:] = [ctypes.cast(each, c_void_p).value for each in functions]
        name = b"dlpack_exchange_api"
        _api.Py_IncRef(py_object((table, functions, name)))  # torch's class outlives this module
        torch.Tensor.__dlpack_c_exchange_api__ = _api.PyCapsule_New(table, name, None)
