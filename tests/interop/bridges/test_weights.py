"""A write to a function's own weights between its two passes gives the right gradient or an error."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import autodiff
import tensor as xp
from interop import jax_function, tensor_function, torch_function
from interop.bridges.core import receipts

VALUES = [1.0, 2.0]


def through_data(weight):
    weight.data.neg_()


def through_numpy(weight):
    weight.detach().numpy()[:] = weight.detach().numpy()[::-1].copy()


def by_new_data(weight):
    weight.data = -weight.data


def pull_back_in_jax(f):
    _, pull_back = jax.vjp(f, jnp.zeros(2))
    return lambda: pull_back(jnp.ones(2))[0]


def pull_back_in_jit(f):
    _, pull_back = jax.block_until_ready(jax.jit(lambda x: jax.vjp(f, x))(jnp.zeros(2)))
    return lambda: jax.jit(lambda pull_back: pull_back(jnp.ones(2))[0])(pull_back).block_until_ready()


def pull_back_on_tape(f):
    _, pull_back = autodiff.vjp(f, xp.zeros(2, dtype=xp.float32))
    return lambda: pull_back(xp.ones(2, dtype=xp.float32))[0]


def pull_back_in_torch_through_jax(f):
    x = torch.zeros(2, requires_grad=True)
    y = jax_function(f)(x)
    return lambda: torch.autograd.grad(y.sum(), x)[0]


CALLERS = [pull_back_in_jax, pull_back_in_jit, pull_back_on_tape, pull_back_in_torch_through_jax]


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize("write", [through_data, through_numpy, by_new_data])
@pytest.mark.parametrize("start", CALLERS)
def test_a_write_that_torch_does_not_count_is_an_error(start, write):
    weight = torch.tensor(VALUES)
    f = torch_function(lambda x: x * weight)
    assert start(f)().tolist() == VALUES
    finish = start(f)
    write(weight)
    with pytest.raises(Exception, match="modified in place"):
        finish()
    assert start(f)().tolist() == weight.tolist()


@pytest.mark.usefixtures("kept_or_rerun")
@pytest.mark.parametrize("start", [pull_back_in_jit, pull_back_in_torch_through_jax])
def test_a_tensor_functions_weight(start):
    weight = xp.asarray(VALUES, dtype=xp.float32)
    finish = start(tensor_function(lambda x: x * weight))
    np.asarray(weight)[:] *= -1
    with contextlib.nullcontext() if receipts.MAX_KEPT_GRAPHS else pytest.raises(Exception, match="modified in place"):
        assert finish().tolist() == VALUES


def test_memory_that_was_no_weight_when_the_function_was_watched():
    array, holder = np.float32(VALUES), [earlier := torch.ones(2)]
    f = torch_function(lambda x: x * torch.from_numpy(array) * holder[0])
    pull_back_in_jax(f)()
    holder[0] = earlier * 2
    finish = pull_back_in_jax(f)
    array *= -1
    holder[0].data.zero_()
    assert finish().tolist() == [2, 4]


def test_a_function_with_weights_may_use_torch_func():
    weight = torch.tensor(VALUES)
    f = torch_function(torch.func.grad(lambda x: (x * x * weight).sum()))
    assert pull_back_in_jax(f)().tolist() == [2, 4]


def test_watching_a_weight_leaves_it_resizable():
    weight = torch.tensor(VALUES)
    pull_back_in_jax(torch_function(lambda x: x * weight))()
    assert weight.resize_(1000).shape == (1000,)


def test_a_sparse_weight_that_is_written_to():
    matrix = torch.tensor(VALUES).diag().to_sparse()
    finish = pull_back_in_jax(torch_function(lambda x: torch.sparse.mm(matrix, x[:, None])[:, 0]))
    matrix.values().data.mul_(5)
    assert finish().tolist() == VALUES


def test_a_cache_may_be_replaced_between_the_passes():
    cache = [torch.tensor(VALUES)]
    finish = pull_back_in_jax(torch_function(lambda x: x * cache[0][:2]))
    cache[0] = torch.tensor([*VALUES, 3.0])
    assert finish().tolist() == VALUES


@pytest.mark.usefixtures("kept_or_rerun")
def test_a_weight_that_is_transposed_in_place():
    weight = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    finish = pull_back_in_jax(torch_function(lambda x: weight @ x))
    weight.t_()
    with pytest.raises(RuntimeError, match="modified in place"):
        finish()


@pytest.mark.usefixtures("kept_or_rerun")
def test_a_parameter_that_has_replaced_the_watched_one():
    layer = torch.nn.Linear(2, 2, bias=False)
    f = torch_function(layer)
    pull_back_in_jax(f)()
    layer.load_state_dict({"weight": torch.tensor(VALUES).diag()}, assign=True)
    assert pull_back_in_jax(f)().tolist() == VALUES
    finish = pull_back_in_jax(f)
    through_data(layer.weight)
    with pytest.raises(RuntimeError, match="modified in place"):
        finish()


@pytest.mark.parametrize("start", CALLERS)
def test_an_op_that_saves_a_tensor_before_it_fills_it(start):
    bias = torch.tensor([-1.0, 1.0])
    f = torch_function(lambda x: torch.nn.functional.rrelu(x + bias, 0.25, 0.25, training=True))
    assert start(f)().tolist() == [0.25, 1]


def test_a_function_may_overwrite_what_it_has_just_used():
    buffer, array = torch.ones(2), np.ones(2, np.float32)

    def function(x):
        result = x * buffer * torch.from_numpy(array)
        buffer.data.add_(1)
        array[:] += 1
        return result

    finish = pull_back_in_jax(torch_function(function))
    assert finish().tolist() == ((buffer - 1) * torch.from_numpy(array - 1)).tolist()
