"""Devices and settings that no machine of ours has, with the stand-in under other names."""

from types import SimpleNamespace

import jax.experimental.buffer_callback
import numpy as np
import pytest
import torch

import interop
import tensor as xp
from interop.bridges.torch.observer import _Observer
from tensor.core import devices
from tensor.exchange.frameworks.jax import devices as jax_devices
from tensor.exchange.frameworks.jax import private
from tensor.exchange.frameworks.registry import framework_named

pytestmark = pytest.mark.usefixtures("stand_in")
CUDA_HOST, METAL, ONEAPI = 3, 8, 14


@pytest.fixture
def restart_jax(gpu, monkeypatch):
    """Has the exchange look at JAX's backends again, now and after the test."""

    def restart():
        for each in vars(jax_devices).values():
            getattr(each, "cache_clear", lambda: None)()
        framework_named("jax").__init__("jax")

    yield restart
    monkeypatch.undo()
    restart()


@pytest.fixture
def tpu(gpu, monkeypatch, restart_jax):
    name_of = devices._name_of
    monkeypatch.setattr(devices, "_name_of", lambda spec: "tpu:0" if spec == gpu.jax_device else name_of(spec))
    monkeypatch.setitem(gpu.backends, "tpu", gpu.backends["cuda"])
    monkeypatch.delitem(gpu.backends, "cuda")
    restart_jax()
    monkeypatch.setattr(private, "to_capsule", lambda *_: pytest.fail("jaxlib exports no capsule of a TPU's memory"))
    return gpu.jax_device


def test_jax_without_a_backend_for_the_host(gpu, make, monkeypatch, restart_jax):
    monkeypatch.delitem(gpu.backends, "cpu")
    restart_jax()
    uploaded = interop.to_jax(np.arange(3, dtype="f")[::-1])
    assert (uploaded.device, interop.to_numpy(uploaded).tolist()) == (gpu.jax_device, [2, 1, 0])
    assert interop.explain(np.ones(1, "f"), "jax")[0].cause == "it moves to another device"
    assert interop.to_jax(make("torch"), copy=False).sum() == 15
    with pytest.raises(BufferError, match="JAX_PLATFORMS"):
        interop.to_jax(uploaded, device="cpu")


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_an_array_on_a_tpu_reaches_the_host(dtype, tpu, make):
    array = make("jax", [1, 0], dtype)
    for result in (interop.to_numpy(array), interop.to_tensor(array), interop.to_torch(array, device="cpu")):
        assert (str(xp.dlpack.describe(result).device), result.tolist()) == ("cpu", [1, 0])
    assert interop.explain(array, "tensor")[0].status == "copied"
    with pytest.raises(xp.CopyRequiredError):
        interop.to_tensor(array, copy=False)
    with pytest.raises(BufferError, match="no device tpu:0"):
        interop.to_torch(array)


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_jax_makes_arrays_on_a_tpu(dtype, tpu):
    array = interop.to_jax(np.array([1, 0], dtype), device="tpu")
    assert (array.device, array.committed, array.tolist()) == (tpu, True, [1, 0])
    assert interop.to_jax(array, device="tpu:0") is array
    for result in (interop.to_jax(array, dtype="int8"), interop.to_jax(array, copy=True)):
        assert (result.device, result.tolist()) == (tpu, [1, 0])
    with pytest.raises(BufferError, match="only JAX"):
        interop.to_tensor(np.ones(1, "f"), device="tpu")


def test_the_host_waits_for_jax_to_fill_pinned_memory(gpu, make, monkeypatch):
    array, waited_for = make("jax"), []
    monkeypatch.setattr(gpu, "label", CUDA_HOST)
    monkeypatch.setattr(type(array), "block_until_ready", lambda array: waited_for.append(id(array)))
    assert interop.to_numpy(array, copy=False).tolist() == [0, 1, 2, 3, 4, 5]
    assert waited_for == [id(array)]


@pytest.mark.parametrize(("name", "label"), [("mps", METAL), ("xpu", ONEAPI)])
def test_torch_moves_arrays_to_and_from_its_other_devices(name, label, gpu, monkeypatch):
    monkeypatch.setattr(gpu, "label", label)
    monkeypatch.setattr(gpu, "torch_name", f"{name}:0")
    monkeypatch.setattr(getattr(torch, name), "device_count", lambda: 1)
    monkeypatch.setattr(torch.xpu, "init", lambda: None)
    uploaded = interop.to_torch(np.arange(4, dtype="f"), device=name)
    assert xp.dlpack.describe(uploaded).device.__dlpack_device__() == (label, 0)
    assert interop.to_numpy(uploaded[1:]).tolist() == interop.to_numpy(uploaded[1:], dtype="int8").tolist() == [1, 2, 3]


@pytest.mark.parametrize("device", ["cuda", "mps", "xpu"])
def test_a_draw_on_a_device_is_undone_in_its_own_generator(device, monkeypatch):
    generator, noted, backend = torch.Generator(), [], getattr(torch, device)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "default_generators", (None, generator))
    monkeypatch.setattr(backend, "get_rng_state", lambda device: generator.get_state())
    monkeypatch.setattr(backend, "set_rng_state", lambda state, device: generator.set_state(state))
    _Observer(SimpleNamespace(note=noted.append), [])._note_generator([], (), {"device": device})
    (state,) = noted
    saved, first = state.save(), torch.rand((), generator=generator)
    state.load(saved)
    assert torch.rand((), generator=generator) == first


def test_a_slice_on_metal_keeps_its_handle(gpu, make, monkeypatch):
    monkeypatch.setattr(gpu, "label", METAL)
    whole = make("torch")
    descriptor = xp.dlpack.describe(whole[2:])
    assert (descriptor.data, descriptor.byte_offset) == (whole.data_ptr(), 8)


def test_without_xlas_stream_a_barrier_protects_its_memory(make, barriers, monkeypatch, restart_jax):
    monkeypatch.setattr(jax.experimental.buffer_callback, "buffer_callback", None)
    restart_jax()
    assert interop.to_torch(make("jax")).sum() == 15
    assert len(barriers) == 1
