"""Stream and device logic, against producers and a driver that record what they are asked. No GPU is needed."""

import contextlib
import ctypes
import gc
import importlib
import math
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch

import interop
import tensor as xp
from interop.testing import RawProducer, read_capsule
from tensor.core import drivers
from tensor.core.devices import CPU, as_device
from tensor.core.dtypes import as_dtype
from tensor.core.streams import Streams
from tensor.exchange.transfers import library_named
from tensor.host.losses import find_loss

CUDA, PINNED, ROCM, MANAGED = (2, 0), (3, 0), (10, 0), (13, 0)


class RecordingDriver:
    def __init__(self):
        self.calls = []

    def order(self, waiting, after):
        self.calls.append(f"{waiting} waits for {after}")
        return True

    def is_capturing(self, stream):
        return False

    def barrier(self):
        self.calls.append("barrier")

    def synchronize(self):
        self.calls.append("host waits")


@pytest.fixture
def driver(monkeypatch):
    recorder = RecordingDriver()
    monkeypatch.setattr(drivers, "driver_for", lambda is_rocm, index: recorder)
    return recorder


def on(device):
    return RawProducer(device=device, data=0x1000)


@pytest.mark.parametrize(
    ("device", "stream", "asked", "ordered"),
    [
        (CUDA, None, [1], []),
        (CUDA, 1, [1], []),
        (CUDA, 2, [2], ["2 waits for 1"]),
        (CUDA, 777, [777], ["777 waits for 1"]),
        (CUDA, -1, [], []),
        (MANAGED, 777, [777], ["777 waits for 1"]),
        (ROCM, None, [0], []),
        (ROCM, 0, [0], []),
        (ROCM, 777, [777], ["777 waits for 0"]),
        (ROCM, -1, [], []),
    ],
)
def test_a_held_tensor_orders_the_consumers_stream(device, stream, asked, ordered, driver):
    producer = on(device)
    tensor = xp.from_dlpack(producer)
    capsule = tensor.__dlpack__(stream=stream, max_version=(1, 4))
    assert [request["stream"] for request in producer.requests] == [None, *asked]
    assert driver.calls == ordered
    assert (read_capsule(capsule).device, read_capsule(capsule).address) == (device, 0x1000)
    assert tensor.__dlpack_device__() == device


@pytest.mark.parametrize(("device", "stream"), [(CUDA, 0), (CUDA, -2), (ROCM, 1), (ROCM, 2)])
def test_streams_that_the_standard_forbids(device, stream):
    with pytest.raises(ValueError, match="not a stream"):
        xp.from_dlpack(on(device)).__dlpack__(stream=stream)


def test_the_allocator_waits_for_readers_before_the_block_goes_back(driver):
    producer = on(CUDA)
    driver.barrier = lambda: driver.calls.append(f"barrier with {producer.exports[0].deleter_calls} releases")
    tensor = xp.from_dlpack(producer)
    capsule = tensor.__dlpack__(stream=777, max_version=(1, 4))
    del tensor
    assert driver.calls == ["777 waits for 1"]
    del capsule
    assert driver.calls[1:] == ["barrier with 0 releases"]
    assert producer.exports[0].deleter_calls == 1


def test_a_block_that_stays_on_its_allocators_stream_costs_nothing(driver):
    streams = Streams(as_device("cuda:0"), 555)
    streams.hand_to(555)
    streams.before_release()
    assert driver.calls == []
    streams.share_with(666)
    streams.before_release()
    assert driver.calls == ["666 waits for 555", "555 waits for 666"]
    streams.hand_to(777)
    streams.before_release()
    assert sorted(driver.calls[2:]) == ["777 waits for 555", "777 waits for 666", "barrier"]


def test_a_block_in_a_reference_cycle_is_protected_too(driver):
    cycle = [xp.from_dlpack(on(CUDA))]
    cycle += [cycle, cycle[0].__dlpack__(stream=777, max_version=(1, 4))]
    del cycle[2], cycle
    gc.collect()
    assert driver.calls == ["777 waits for 1", "barrier"]


def producer_from(library, **methods):
    return type("Array", (RawProducer,), {"__module__": library, **methods})(device=CUDA, data=0x1000)


@pytest.mark.parametrize(
    ("current", "consumer", "at_release"),
    [(0, 1, []), (555, 555, []), (555, 1, ["555 waits for 1"]), (2, 1, ["barrier"])],
)
def test_cupys_memory_goes_back_in_the_order_of_its_current_stream(current, consumer, at_release, driver, monkeypatch):
    cuda = SimpleNamespace(Device=contextlib.nullcontext, get_current_stream=lambda: SimpleNamespace(ptr=current))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    capsule = xp.from_dlpack(producer_from("cupy")).__dlpack__(stream=consumer, max_version=(1, 4))
    driver.calls.clear()
    del capsule
    assert driver.calls == at_release


def test_tensorflow_takes_neither_a_stream_nor_a_device(driver):
    def export(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream is not None or dl_device is not None:
            raise RuntimeError("tf.Tensor does not support that")
        return RawProducer.__dlpack__(self, max_version=max_version)

    producer = producer_from("tensorflow", __dlpack__=export, __array__=lambda *_, **__: np.arange(4, dtype="f"))
    producer.dtype = SimpleNamespace(is_numeric=True)
    assert interop.to_numpy(producer).tolist() == [0, 1, 2, 3]
    capsule = xp.from_dlpack(producer).__dlpack__(stream=777, max_version=(1, 4))
    assert (read_capsule(capsule).address, driver.calls) == (0x1000, ["777 waits for 1"])


def test_cuda_is_torchs_current_device_and_on_rocm_an_amd_gpu(monkeypatch):
    assert str(as_device("cuda")) == "cuda:0"
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert [str(as_device(each)) for each in ("cuda", torch.device("cuda"), "cuda:1")] == ["cuda:3", "cuda:3", "cuda:1"]
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert [str(as_device(each)) for each in ("cuda", "cuda:1", CUDA)] == ["rocm:3", "rocm:1", "cuda:0"]


def test_hip_orders_streams_on_its_own_device_and_then_restores_the_current_one(monkeypatch):
    class Runtime:
        def __getattr__(self, name):
            return lambda *arguments: calls.append((name, *[getattr(each, "value", each) for each in arguments]))

    calls = []
    monkeypatch.setattr(ctypes, "CDLL", lambda name: Runtime())
    monkeypatch.setattr(drivers.Path, "read_text", lambda path: "")
    assert drivers.Hip(2).order(777, 555)
    assert [call for call in calls if call[0] == "hipSetDevice"] == [("hipSetDevice", 2), ("hipSetDevice", 0)]
    assert calls[-3:-1] == [("hipEventRecord", None, 555), ("hipStreamWaitEvent", 777, None, 0)]


def test_a_bridged_call_stays_out_of_cuda_graphs():
    importlib.import_module("interop.bridges.torch.compiling")
    assert torch.Tag.cudagraph_unsafe in torch.ops.tensorferry.bridge.default.tags


def test_pinned_memory_is_host_memory(convert, driver):
    producer = RawProducer(device=PINNED)
    assert interop.to_numpy(convert(producer, copy=False)).ctypes.data == producer.address
    assert driver.calls == []


def test_numpy_shares_managed_memory_once_the_device_is_done(driver):
    producer = RawProducer(device=MANAGED)
    assert interop.to_numpy(producer, copy=False).ctypes.data == producer.address
    assert driver.calls == ["host waits"]


class Downloadable(RawProducer):
    def __dlpack__(self, **request):
        if request.get("dl_device") == (1, 0):
            return np.arange(4, dtype="f").__dlpack__(max_version=(1, 0))
        return super().__dlpack__(**request)


def test_a_gpu_array_is_copied_to_the_host_and_explain_says_so(convert, target, driver):
    producer = Downloadable(device=CUDA, data=0x1000)
    device = None if target == "numpy" else "cpu"
    assert interop.to_numpy(convert(producer, device=device)).tolist() == [0, 1, 2, 3]
    assert interop.to_numpy(convert(producer, device=device, dtype="int8")).dtype == np.int8
    (row,) = interop.explain(producer, to=target, device=device)
    assert (row.status, row.cause) == ("copied", "it moves to another device")
    with pytest.raises(xp.CopyRequiredError, match="device"):
        convert(producer, device=device, copy=False)
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(xp.from_dlpack(producer))


@pytest.mark.parametrize("device", ["cpu", "cpu:0", torch.device("cpu"), jax.devices("cpu")[0], CPU, (1, 0)], ids=str)
def test_device_takes_any_spelling(device, convert):
    source = torch.ones(2)
    assert interop.shares_memory(convert(source, device=device, copy=False), source)


def test_a_device_that_is_not_there_is_refused_by_name(convert, target):
    with pytest.raises(BufferError, match="cuda:99"):
        convert(np.ones(1, "f"), device="cuda:99")
    assert interop.explain(np.ones(1, "f"), to=target, device=torch.device("cuda", 99))[0].status == "refused"


@pytest.mark.parametrize("engine", ["torch", "jax"])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float8_e4m3fn", "float32", "complex64"])
@pytest.mark.parametrize(
    "values",
    [[1, 2**40], [-3, 3], [1.5, math.nan], [math.nan, -math.inf, 2], [math.inf, 1e300], [1j, 2], [1e300j], [2 + 0j]],
    ids=str,
)
def test_the_engines_copy_and_judge_casts_as_the_host_does(engine, dtype, values):
    array = np.array(values)
    view = xp.from_dlpack(array, copy=True)
    witnesses = library_named(engine).extreme_values(view)
    on_host, on_engine = (find_loss(each, view.dtype, as_dtype(dtype)) for each in (array, witnesses))
    assert (on_engine is None) == (on_host is None)
    copy = library_named(engine).transfer(view, view.dtype, CPU)
    assert (copy.shape, copy.readonly, copy.address != view.address) == (view.shape, False, True)


@pytest.mark.parametrize("engine", ["torch", "jax"])
def test_the_engines_find_and_mend_bools_that_are_not_0_or_1(engine):
    stored = xp.asarray([0, 1, 255], dtype="uint8")
    assert library_named(engine).extreme_values(stored).max() == 255
    mended = library_named(engine).transfer(stored, as_dtype("bool"), CPU)
    assert ctypes.string_at(mended.address, 3) == bytes([0, 1, 1])
