"""Conversions of arrays on a GPU."""

import gc
import itertools

import jax
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import interop
import tensor as xp
from tensor.core.streams import Streams
from tensor.exchange.frameworks.registry import framework_named
from tests.gpu.stand_in import XLA_COMPUTE

pytestmark = pytest.mark.gpu
LIBRARIES = ["torch", "jax", "cupy"]


class Weight(torch.Tensor):
    """On the stand-in, only a subclass is read through torch's table while its structs are in use too."""


def device_of(array):
    return str(xp.dlpack.describe(array).device)


def hand_over(array, consumer):
    if consumer == "cupy":
        return pytest.importorskip("cupy").from_dlpack(xp.from_dlpack(array))
    return getattr(interop, f"to_{consumer}")(array, copy=False)


@pytest.mark.parametrize(("source", "consumer"), list(itertools.product(LIBRARIES, repeat=2)))
def test_device_memory_is_shared_without_a_barrier(source, consumer, make, barriers):
    array, _ = make(source), make(consumer)
    result = hand_over(array, consumer)
    assert interop.shares_memory(result, array)
    assert (device_of(result), interop.to_numpy(result).tolist()) == ("cuda:0", [0, 1, 2, 3, 4, 5])
    del array, result
    hand_over(make("torch"), "jax")  # JAX frees what its dead arrays held at its next import
    gc.collect(0)
    assert barriers == []


@pytest.mark.parametrize("source", LIBRARIES)
@pytest.mark.parametrize("target", ["torch", "jax", "tensor"])
def test_moves_casts_and_compaction(source, target, make):
    convert = getattr(interop, f"to_{target}")
    uploaded = convert(np.arange(4, dtype="f")[::-1], device="cuda")
    assert device_of(uploaded) == "cuda:0"
    downloaded = convert(uploaded, device="cpu")
    assert (device_of(downloaded), interop.to_numpy(downloaded).tolist()) == ("cpu", [3, 2, 1, 0])
    cast = convert(make(source, dtype="int32")[::2], dtype="int8")
    assert (device_of(cast), interop.to_numpy(cast).tolist()) == ("cuda:0", [0, 2, 4])
    with pytest.raises(BufferError, match="300"):
        convert(make(source, [1, 300], "int32"), dtype="int8")
    with pytest.raises(xp.CopyRequiredError):
        interop.to_numpy(uploaded, copy=False)


def read_what_a_busy_stream_writes(gpu, make, consumer):
    source = make("torch", [0] * 1024)
    gpu.finish()
    with gpu.side_stream():
        gpu.later(lambda: source.fill_(1))
        held = xp.from_dlpack(source)
    with gpu.side_stream():
        result = hand_over(held, consumer)
        return gpu.now(result.sum).item()


@pytest.mark.parametrize("branch", ["internals", "public calls"])
@pytest.mark.parametrize("consumer", ["torch", "jax"])
def test_the_consumer_waits_for_a_side_stream(consumer, branch, gpu, make, monkeypatch):
    if branch == "public calls":
        monkeypatch.setattr(framework_named("jax"), "uses_internals", False)
    for _ in range(2):  # loading a kernel for the first time makes everything wait
        assert read_what_a_busy_stream_writes(gpu, make, consumer) == 1024


@pytest.mark.parametrize("consumer", ["torch", "jax"])
def test_that_race_is_lost_without_stream_ordering(consumer, gpu, make, monkeypatch):
    read_what_a_busy_stream_writes(gpu, make, consumer)
    monkeypatch.setattr(Streams, "order", lambda self, stream: None)
    assert read_what_a_busy_stream_writes(gpu, make, consumer) == 0


def test_torch_waits_for_a_busy_jax(gpu, make):
    """JAX's work is held up by a stream that it has been made to wait for."""
    for _ in range(2):
        source = make("torch", [0] * 1024)
        gpu.finish()
        with gpu.side_stream():
            gpu.later(lambda source=source: source.fill_(1))
            doubled = interop.to_jax(source) * 2
        with gpu.side_stream():
            assert gpu.now(interop.to_torch(doubled).sum).item() == 2048


@pytest.mark.parametrize(
    ("source", "convert"),
    [
        ("torch", interop.to_jax),
        ("jax", interop.to_torch),
        ("torch", lambda x: interop.to_jax(x[::2])),
        ("torch", lambda x: interop.to_tensor(x, copy=True)),
        ("torch", lambda x: interop.to_torch(x, dtype="float64")),
    ],
    ids=["to jax", "to torch", "a slice to jax", "a copy", "a widening cast"],
)
def test_a_conversion_does_not_stop_the_host(source, convert, gpu, make):
    array = make(source)
    with gpu.side_stream():
        convert(array)
        with gpu.forbidding_host_waits():
            convert(array)


def test_torch_does_not_reuse_a_block_that_another_stream_reads(gpu, make, hardware):
    for _ in range(2):
        held, total = xp.from_dlpack(torch.ones(1 << 20, device="cuda")), make("torch", 0)
        with gpu.side_stream():
            view = interop.to_torch(held)
            gpu.later(lambda view=view, total=total: total.copy_(view.sum()))
        del held, view
        torch.zeros(1 << 20, device="cuda")
        gpu.finish()
        assert total.item() == 1 << 20


def test_torch_is_told_of_the_stream_that_has_read_its_memory_even_during_a_trace(gpu, make, monkeypatch, stand_in):
    monkeypatch.setattr(framework_named("torch"), "uses_internals", True)
    held = xp.from_dlpack(make("torch").as_subclass(Weight))
    interop.to_jax(held)
    interop.to_jax(np.ones(1, "f"))
    gpu.timeline.log.clear()
    with FakeTensorMode():
        del held
    assert gpu.timeline.log == [f"torch waits for {XLA_COMPUTE}"]


def test_jax_does_not_reuse_a_block_that_torch_reads(gpu, make):
    for _ in range(2):
        total = make("torch", 0)
        with gpu.side_stream():
            view = interop.to_torch(make("jax", [1] * 4096))
            read = view if gpu.is_real else view.clone()  # the stand-in would keep the view alive in its queue
            gpu.later(lambda read=read, total=total: total.copy_(read.sum()))
        del view, read
        later = interop.to_torch(make("jax", [0] * 4096) * 1)  # JAX's stream waits for the reader, and so this does
        assert gpu.now(lambda total=total, later=later: total + later.sum()).item() == 4096


def test_a_consumer_whose_stream_may_be_gone_costs_a_barrier(gpu, make, barriers):
    xp.from_dlpack(make("torch")).__dlpack__(stream=-1)
    assert len(barriers) == 1


def test_views_come_and_go_during_a_graph_capture(gpu, make):
    source, result = make("torch"), make("torch", [0] * 6)
    held, from_jax = xp.from_dlpack(source), interop.to_torch(make("jax"))
    interop.to_torch(held * 2 + xp.from_dlpack(source))
    with gpu.capture():
        del from_jax
        result.copy_(interop.to_torch(held * 2 + xp.from_dlpack(source)))
    assert result.tolist() == [0, 3, 6, 9, 12, 15]


def test_a_captured_array_is_not_given_to_jax(gpu, make):
    source = make("torch")
    interop.to_jax(source * 2)
    with gpu.capture(), pytest.raises(BufferError, match="being captured"):
        interop.to_jax(source * 2)


@pytest.mark.parametrize("uses_structs", [True, False])
def test_a_storage_is_resizable_once_its_views_have_gone(uses_structs, make, monkeypatch):
    monkeypatch.setattr(framework_named("torch"), "uses_internals", uses_structs)
    weight = make("torch").as_subclass(Weight)
    views = [xp.from_dlpack(weight), xp.from_dlpack(weight[1:])]
    views.pop()
    if uses_structs:
        with pytest.raises(RuntimeError, match="not resizable"):
            weight[:].resize_(1000)
    views.pop()
    assert weight.untyped_storage().resize_(0).nbytes() == 0


@pytest.mark.parametrize("uses_structs", [True, False])
@pytest.mark.parametrize("nbytes", [0, 48])
def test_resizing_a_storage_never_frees_it_under_a_view(uses_structs, nbytes, make, monkeypatch):
    monkeypatch.setattr(framework_named("torch"), "uses_internals", uses_structs)
    weight = make("torch").as_subclass(Weight)
    view, storage = xp.from_dlpack(weight), weight.untyped_storage()
    if hasattr(storage, "_swap_data_ptr_"):
        assert storage.resize_(nbytes).nbytes() == nbytes
        assert not nbytes or weight.tolist() == [0, 1, 2, 3, 4, 5]
    else:
        with pytest.raises(RuntimeError, match="not resizable"):
            storage.resize_(nbytes)
    _others = [make("torch", [7] * 6) for _ in range(8)]  # one of which would get a freed block
    monkeypatch.undo()
    assert view.tolist() == [0, 1, 2, 3, 4, 5]


def test_torch_is_started_before_it_is_given_an_array(gpu, make, stand_in):
    gpu.timeline.log.clear()
    interop.to_torch(make("jax"))
    assert gpu.timeline.log == ["torch starts"]


def test_bools_reach_jax_as_0_or_1(make):
    odd = make("torch", [0, 1, 255], "uint8").view(torch.bool)
    assert interop.to_jax(odd).sum() == 2
    assert interop.explain(odd.view(torch.uint8) != 0, "jax").zero_copy


def test_pinned_and_managed_memory(hardware):
    pinned = torch.ones(4).pin_memory()
    assert interop.shares_memory(interop.to_jax(pinned), pinned)
    cupy = pytest.importorskip("cupy")
    managed = cupy.ndarray((4,), "f", cupy.cuda.malloc_managed(16))
    managed.fill(2)
    assert interop.to_numpy(managed).tolist() == interop.to_torch(managed).tolist() == [2] * 4


def test_jax_has_filled_pinned_memory_before_it_is_read(gpu, make, hardware):
    pinned = jax.sharding.SingleDeviceSharding(gpu.jax_device, memory_kind="pinned_host")
    offload = jax.jit(lambda x: x + 1, out_shardings=pinned)
    for _ in range(2):
        source = make("torch")
        gpu.later(lambda source=source: source.fill_(1))
        assert interop.to_numpy(offload(interop.to_jax(source))).tolist() == [2] * 6


def test_a_view_of_pinned_memory_outlives_share_memory(hardware):
    pinned = torch.ones(1000).pin_memory()
    if not hasattr(pinned.untyped_storage(), "_swap_data_ptr_"):
        pytest.skip("this torch cannot move a shared storage")
    view = interop.to_numpy(pinned)
    pinned.share_memory_()
    torch.zeros(1000).pin_memory()  # which would reuse a freed block
    assert view.sum() == 1000
