"""Memory that torch gets copy-on-write is read in place, and can be neither changed nor left dangling."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from tensor.exchange.frameworks.torch.copy_on_write import copy_on_write_source, is_copy_on_write
from tests.isolation import run_python

pytestmark = pytest.mark.needs("torch", "2.13")
WRITES = {
    "in place": lambda x: x.zero_(),
    "view": lambda x: x[1:].T.zero_(),
    "data": lambda x: x.data.zero_(),
    "out": lambda x: torch.mul(x, 0, out=x),
    "numpy": lambda x: x.numpy().fill(0),
    "dlpack": lambda x: np.from_dlpack(x).fill(0),
    "ours": lambda x: interop.to_numpy(x).fill(0),
    "storage": lambda x: x.untyped_storage().fill_(0),
    "shared memory": lambda x: x.share_memory_().zero_(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_stays_in_the_clone(write):
    source = np.ones((4, 4), np.float32)
    cloner = copy_on_write_source(source)
    clone = cloner.clone()
    write(clone)
    assert source.all() and not clone.all() and not is_copy_on_write(clone)


@pytest.mark.parametrize(
    "source", [np.arange(12.0).reshape(3, 4).T[1:], np.ones(3, ml_dtypes.bfloat16), jnp.arange(4), np.array(2)]
)
def test_reading_copies_nothing(source):
    cloner = copy_on_write_source(source)
    clone = cloner.clone()
    assert torch.equal(clone * 1, interop.to_torch(source, copy=True)) and is_copy_on_write(clone)


def test_a_clone_cannot_grow():
    cloner = copy_on_write_source(np.ones(4))
    with pytest.raises(RuntimeError, match="not resizable"):
        cloner.clone().resize_(100)


def test_a_dropped_source_materializes_its_clones():
    source = np.ones(4)
    cloner = copy_on_write_source(source)
    view = cloner.clone()[1:]
    del cloner
    source[:] = 0
    assert view.tolist() == [1, 1, 1]


@pytest.mark.parametrize("source", [np.ones(4)[::-1], np.ones(0), np.ones(2, ">f4"), np.ones(9, "u1")[1:].view("f4")])
def test_what_torch_cannot_describe_can_only_be_copied(source):
    assert copy_on_write_source(source) is None


def test_the_hook_is_found_whatever_a_storages_padding_holds():
    program = "import interop, numpy; interop.to_torch(numpy.frombuffer(bytes(8)), copy=False)"
    finished = run_python("-c", program, GLIBC_TUNABLES="glibc.malloc.perturb=254:glibc.malloc.tcache_count=0")
    assert finished.returncode == 0, finished.stderr
