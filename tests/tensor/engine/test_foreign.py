"""An op never ends torch's graph without a word."""

import operator

import pytest
import torch
from torch.autograd import forward_ad

import autodiff
import interop
import tensor as xp

MIXED_CALLS = {
    "parameter * x": lambda parameter, x: parameter * x,
    "x @ parameter": lambda parameter, x: x @ parameter,
    "x += parameter": lambda parameter, x: operator.iadd(x, parameter),
    "x[...] = parameter": lambda parameter, x: operator.setitem(x, ..., parameter),
    "a computed tensor": lambda parameter, x: x + parameter.exp(),
    "alone": lambda parameter, x: xp.sum(parameter),
    "concat": lambda parameter, x: xp.concat([x, parameter]),
    "where": lambda parameter, x: xp.where(x > 0, parameter, 0),
    "einsum": lambda parameter, x: xp.einsum("i,i", x, parameter),
    "layer_norm": lambda parameter, x: xp.nn.layer_norm(x, parameter),
    "full": lambda parameter, x: xp.full(2, parameter[0]),
}


@pytest.mark.parametrize("call", MIXED_CALLS.values(), ids=MIXED_CALLS)
def test_an_operand_that_torch_is_differentiating_is_refused(call):
    parameter, x = torch.nn.Parameter(torch.ones(2)), xp.ones(2, dtype=xp.float32)
    with pytest.raises(RuntimeError, match=r"detach\(\).*to_tensor.*tensor_function"):
        call(parameter, x)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="detach"):
        call(forward_ad.make_dual(torch.ones(2), torch.ones(2)), x)
    assert x.tolist() == [1, 1]
    call(parameter.detach(), x)
    with torch.no_grad():
        call(parameter, x)


def test_what_has_no_gradient_to_lose_takes_such_an_operand():
    parameter = torch.nn.Parameter(torch.tensor([1.0, 3.0]))
    assert (parameter > xp.full(2, 2.0)).tolist() == [False, True]
    assert (xp.argmax(parameter).item(), xp.any(xp.isnan(parameter)).item()) == (1, False)
    assert xp.zeros_like(parameter).dtype == xp.result_type(parameter) == xp.float32


def test_conversions_and_transforms_take_its_values():
    parameter = torch.nn.Parameter(torch.tensor([1.0, 3.0]))
    for convert in (xp.asarray, xp.from_dlpack, interop.to_tensor, autodiff.stop_gradient):
        assert convert(parameter).tolist() == [1, 3]
    assert xp.asarray([parameter[0], parameter[1]]).tolist() == [1, 3]
    assert autodiff.grad(lambda x: xp.sum(x * x))(parameter).tolist() == [2, 6]
    assert autodiff.jvp(xp.square, (parameter,), (parameter,))[1].tolist() == [2, 18]


def test_a_static_parameter_cannot_hide_a_gradient():
    with pytest.raises(TypeError, match="gradient"):
        autodiff.grad(lambda eps: xp.nn.layer_norm(xp.arange(3.0), eps=eps)[0])(0.1)
