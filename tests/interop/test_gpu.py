"""Exchange on a real CUDA device."""

import itertools

import jax
import numpy as np
import pytest
import torch

import autodiff
import interop
import tensor as xp
from tensor.core.streams import Streams

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
SPIN_CYCLES = 500_000_000  # keeps a stream busy for a few tenths of a second


def make(library):
    if library == "torch":
        return torch.arange(6.0, device="cuda")
    if library == "jax":
        return jax.device_put(np.arange(6, dtype="f"), jax.devices("gpu")[0])
    return pytest.importorskip("cupy").arange(6, dtype="f")


@pytest.mark.parametrize(("source", "consumer"), list(itertools.product(["torch", "jax", "cupy"], repeat=2)))
def test_device_memory_is_shared(source, consumer):
    array = make(source)
    if consumer == "cupy":
        result = pytest.importorskip("cupy").from_dlpack(xp.from_dlpack(array))
    else:
        result = getattr(interop, f"to_{consumer}")(array, copy=False)
    assert interop.shares_memory(result, array)
    assert interop.to_numpy(result).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("target", ["torch", "jax", "tensor"])
def test_moves_casts_and_compaction(target):
    convert = getattr(interop, f"to_{target}")
    uploaded = convert(np.arange(4, dtype="f")[::-1], device="cuda:0")
    assert str(xp.dlpack.describe(uploaded).device) == "cuda:0"
    assert interop.to_numpy(convert(uploaded, device="cpu")).tolist() == [3, 2, 1, 0]
    assert interop.to_numpy(convert(torch.arange(6, device="cuda")[::2], dtype="int8")).tolist() == [0, 2, 4]
    with pytest.raises(BufferError, match="300"):
        convert(torch.tensor([1, 300], device="cuda"), dtype="int8")
    with pytest.raises(xp.CopyRequiredError):
        interop.to_numpy(uploaded, copy=False)


def read_what_a_busy_stream_writes():
    source = torch.zeros(1024, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SPIN_CYCLES)
        source.fill_(1)
        held = xp.from_dlpack(source)
    with torch.cuda.stream(torch.cuda.Stream()):
        return interop.to_torch(held).sum().item()


def test_the_consumer_waits_for_a_side_stream():
    assert read_what_a_busy_stream_writes() == 1024


def test_that_race_is_lost_without_stream_ordering(monkeypatch):
    read_what_a_busy_stream_writes()  # loading a kernel for the first time synchronises
    monkeypatch.setattr(Streams, "hand_to", lambda self, stream: None)
    assert read_what_a_busy_stream_writes() == 0


def test_ordering_does_not_stop_the_host():
    interop.to_jax(torch.ones(4, device="cuda"))
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        source = torch.ones(4, device="cuda")
        torch.cuda._sleep(SPIN_CYCLES)
        result = interop.to_jax(source)
    assert not side.query()
    assert result.tolist() == [1] * 4


def test_the_caching_allocator_waits_for_the_reader():
    held = xp.from_dlpack(torch.ones(1 << 20, device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        view = interop.to_torch(held)
        torch.cuda._sleep(SPIN_CYCLES)
        total = view.sum()
    del held, view
    torch.zeros(1 << 20, device="cuda")
    torch.cuda.synchronize()
    assert total.item() == 1 << 20


def test_pinned_and_managed_memory():
    pinned = torch.ones(4).pin_memory()
    assert interop.shares_memory(interop.to_jax(pinned), pinned)
    cupy = pytest.importorskip("cupy")
    managed = cupy.ndarray((4,), "f", cupy.cuda.malloc_managed(16))
    managed.fill(2)
    assert interop.to_numpy(managed).tolist() == interop.to_torch(managed).tolist() == [2] * 4


@pytest.mark.parametrize("library", ["torch", "jax", "cupy"])
def test_the_tape_stays_on_the_device(library):
    x = xp.from_dlpack(make(library))
    gradient = autodiff.grad(lambda x: xp.sum(x * x))(x)
    assert gradient.device == x.device
    assert interop.to_numpy(gradient).tolist() == [0, 2, 4, 6, 8, 10]
    with pytest.raises(ValueError, match="device"):
        x + xp.asarray(np.ones(6, "f"))


def test_a_bridge_stays_on_the_device():
    x = make("torch").requires_grad_()
    interop.jax_function(lambda x: (x * x).sum())(x).backward()
    assert x.grad.is_cuda
    assert x.grad.tolist() == [0, 2, 4, 6, 8, 10]


def test_bools_reach_jax_as_0_or_1():
    odd = torch.tensor([0, 1, 255], dtype=torch.uint8, device="cuda").view(torch.bool)
    assert interop.to_jax(odd).sum() == 2
    assert interop.explain(odd.view(torch.uint8) != 0, "jax").zero_copy


def test_a_view_of_pinned_memory_outlives_share_memory():
    pinned = torch.ones(1000).pin_memory()
    view = interop.to_numpy(pinned)
    pinned.share_memory_()
    torch.zeros(1000).pin_memory()  # which would reuse a freed block
    assert view.sum() == 1000
