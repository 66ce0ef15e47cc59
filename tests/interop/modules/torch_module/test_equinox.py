import pickle
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import interop
from tests.interop.modules.torch_module.models import KEY, EquinoxNet, assert_close, over_rows


class Holder(eqx.Module):
    held: object

    def __call__(self, x, scale=1.0):
        return scale * x * sum(leaf.sum() for leaf in jax.tree.leaves(self.held))


class Counter(eqx.Module):
    index: eqx.nn.StateIndex

    def __call__(self, x, context):
        count = context.get(self.index)
        return x * count, context.set(self.index, count + 1)


def test_a_shared_weight_is_one_parameter_with_both_gradients(x):
    layers = eqx.nn.Linear(3, 3, False, key=KEY), eqx.nn.Linear(3, 3, False, key=KEY)
    shared = eqx.nn.Shared(layers, lambda layers: layers[1].weight, lambda layers: layers[0].weight)
    module = interop.torch_module(shared, call=lambda shared, x: shared()[1](shared()[0](x)))
    (weight,) = module.parameters()
    expected = torch.autograd.grad((weight @ weight @ x[0]).sum(), weight)
    assert_close(torch.autograd.grad(module(x[0]).sum(), weight), expected)


def test_one_array_at_two_leaves_is_two_parameters_as_for_optax():
    first, second = interop.torch_module(Holder([jnp.ones(2)] * 2)).parameters()
    assert not interop.shares_memory(first, second)


def test_kinds_of_leaves_and_names_that_torch_forbids():
    held = {"a.b": np.ones(2, np.float32), "a_b": jnp.ones(()), "type": jnp.arange(3), "z": jnp.ones(1, jnp.complex64)}
    module = interop.torch_module(Holder(held))
    assert list(dict(module.named_parameters())) == ["held.a_b", "held.a_b_", "held.z"]
    assert list(dict(module.named_buffers())) == ["held.type_"]
    assert module(torch.ones(())) == 7
    assert module.jax_model().held.keys() == held.keys()
    with pytest.raises(KeyError, match="no -1 here"):
        module.held[-1]


def test_arguments_and_results_are_nests():
    def call(model, batch, /, *, scale, seed, weights):
        return {"y": model(batch["x"], scale) + seed + weights, "name": "y", "rest": None}

    module = interop.torch_module(Holder(jnp.ones(2)), call=call)
    for scale in (1.0, 2.0, 3.0):
        result = module({"x": torch.ones(())}, scale=scale, seed=1, weights=np.float32(2))
        assert result == {"y": 2 * scale + 3, "name": "y", "rest": None}


def test_state_that_is_still_in_the_model_and_under_another_name():
    module = interop.torch_module(Counter(eqx.nn.StateIndex(jnp.zeros((), jnp.int32))))
    assert not list(module.parameters())
    assert [module(torch.ones(())).item() for _ in range(3)] == [0, 1, 2]
    model, state = module.jax_model()
    assert state.get(model.index) == 3


@pytest.mark.parametrize("shape", [(), (2,)])
def test_weak_types_stay_weak(shape):
    module = interop.torch_module(Holder(jnp.full(shape, 2.0)), call=lambda model, x: model.held * x)
    result = module(torch.full(shape, 3, dtype=torch.bfloat16))
    result.sum().backward()
    assert result.dtype == torch.bfloat16 and (result == 6).all() and (module.held.grad == 3).all()
    model = Counter(eqx.nn.StateIndex(jnp.full(shape, 0.0)))
    module = interop.torch_module(model, call=lambda model, x, state: (x, state.set(model.index, jnp.full(shape, 1.0))))
    module(result)
    assert (module.index == 1).all()


def compile_as_inductor(function):
    """The graph is split as Inductor does it, with no C++ compiler."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.debugging import boxed_nop
    from torch._inductor.compile_fx import partition_fn

    backend = aot_autograd(fw_compiler=boxed_nop, partition_fn=partition_fn, keep_inference_input_mutations=True)
    return torch.compile(function, fullgraph=True, backend=backend)


@pytest.mark.needs("torch", "2.13")
def test_a_backward_pass_sees_the_state_that_its_forward_pass_found_or_refuses_to_rerun():
    """The state is too large for a bridge to copy."""
    module = interop.torch_module(Counter(eqx.nn.StateIndex(jnp.ones(5000))))
    compiled = compile_as_inductor(module)
    x = torch.ones(5000, requires_grad=True)
    (compiled(x) + compiled(x)).sum().backward()
    assert (x.grad == 1 + 2).all() and (module.index == 3).all()

    runs = [partial(checkpoint, run, use_reentrant=flag) for run in (module, compiled) for flag in (False, True)]
    for run in (*runs, compile_as_inductor(lambda x: checkpoint(module, x, use_reentrant=False))):
        result = run(x)
        with pytest.raises(RuntimeError, match="depends on index, which each call changes"):
            result.sum().backward()


def test_a_key_in_the_state_advances():
    def draw(model, x, state):
        key, used = jax.random.split(state.get(model.index))
        return x * jax.random.uniform(used), state.set(model.index, key)

    model = Counter(eqx.nn.StateIndex(KEY))
    module, state = interop.torch_module(model, call=draw), eqx.nn.State(model)
    for _ in range(2):
        expected, state = draw(model, 1.0, state)
        assert module(torch.ones(())).item() == expected
    assert module.jax_model()[1].get(model.index) == state.get(model.index)


def test_a_model_starts_in_the_modes_that_it_came_in():
    x, dropout = torch.ones(100), eqx.nn.Dropout(0.5)
    module = interop.torch_module(eqx.nn.inference_mode(dropout))
    assert not module.training and module(x).all() and not module.train()(x).all()
    module = interop.torch_module(eqx.nn.Sequential([dropout, eqx.nn.inference_mode(dropout)]))
    assert (module.training, module.layers[0].training, module.layers[1].training) == (True, True, False)
    assert set(module(x).tolist()) == {0, 2} and set(module.train()(x).tolist()) == {0, 4}


def test_flags_that_are_static_or_arguments():
    class Flagged(eqx.Module):
        inference: bool = eqx.field(static=True)

        def __call__(self, x, train=False):
            return x + 10 * self.inference + train

    model = Flagged(False)
    module, zero = interop.torch_module(model), torch.zeros(())
    assert (module(zero), module(zero, False), module.eval()(zero), module(zero, train=True)) == (1, 0, 10, 11)
    assert model.inference is False


def test_an_argument_that_would_override_a_layer_s_mode():
    def call(model, x, key, inference):
        return model.held(x, key=key, inference=inference)

    module = interop.torch_module(Holder(eqx.nn.Dropout(0.5)), call=call)
    module.held.eval()
    with pytest.raises(NotImplementedError, match="argument `inference` may override"):
        module(torch.ones(100))
    assert module.eval()(torch.ones(100)).all()


def test_the_user_s_own_key_is_used():
    module, x = interop.torch_module(eqx.nn.Dropout(0.5)), torch.ones(100)
    assert module(x, key=KEY).tolist() == eqx.nn.Dropout(0.5)(x.numpy(), key=KEY).tolist()


def test_in_eval_mode_only_a_required_key_is_supplied():
    def noisy(model, x, key=None):
        return x if key is None else x + jax.random.uniform(key)

    module, zero = interop.torch_module(Holder(()), call=noisy), torch.zeros(())
    assert module(zero) != 0 and module.eval()(zero) == 0
    module = interop.torch_module(Holder(()), call=lambda model, x, key: noisy(model, x, key)).eval()
    assert module(zero) != module(zero)


def test_vmap_asks_how_to_be_random():
    module, x = interop.torch_module(eqx.nn.Dropout(0.5)), torch.ones(2, 100)
    assert torch.equal(*torch.vmap(module, randomness="same")(x))
    assert not torch.equal(*torch.vmap(module, randomness="different")(x))


def test_what_the_code_reads_is_guarded():
    settings = {"inner": 1, "outer": 1}

    class Scaled(eqx.Module):
        def __call__(self, x):
            return x * settings["inner"]

    module = interop.torch_module(Holder([Scaled()]), call=lambda model, x: model.held[0](x) * settings["outer"])
    assert module(torch.ones(())) == 1
    settings["inner"] = 2
    assert module(torch.ones(())) == 2
    settings["outer"] = 3
    assert module(torch.ones(())) == 6


def test_mistakes(x):
    model, state = eqx.nn.make_with_state(EquinoxNet)(0.0, 4)
    with pytest.raises(TypeError, match=r"torch_module\(model, state\)"):
        interop.torch_module(model)
    with pytest.raises(TypeError, match=r"eqx\.nn\.State, not a function"):
        interop.torch_module(model, over_rows)
    with pytest.raises(ValueError, match=r"no entry for norm\."):
        interop.torch_module(model, eqx.nn.State(()))
    with pytest.raises(TypeError, match="must take `state`"):
        interop.torch_module(model, state, lambda model, x: x)(x)
    with pytest.raises(TypeError, match=r"must return \(result, state\)"):
        interop.torch_module(model, state, lambda model, x, state: x)(x)
    with pytest.raises(TypeError, match="weight has no values"):
        interop.torch_module(eqx.filter_eval_shape(eqx.nn.Linear, 2, 2, key=KEY))
    with pytest.raises(TypeError, match="has no __call__"):
        interop.torch_module(Counter(eqx.nn.StateIndex(0)).index, call=None)(x)


@pytest.mark.parametrize("decorate", [eqx.filter_jit, eqx.filter_checkpoint])
def test_a_transformed_method_gets_the_mode_and_a_transformed_model_is_refused(decorate):
    class Doubling(eqx.Module):
        @decorate
        def __call__(self, x, train=False):
            return 2 * x if train else x

    module = interop.torch_module(Doubling())
    assert module(torch.ones(())) == 2 and module.eval()(torch.ones(())) == 1
    with pytest.raises(TypeError, match="the model itself"):
        interop.torch_module(decorate(eqx.nn.Dropout()))


def test_a_static_method():
    class Negating(eqx.Module):
        __call__ = staticmethod(lambda x: -x)

    assert interop.torch_module(Negating())(torch.ones(())) == -1


def test_arguments_that_do_not_fit(x):
    model = Counter(eqx.nn.StateIndex(jnp.ones(())))
    with pytest.raises(TypeError, match=r"Counter.__call__\(self, x, context\): too many"):
        interop.torch_module(model)(x, x, x)
    with pytest.raises(TypeError, match="lacks x and context"):
        interop.torch_module(model)()
    with pytest.raises(TypeError, match="pass the arguments after it by keyword"):
        interop.torch_module(model, call=lambda model, x, state, mask: model(x * mask, state))(x, x)


def test_a_class_that_would_not_load_is_not_saved():
    class Local(Holder):
        pass

    with pytest.raises((AttributeError, pickle.PicklingError), match="local object"):
        pickle.dumps(interop.torch_module(Local(jnp.ones(2))))
