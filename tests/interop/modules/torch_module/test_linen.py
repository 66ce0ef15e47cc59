import pickle

import flax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import linen

import interop
from tests.interop.modules.torch_module.models import KEY, assert_close, gradients

ONES = torch.ones(100)


class ByArgument(linen.Module):
    @linen.compact
    def __call__(self, x, *, is_training):
        return linen.Dropout(0.5)(x, deterministic=not is_training)


class ByAttribute(linen.Module):
    training: bool | None = None

    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5)(x, deterministic=not self.training)


@flax.struct.dataclass
class Settings:
    deterministic: bool = False


class BySettings(linen.Module):
    settings: Settings

    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5)(x, deterministic=self.settings.deterministic)


class ByStream(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dropout(0.5)(x, deterministic=not self.has_rng("dropout"))


@pytest.mark.parametrize(
    ("model", "call", "starts_training"),
    [
        (ByArgument(), None, True),
        (ByArgument(), lambda model, x, train: model(x, is_training=train), True),
        (ByAttribute(), None, True),
        (ByAttribute(), lambda model, x: model(x), True),
        (ByAttribute(False), None, False),
        (BySettings(Settings()), None, True),
        (ByStream(), None, True),
        (linen.Dropout(0.5), None, True),
        (linen.Dropout(0.5), lambda model, x, train: model(x, not train), True),
        (linen.Dropout(0.5, deterministic=True, rng_collection="noise"), None, False),
        (linen.Sequential([ByAttribute(True)]), None, True),
    ],
)
def test_each_way_to_set_the_mode(model, call, starts_training):
    module = interop.torch_module(model, {}, call)
    assert module.training == starts_training == (not module(ONES).all())
    assert module.eval()(ONES).all()
    assert not torch.equal(module.train()(ONES), module(ONES))


def test_flags_that_disagree_stay_so_in_training():
    class Model(linen.Module):
        train: bool = True
        use_running_average: bool = True

        def __call__(self, x, inference="exact"):
            return self.train, self.use_running_average, inference

    module = interop.torch_module(Model(), {})
    assert (module(ONES), module.eval()(ONES)) == ((True, True, "exact"), (False, True, "exact"))


def test_a_flag_and_keys_from_the_caller_come_first():
    module = interop.torch_module(ByArgument(), {})
    assert module(ONES, is_training=False).all() and not module.eval()(ONES, is_training=True).all()
    expected = ByArgument().apply({}, ONES.numpy(), is_training=True, rngs={"dropout": KEY})
    assert module.train()(ONES, rngs={"dropout": KEY}).tolist() == expected.tolist()


def test_a_submodule_with_a_flag_has_its_own_mode():
    module = interop.torch_module(linen.Sequential([ByAttribute(True), ByAttribute(False)]), {})
    assert module.layers_0.training and not module.layers_1.training
    assert set(module(ONES).tolist()) == {0, 2} and set(module.train()(ONES).tolist()) == {0, 4}


def test_a_shared_submodule_stays_shared_in_both_modes(x):
    norm = linen.BatchNorm(use_running_average=False)
    model = linen.Sequential([norm, norm])
    module = interop.torch_module(model, model.init(KEY, x.numpy()))
    assert list(dict(module.named_parameters())) == ["layers_0.bias", "layers_0.scale"]
    assert_close(module.eval()(x), x)
    module.train()(x)
    assert module.layers_0.mean.all()


def test_a_model_that_asks_whether_its_statistics_are_mutable(x):
    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.BatchNorm(not self.is_mutable_collection("batch_stats"))(x)

    module = interop.torch_module(Model(), Model().init(KEY, x.numpy()))
    assert_close(module.eval()(x), x)
    assert_close(module.train()(x).mean(0), torch.zeros(3))


def test_a_stream_of_any_name_is_split_by_that_name():
    class Noise(linen.Module):
        @linen.compact
        def __call__(self, x, _):
            return x, linen.Dropout(0.5, rng_collection="noise")(x, False)

    model = linen.scan(Noise, split_rngs={"params": False, "noise": True}, length=2)()
    assert not torch.equal(*interop.torch_module(model, {}).eval()(ONES, None)[1])
    with pytest.raises(flax.errors.InvalidRngError):
        interop.torch_module(linen.scan(Noise, length=2)(), {})(ONES, None)


def test_a_cache_advances_in_eval_mode(x):
    model = linen.MultiHeadAttention(1, decode=True)
    variables = model.init(KEY, np.zeros((1, 6, 3), np.float32))
    module = interop.torch_module(model, variables).eval()
    for row in x[:3, None, None]:
        expected, cache = model.apply(variables, row.numpy(), mutable="cache")
        variables |= cache
        assert_close(module(row), interop.to_torch(expected))


def test_frozen_boxed_and_bound_variables(x):
    model = linen.Dense(2, kernel_init=linen.with_partitioning(linen.initializers.ones, (None, None)))
    variables = flax.core.freeze(model.init(KEY, x.numpy()))
    for module in (interop.torch_module(model, variables), interop.torch_module(model.bind(variables))):
        assert_close(gradients(module, module(x).sum()), gradients(module, (x @ module.kernel + module.bias).sum()))
        assert isinstance(module.jax_model()[1]["params"]["kernel"], linen.Partitioned)


def test_call_runs_another_method():
    model = linen.Embed(4, 3)
    module = interop.torch_module(model, model.init(KEY, jnp.zeros(1, int)), lambda model, i: model.attend(model(i)))
    assert_close(module(torch.tensor([1, 3])), module.embedding[[1, 3]] @ module.embedding.T)


def test_what_the_code_reads_is_guarded():
    settings = {"scale": 1}

    class Inner(linen.Module):
        def setup(self):
            self.offset = 0

        def __call__(self, x):
            return x * settings["scale"] + self.offset

    class Outer(linen.Module):
        @linen.compact
        def __call__(self, x):
            return Inner()(x)

    module = interop.torch_module(Outer(), {})
    assert module(torch.ones(())) == 1
    settings["scale"] = 2
    assert module(torch.ones(())) == 2


def test_mistakes(x):
    class Sower(linen.Dense):
        def __call__(self, x):
            self.sow("losses", "total", x.sum())
            return super().__call__(x)

    variables = Sower(2).init(KEY, x.numpy())
    for wrong in (None, variables["params"]):
        with pytest.raises(TypeError, match="what its `init` returned"):
            interop.torch_module(Sower(2), wrong)
    with pytest.raises(NotImplementedError, match="adds variables to the collection 'losses'"):
        interop.torch_module(Sower(2), variables)(x)
    assert interop.torch_module(Sower(2), {"params": variables["params"]})(x).shape == (6, 2)


def test_a_parameter_keeps_its_name_beside_another_collection():
    class Averaged(linen.Module):
        @linen.compact
        def __call__(self, x):
            return x * self.param("weight", lambda _: 2.0) + self.variable("average", "weight", lambda: 1.0).value

    module = interop.torch_module(Averaged(), Averaged().init(KEY, 1.0))
    assert module.get_parameter("weight") == 2 and module.get_buffer("weight_") == 1
    assert module(torch.tensor(3.0)) == 7


def test_statistics_without_parameters(x):
    norm = linen.BatchNorm(momentum=0.0, use_bias=False, use_scale=False)
    module = interop.torch_module(norm, norm.init(KEY, x.numpy(), False))
    module(x)
    torch.testing.assert_close(module.mean, x.mean(0))


@pytest.mark.parametrize(
    "lift",
    [
        lambda kind: linen.vmap(kind, in_axes=(0, None), variable_axes={}, split_rngs={}),
        lambda kind: linen.remat(kind, static_argnums=(2,)),
    ],
)
def test_a_lifted_model_takes_its_mode_by_position(lift):
    class Doubling(linen.Module):
        def __call__(self, x, train=False):
            return 2 * x if train else x

    model = lift(Doubling)()
    with pytest.raises(TypeError, match="cannot take `train` as a keyword"):
        interop.torch_module(model, {})(torch.ones(1))
    module = interop.torch_module(model, {}, lambda model, x, train: model(x, train))
    assert module(torch.ones(1)) == 2
    assert pickle.loads(pickle.dumps(module)).eval()(torch.ones(1)) == 1
