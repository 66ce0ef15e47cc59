"""Ops and gradients on a Tensor whose memory is a GPU's."""

import itertools

import numpy as np
import pytest

import autodiff
import interop
import tensor as xp

pytestmark = pytest.mark.gpu
LIBRARIES = ["torch", "jax", "cupy"]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("wrap", [lambda function: function, autodiff.jit], ids=["eager", "jit"])
def test_the_tape_stays_on_the_device(library, wrap, make, barriers):
    def loss(x):
        y = x * x
        y[0] = y[1]
        return xp.sum(y)

    x = xp.from_dlpack(make(library))
    gradient = wrap(autodiff.grad(loss))(x)
    assert (gradient.device, gradient.tolist(), barriers) == (x.device, [0, 4, 4, 6, 8, 10], [])
    with pytest.raises(ValueError, match="device"):
        x + xp.asarray(np.ones(6, "f"))


@pytest.mark.parametrize("library", LIBRARIES)
def test_64_bits_stay_64_bits(library, make):
    single, double = xp.from_dlpack(make(library, [1])), xp.from_dlpack(make(library, [1e300], "float64"))
    assert (double * 2).tolist() == [2e300]
    assert (single + double).tolist() == [1e300]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(LIBRARIES, 2)))
def test_operands_from_two_libraries(first, second, make):
    left, right = xp.from_dlpack(make(first, [1, 2, 3])), xp.from_dlpack(make(second)[::2])
    assert interop.to_numpy(left * right).tolist() == [0, 4, 12]


def test_a_gradient_does_not_stop_the_host(gpu, make):
    x, step = xp.from_dlpack(make("torch")), autodiff.grad(lambda x: xp.sum(xp.tanh(x) * x))
    step(x)
    with gpu.forbidding_host_waits():
        step(x)
