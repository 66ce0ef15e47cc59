import jax
import jax.numpy as jnp
import pytest
import torch

import interop
from tests.interop.modules.torch_module.models import KEY, assert_close, gradients, needs_nnx, nnx

pytestmark = needs_nnx


def model_with(**attributes):
    model = type("Model", (nnx.Module,), {})()
    for name, value in attributes.items():
        setattr(model, name, value if isinstance(value, bool) else nnx.data(value))
    return model


def linear():
    return nnx.Linear(3, 3, use_bias=False, rngs=nnx.Rngs(0))


def test_shared_layers_and_variables_appear_once_and_stay_shared(x):
    layer, other = linear(), linear()
    other.kernel = layer.kernel
    module = interop.torch_module(nnx.Sequential(layer, layer, other))
    ((name, kernel),) = module.named_parameters()
    assert name == "layers.0.kernel"
    assert_close(gradients(module, module(x).sum()), gradients(module, (x @ kernel @ kernel @ kernel).sum()))
    layers = module.jax_model().layers
    assert layers[0] is layers[1] and layers[0].kernel is layers[2].kernel


def test_the_model_is_a_snapshot_and_is_never_written_to(x):
    model = nnx.Sequential(nnx.Dropout(0.5, rngs=nnx.Rngs(0)), linear())
    graph, module = nnx.graphdef(model), interop.torch_module(model)
    module(x)
    expected = module.eval()(x)
    module.jax_model().train()
    assert nnx.graphdef(model) == graph and model.layers[0].rngs.count[...] == 0
    model.layers[1].kernel[...] *= 2
    model.layers.append(jnp.tanh)
    assert_close(module(x[:2]), expected[:2])


def test_layers_in_a_scan_get_their_own_masks_unless_their_key_is_broadcast():
    def call(model, x):
        return nnx.scan(lambda _, layer: (None, layer(x)))(None, model)[1]

    def stacked(keys):
        return interop.torch_module(nnx.vmap(lambda key: nnx.Dropout(0.5, rngs=nnx.Rngs(key)))(keys), call=call)

    assert not torch.equal(*stacked(jax.random.split(KEY))(torch.ones(100)))
    assert torch.equal(*stacked(jnp.stack([KEY, KEY]))(torch.ones(100)))


def test_streams_as_an_argument():
    module, x = interop.torch_module(nnx.Dropout(0.5)), torch.ones(100)
    assert not torch.equal(module(x), module(x)) and module.eval()(x).all()


def test_a_model_s_own_train_method_is_used():
    class Frozen(nnx.Sequential):
        def train(self):
            self.eval()

    assert interop.torch_module(Frozen(nnx.Dropout(0.5, rngs=nnx.Rngs(0)))).train()(torch.ones(100)).all()


def test_a_flag_that_nnx_does_not_know():
    module = interop.torch_module(model_with(training=False), call=lambda model, x: x + model.training)
    assert (module(torch.zeros(())), module.train()(torch.zeros(()))) == (0, 1)


def test_the_mode_of_layers_in_a_plain_list():
    model = model_with(layers=[nnx.Dropout(0.5, rngs=nnx.Rngs(0))])
    module = interop.torch_module(model, call=lambda model, x: model.layers[0](x))
    assert not module(torch.ones(100)).all()
    module.layers.eval()
    assert module(torch.ones(100)).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_transforms_in_the_model_do_not_count_as_writes(x, axis):
    def call(layers, x):
        step = nnx.remat(nnx.jit(lambda x, layer: layer(x)))
        return nnx.scan(step, in_axes=(nnx.Carry, axis), out_axes=nnx.Carry)(x, layers)

    module = interop.torch_module(nnx.vmap(linear, out_axes=axis, axis_size=2)(), call=call)
    penalty = module.kernel.square().sum()  # its backward pass would raise after a write
    first, second = module.kernel.unbind(axis)
    expected = gradients(module, (x @ first @ second).sum() + module.kernel.square().sum())
    assert_close(gradients(module, module(x).sum() + penalty), expected)


def test_one_layer_that_is_copied_into_another(x):
    def call(model, x):
        nnx.update(model.layers[1], nnx.state(model.layers[0]))
        return x

    module = interop.torch_module(nnx.Sequential(linear(), linear()), call=call)
    module.layers[0].kernel.data.fill_(2)
    module(x)
    assert (module.layers[1].kernel == 2).all()


def test_a_layer_that_assigns_to_its_parameter():
    rngs, x = nnx.Rngs(0), torch.randn(2, 70)
    model = nnx.SpectralNorm(nnx.Linear(70, 70, rngs=rngs), rngs=rngs)
    module = interop.torch_module(model)
    for _ in range(2):
        expected = nnx.grad(lambda model: jnp.square(model(x.numpy())).sum())(model)
        found = gradients(module, module(x).square().sum())
        assert_close(found["layer_instance.kernel"], interop.to_torch(expected["layer_instance"]["kernel"][...]))
        assert_close(module.layer_instance.kernel.data, interop.to_torch(model.layer_instance.kernel[...]))


def test_a_cache_advances_in_eval_mode(x):
    model = nnx.MultiHeadAttention(1, 3, decode=True, rngs=nnx.Rngs(0))
    model.init_cache((1, 6, 3))
    module = interop.torch_module(model).eval()
    for row in x[:3, None, None]:
        assert_close(module(row), interop.to_torch(model(row.numpy())))
    assert module.cache_index == 3


@pytest.mark.filterwarnings("ignore:Using 'Module.sow")
def test_other_variables_and_bare_arrays_are_buffers():
    def call(model, x):
        model.count.set_value(model.count.get_value() + 1)
        model.total = model.total + x
        model.sow(nnx.Intermediate, "seen", x)
        return model.seen.get_value()[0] * model.count.get_value()

    module = interop.torch_module(model_with(count=nnx.Variable(0), total=jnp.zeros(())), call=call)
    assert [module(torch.tensor(2.0)).item() for _ in range(2)] == [2, 4]
    assert dict(module.named_buffers()) == {"count": 2, "total": 4}


def test_changes_that_would_be_lost_raise(x):
    for name, value in {"calls": lambda x: 1, "cache": nnx.Cache}.items():
        module = interop.torch_module(linear(), call=lambda model, x, n=name, v=value: setattr(model, n, v(x)))
        with pytest.raises(NotImplementedError, match="would be lost"):
            module(x)
    for value in (jnp.zeros((), int), jnp.zeros(2)):
        model = model_with(total=nnx.Variable(jnp.zeros(2, int)))
        with pytest.raises(ValueError, match=r"changes total from int32\[2\]"):
            interop.torch_module(model, call=lambda model, x, v=value: model.total.set_value(v))(x)


def test_what_the_code_reads_is_guarded():
    settings = {"scale": 1}

    class Scaled(nnx.Module):
        def __call__(self, x):
            return x * settings["scale"]

    module = interop.torch_module(nnx.Sequential(Scaled()))
    assert module(torch.ones(())) == 1
    settings["scale"] = 2
    assert module(torch.ones(())) == 2


def test_mistakes():
    with pytest.raises(TypeError, match="holds its own variables"):
        interop.torch_module(linear(), nnx.state(linear()))
    with pytest.raises(TypeError, match="kernel has no values"):
        interop.torch_module(nnx.eval_shape(linear))
    with pytest.raises(TypeError, match="kernel has no values"):
        jax.jit(interop.torch_module)(linear())
