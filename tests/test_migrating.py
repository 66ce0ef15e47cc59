"""What docs/guide/convert.md says of the frameworks' own calls is true. Our side of each row is in tests/interop/."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.flax
import torch

from tests.isolation import run_python

IS_BASE_TORCH, IS_BASE_JAX = torch.__version__ < "2.14", jax.__version_info__ < (0, 11)
PARAMETER, COMPLEX = torch.nn.Parameter(torch.ones(2)), torch.tensor([1 + 2j, 3 + 4j])


@pytest.mark.parametrize(
    ("call", "array"),
    [
        (torch.Tensor.numpy, PARAMETER),
        (np.from_dlpack, PARAMETER),
        (torch.Tensor.numpy, COMPLEX.conj()),
        (np.from_dlpack, COMPLEX.conj()),
        (torch.Tensor.numpy, torch.ones(2, dtype=torch.bfloat16)),
        (torch.from_numpy, np.ones(2)[::-1]),
        (torch.from_numpy, np.ones(2, ">f4")),
        (jax.dlpack.from_dlpack, torch.ones(2, 3)[:, :2]),
        (jax.dlpack.from_dlpack, torch.ones(1).expand(3)),
    ],
)
def test_it_raises(call, array):
    with pytest.raises((BufferError, RuntimeError, TypeError, ValueError)):
        call(array)


def test_values_change():
    assert np.from_dlpack(COMPLEX.conj().imag).tolist() == [2, 4]
    assert jax.dlpack.from_dlpack(torch.tensor([2**40 + 5])).tolist() == [5]
    with np.errstate(over="ignore"):
        assert jnp.asarray(np.array([1e300])).tolist() == [np.inf]


def test_a_negative_stride_aborts_torch():
    program = """
import resource, numpy, torch
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
torch.from_dlpack(numpy.ones(4)[::-1])
"""
    finished = run_python("-c", program)
    assert finished.returncode == (-signal.SIGABRT if IS_BASE_TORCH else 1), finished.stderr


def test_torch_writes_to_a_read_only_array():
    array = np.zeros(2)
    array.flags.writeable = False
    torch.from_dlpack(array).add_(1)
    assert array.tolist() == [1, 1]


def test_jax_saves_a_transpose_scrambled():
    source = torch.arange(6.0).reshape(2, 3).T
    saved = safetensors.flax.save({"weight": jax.dlpack.from_dlpack(source)})
    assert safetensors.flax.load(saved)["weight"].tolist() != source.tolist()


def test_jax_shares_when_asked_to_copy():
    source = torch.ones(16)
    assert (jax.dlpack.from_dlpack(source, copy=True).unsafe_buffer_pointer() == source.data_ptr()) == IS_BASE_JAX


def test_tied_weights_come_apart():
    weight = torch.ones(17)[1:]  # unaligned, as in a checkpoint
    first, second = jax.tree.map(jax.dlpack.from_dlpack, [weight, weight])
    assert first.unsafe_buffer_pointer() != second.unsafe_buffer_pointer()
