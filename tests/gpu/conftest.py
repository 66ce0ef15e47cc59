import jax
import numpy as np
import pytest
import torch

from tensor.core import drivers
from tests.gpu.machine import find_gpu

find_gpu()  # a stand-in has to come before any test module starts JAX


@pytest.fixture(autouse=True)
def gpu():
    if find_gpu() is None:
        pytest.skip("needs a CUDA device; tests/test_stand_in.py runs it without one")
    torch.manual_seed(0)
    yield find_gpu()
    find_gpu().finish()


@pytest.fixture
def hardware(gpu):
    if not gpu.is_real:
        pytest.skip("the stand-in does not simulate this")


@pytest.fixture
def stand_in(gpu):
    if gpu.is_real:
        pytest.skip("it changes the stand-in")


@pytest.fixture
def make(gpu):
    """Makes an array of a library's own on the GPU, without our help."""

    def make(library, values=(0.0, 1, 2, 3, 4, 5), dtype="float32"):
        values = np.array(values, dtype)
        if library == "torch":
            return torch.tensor(values, device=gpu.torch_device)
        if library == "jax":
            with jax.enable_x64(True):
                return jax.numpy.array(values, device=gpu.jax_device).copy()
        if not gpu.is_real:
            pytest.skip("the stand-in has no CuPy")
        return pytest.importorskip("cupy").asarray(values)

    return make


@pytest.fixture
def barriers(monkeypatch):
    """A list with an entry for each device-wide barrier."""
    seen, kind = [], type(drivers.driver_for(False, 0))
    monkeypatch.setattr(kind, "barrier", lambda self, barrier=kind.barrier: seen.append(barrier(self)))
    return seen
