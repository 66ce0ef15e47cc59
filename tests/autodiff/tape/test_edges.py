"""A later write does not reach the operands that a tape has kept."""

import numpy as np
import pytest
import torch

import interop
import tensor as xp
from autodiff import GradientTape
from tensor.host.allocation import pool_bytes


def square_sum(x):
    with GradientTape() as tape:
        tape.watch(x)
        y = xp.sum(x * x)
    return lambda: tape.gradient(y, x).tolist()


def test_a_torch_tensor_overwritten_through_numpy():
    source = torch.tensor([1.0, 2.0])
    gradient = square_sum(xp.from_dlpack(source))
    source.numpy()[:] = 7
    assert gradient() == [2, 4]


ALIASES = {
    "itself": lambda x: x,
    "view": lambda x: x[::-1],
    "from_dlpack": xp.from_dlpack,
    "to_numpy": interop.to_numpy,
    "to_torch": interop.to_torch,
    "np.asarray": np.asarray,
    "np.from_dlpack": np.from_dlpack,
    "torch.from_dlpack": torch.from_dlpack,
    "buffer": lambda x: np.frombuffer(memoryview(x)),
    "round trip": lambda x: xp.from_dlpack(interop.to_numpy(x)),
}


@pytest.mark.parametrize("alias_first", [True, False])
@pytest.mark.parametrize("alias_of", ALIASES.values(), ids=ALIASES)
def test_a_private_operand_overwritten_through_an_alias(alias_of, alias_first):
    x = xp.asarray([1.0, 2.0]) * 1
    alias = alias_of(x) if alias_first else None
    gradient = square_sum(x)
    alias = alias if alias_first else alias_of(x)
    if alias_of is np.from_dlpack and np.lib.NumpyVersion(np.__version__) < "2.3.0" and not alias.flags.writeable:
        pytest.skip("this NumPy makes every import read-only")
    alias[...] = 7
    assert (x.tolist(), gradient()) == ([7, 7], [2, 4])


def test_a_kept_result_and_a_kept_index_overwritten():
    x, index = xp.zeros(2), np.array([0, 0])
    with GradientTape() as tape:
        tape.watch(x)
        exponential = xp.exp(x)
        y = xp.sum(exponential[index])
    exponential *= 5
    index[:] = 1
    assert tape.gradient(y, x).tolist() == [2, 0]


def test_a_foreign_operand_that_changes_between_two_uses():
    scale, x = np.array([2.0]), xp.ones(1)
    with GradientTape() as tape:
        tape.watch(x)
        y = x * scale
        scale[0] = 3
        y = y + x * scale
    assert tape.gradient(y, x).tolist() == [5]


@pytest.mark.parametrize(("is_foreign", "copies"), [(False, 0), (True, 1)])
def test_an_operand_is_copied_only_if_others_can_write_and_only_once(is_foreign, copies):
    weight = xp.from_dlpack(np.eye(256)) if is_foreign else xp.ones((256, 256))
    state = xp.ones(256)
    before = pool_bytes()[0]
    with GradientTape() as tape:
        tape.watch(state)
        for _ in range(10):
            state = state @ weight.T
        assert round((pool_bytes()[0] - before) / weight.nbytes) == copies
