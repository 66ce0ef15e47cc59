"""What any `nn.Module` can do, for a model of each library."""

import copy
import functools
import gc
import io
import weakref

import equinox as eqx
import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

import interop
from tests.interop.modules.torch_module.models import (
    KEY,
    MOMENTUM,
    arguments_for,
    assert_close,
    evaluate_in_jax,
    gradients,
    in_torch,
    module_for,
    needs_nnx,
    running_mean,
)
from tests.isolation import run_isolated
from tests.two_processes import launch

built_once = functools.cache(module_for)  # its copies share what has been compiled


@pytest.fixture(params=["equinox", pytest.param("nnx", marks=needs_nnx), "linen"])
def library(request):
    return request.param


@pytest.fixture
def module(library):
    return copy.deepcopy(built_once(library))


@pytest.fixture
def with_dropout(library):
    return copy.deepcopy(built_once(library, 0.5))


def step(module, x, run=None):
    """The result, the gradients and the state after one seeded pass."""
    torch.manual_seed(1)
    result = (run or module)(x)
    module.zero_grad()
    result.square().sum().backward()
    return result, [parameter.grad for parameter in module.parameters()], list(module.buffers())


def test_names(library, module):
    kernel, scale = ("weight", "weight") if library == "equinox" else ("kernel", "scale")
    assert set(dict(module.named_parameters())) == {
        *(f"first.{kernel}", "first.bias", f"norm.{scale}", "norm.bias", f"last.{kernel}", "last.bias")
    }
    in_equinox = {"norm.batch_state_index.0", "norm.batch_state_index.1", "norm.batch_counter"}
    assert set(dict(module.named_buffers())) == (in_equinox if library == "equinox" else {"norm.mean", "norm.var"})


def test_values_and_gradients_are_those_of_the_same_network_in_torch(module, x):
    actual, expected = module(x), in_torch(module, x)
    assert_close(actual, expected)
    assert_close(gradients(module, actual.square().sum()), gradients(module, expected.square().sum()))


def test_statistics_move_once_for_each_call_and_only_in_training(module, x):
    first = module.first
    batch_mean = (x @ (first.weight.T if hasattr(first, "weight") else first.kernel) + first.bias).mean(0).detach()
    held = running_mean(module)
    (module(x) + module(x)).sum().backward()
    with torch.no_grad():
        module(x)
    module.eval()(x)
    assert_close(held, (1 - MOMENTUM**3) * batch_mean)
    assert not held.requires_grad


def test_a_backward_pass_sees_the_statistics_that_its_forward_pass_found(library, x):
    module = module_for(library, width=5000)  # too large for a bridge to copy
    module(x)
    expected = gradients(module, module.eval()(x).sum())
    loss = module(x).sum()
    module.train()(x + 1)
    assert_close(gradients(module, loss), expected)


def test_training_and_the_way_back(library, x):
    arguments = arguments_for(library)
    before = [np.array(leaf) for leaf in jax.tree.leaves(arguments[:2]) if getattr(leaf, "dtype", None) == np.float32]
    module = interop.torch_module(*arguments)
    optimizer, losses = torch.optim.Adam(module.parameters(), 0.05), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append((module(x) - x[:, :2]).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 10

    expected, returned = module.eval()(x), module.jax_model()
    for tensor in module.state_dict().values():
        tensor.zero_()
    assert_close(interop.to_torch(evaluate_in_jax(library, returned, x.numpy())), expected)
    after = [leaf for leaf in jax.tree.leaves(arguments[:2]) if getattr(leaf, "dtype", None) == np.float32]
    assert before and all(np.array_equal(old, new) for old, new in zip(before, after, strict=True))


def test_masks_are_fresh_and_follow_the_seed(with_dropout, x):
    torch.manual_seed(3)
    first, second = with_dropout(x), with_dropout(x)
    torch.manual_seed(3)
    assert torch.equal(with_dropout(x), first) and torch.equal(with_dropout(x), second)
    assert not torch.equal(first, second)


def test_the_backward_pass_has_the_forward_pass_s_mask(with_dropout, x):
    """The result is linear in the last layer's parameters, with the masked activations as coefficients."""
    loss = with_dropout(x).sum()
    with_dropout(x)
    last = list(with_dropout.last.parameters())
    for create_graph in (True, False):
        found = torch.autograd.grad(loss, last, create_graph=create_graph)
        assert_close(sum((gradient * weight).sum() for gradient, weight in zip(found, last, strict=True)), loss)


def test_a_call_that_is_not_random_leaves_the_generator_alone(module, with_dropout, x):
    state = torch.get_rng_state()
    module(x)
    with_dropout.eval()(x)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_parent_sets_the_mode(with_dropout, x):
    parent = nn.Sequential(nn.Identity(), with_dropout).eval()
    assert torch.equal(parent(x), parent(x))
    parent.train()
    assert not torch.equal(parent(x), parent(x))


def test_a_submodule_has_its_own_mode(library, with_dropout, x):
    with_dropout.norm.eval()
    if library == "linen":
        with pytest.raises(NotImplementedError, match="norm is in another mode than its parent"):
            with_dropout(x)
    else:
        assert not torch.equal(with_dropout(x), with_dropout(x))
        assert not running_mean(with_dropout).any()


def test_frozen_parameters(module, x):
    module.first.requires_grad_(False)
    module(x).sum().backward()
    assert module.first.bias.grad is None and module.last.bias.grad.tolist() == [6, 6]
    assert not module.requires_grad_(False)(x).requires_grad


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict(module, x, assign):
    other = copy.deepcopy(module)
    with torch.no_grad():
        other.first.bias += 1
        other(x)
    if assign:
        module.to("meta")
    module.load_state_dict(copy.deepcopy(other.state_dict()), assign=assign)
    assert_close(step(module, x), step(other, x))


def test_other_dtypes(module, x):
    expected = in_torch(module, x)
    result, found, _ = step(copy.deepcopy(module).to(torch.bfloat16), x.bfloat16())
    assert {result.dtype, *(gradient.dtype for gradient in found)} == {torch.bfloat16}
    torch.testing.assert_close(result.float(), expected, atol=0.1, rtol=0.05)
    with pytest.raises(BufferError, match="x64"):
        module.double()(x.double())
    with jax.enable_x64(True):
        torch.testing.assert_close(module(x.double()), in_torch(module, x.double()), atol=1e-12, rtol=1e-12)


def test_a_copy_is_independent(module, x):
    duplicate = copy.deepcopy(module)
    step(duplicate, x)
    assert running_mean(duplicate).any() and not running_mean(module).any()
    assert module.first.bias.grad is None


def test_save_and_load(with_dropout, x):
    saved = io.BytesIO()
    torch.save(with_dropout, saved)
    saved.seek(0)
    assert_close(step(torch.load(saved, weights_only=False), x), step(with_dropout, x))


def test_functional_call(module, x):
    other = copy.deepcopy(module)
    with torch.no_grad():
        other.last.bias += 1
    tensors = copy.deepcopy(other.state_dict())
    assert_close(torch.func.functional_call(module, tensors, x), other(x))
    assert_close(tensors, other.state_dict())
    assert not running_mean(module).any()


def test_per_sample_gradients(with_dropout, x):
    module = with_dropout.eval()

    def loss(parameters, row):
        return torch.func.functional_call(module, parameters, row[None]).square().sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(dict(module.named_parameters()), x)
    assert_close({name: rows.sum(0) for name, rows in found.items()}, gradients(module, module(x).square().sum()))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint(with_dropout, x, use_reentrant):
    def block(x, module=with_dropout):
        return nn.functional.dropout(module(x)).tanh()

    x.requires_grad_()
    plain = copy.deepcopy(with_dropout)
    recomputed = step(with_dropout, x, functools.partial(checkpoint, block, use_reentrant=use_reentrant))
    assert_close(recomputed, step(plain, x, functools.partial(block, module=plain)))


def test_compile(with_dropout, x):
    torch.compiler.reset()
    plain = copy.deepcopy(with_dropout)
    compiled = torch.compile(with_dropout, fullgraph=torch.__version__ >= "2.13", backend="aot_eager")
    for is_training in (True, True, False):
        assert_close(step(compiled.train(is_training), x), step(plain.train(is_training), x))
    assert not torch.equal(compiled.train()(x), compiled(x))


@pytest.mark.base_only  # DDP sees ordinary parameters and gradients, which every set checks
def test_distributed_data_parallel():
    launch("tests.interop.modules.torch_module.ddp_worker")


def test_a_parametrization(x):
    module = copy.deepcopy(built_once("linen"))
    parametrize.register_parametrization(module.last, "kernel", nn.Softplus())
    assert_close(gradients(module, module(x).square().sum()), gradients(module, in_torch(module, x).square().sum()))


def test_what_would_have_no_effect_raises(x):
    module = copy.deepcopy(built_once("equinox"))
    with pytest.raises(NotImplementedError, match="runs as a whole"):
        module.first(x)
    with pytest.raises(NotImplementedError, match="hooks would never run"):
        module.first.register_forward_hook(print)
    module.first.bias = None
    with pytest.raises(TypeError, match=r"first\.bias has been set to None"):
        module(x)
    module.last = nn.Linear(8, 2)
    with pytest.raises(TypeError, match="last has been replaced by a Linear"):
        module(x)


def test_a_dropped_module_frees_its_tensors(x):
    module = copy.deepcopy(built_once("equinox"))
    step(module, x)
    references = [weakref.ref(tensor) for tensor in (*module.parameters(), *module.buffers())]
    del module
    gc.collect()
    assert not any(reference() is not None for reference in references)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((jax.nn.tanh,), "use jax_function for a function"), ((nn.Linear,), "the class Linear"), ((0, None, 1), "`call`")],
)
def test_other_things_are_refused(arguments, message):
    with pytest.raises(TypeError, match=message):
        interop.torch_module(*arguments)


def test_a_saved_module_loads_in_a_process_that_has_no_flax(tmp_path, monkeypatch, x):
    """Its class is in `__main__`, as in a script."""

    class Net(eqx.Module):
        mlp: eqx.nn.MLP

    Net.__module__, Net.__qualname__ = "__main__", "Net"
    monkeypatch.setattr("__main__.Net", Net, raising=False)
    module = interop.torch_module(Net(eqx.nn.MLP(3, 2, 4, 1, key=KEY)), call=lambda net, x: jax.vmap(net.mlp)(x))
    torch.save((module, x, module(x)), tmp_path / "module.pt")
    run_isolated(f"""
        import sys
        sys.modules["flax"] = None
        import interop
        assert not {{"torch", "jax", "equinox"}} & sys.modules.keys()
        import equinox, torch
        class Net(equinox.Module):
            mlp: equinox.nn.MLP
        module, x, expected = torch.load({str(tmp_path / "module.pt")!r}, weights_only=False)
        assert torch.equal(module(x), expected)
    """)
