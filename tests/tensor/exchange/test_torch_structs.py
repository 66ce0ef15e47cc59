"""What is read straight from torch's structs is what torch's own DLPack export says."""

import pytest
import torch
from hypothesis import given

import tensor as xp
from interop.testing import arrays, assert_same_bits
from tensor.exchange.frameworks.registry import framework_named
from tests.isolation import run_isolated


def read_by_exchange_table(source):
    framework = framework_named("torch")
    assert framework.uses_internals
    framework.uses_internals = False
    try:
        return xp.from_dlpack(source)
    finally:
        framework.uses_internals = True


def assert_read_alike(source):
    xp.from_dlpack(source)  # the first tensor with these dispatch keys is checked, and goes the long way
    direct, expected = xp.from_dlpack(source), read_by_exchange_table(source)
    assert xp.dlpack.describe(direct) == xp.dlpack.describe(expected)
    assert_same_bits(direct, source)


@given(arrays("torch", elements="bits"))
def test_any_dtype_and_layout(source):
    assert_read_alike(source)


@pytest.mark.parametrize("rank", [0, 4, 5, 6, 7, 64])
def test_ranks_on_both_sides_of_torchs_inline_storage(rank):
    shape = (2, 3, 2, 3, 2, 3, 2, *[1] * 57)[:rank]
    whole = torch.arange(2.0 * torch.Size(shape).numel()).reshape(2, -1)
    assert_read_alike(whole[1].reshape(shape).permute(tuple(reversed(range(rank)))))


def test_every_check_stays_on():
    shrunk = torch.ones(8)
    xp.from_dlpack(torch.ones(8))
    shrunk.untyped_storage().resize_(4)
    with pytest.raises(BufferError, match="reaches past its storage"):
        xp.from_dlpack(shrunk)
    with pytest.raises(BufferError, match="invalid rank 65"):
        xp.from_dlpack(torch.ones((1,) * 65))
    with pytest.raises(BufferError, match="no defined values"):
        xp.from_dlpack(torch.empty(2, dtype=torch.uint4))


def test_a_claimed_dtype_is_neither_believed_nor_remembered():
    program = """
        import numpy as np, torch, interop
        from tensor.dlpack import describe

        class Subclass(torch.Tensor):
            dtype = torch.int16

        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                return torch.int32 if function == torch.Tensor.dtype.__get__ else function(*args, **kwargs or {})

        print(describe(interop.to_torch(np.frombuffer(bytes(8), np.uint16)).as_subclass(Subclass)).dtype)
        print(interop.to_numpy(torch.tensor([40000], dtype=torch.uint16)))
        large = torch.tensor([2**31], dtype=torch.uint32)
        with Mode():
            print(interop.to_numpy(large))
    """
    assert run_isolated(program).split() == ["uint16", "[40000]", f"[{2**31}]"]
