"""A translation's derivatives are torch's, also where they are not those of the forward pass's arithmetic."""

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import interop
from tests.interop.modules.translate.comparing import assert_close, assert_function_agrees, assert_module_agrees

X = torch.tensor([[-1.0, 0.0, 1.0], [0.5, 1.0, 1.0]])


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -2 * gradient


class SurrogateExp(torch.autograd.Function):
    """Its backward pass reads both its input and its output."""

    @staticmethod
    def forward(context, x):
        result = x.exp()
        context.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(context, gradient):
        x, result = context.saved_tensors
        return gradient * result * x.cos()


class RoundInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.round_()

    @staticmethod
    def backward(context, gradient):
        return 3 * gradient


class Once(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return torch.from_numpy(2 * gradient.detach().numpy())


def partly_without_grad(x):
    with torch.no_grad():
        scale = x.exp()
    return x * scale


def in_inference_mode(x):
    with torch.inference_mode():
        scale = F.linear(x, x)[:, :1].softmax(0)
    return x * scale.clone()


def clamped_without_grad(x):
    y = x * 2
    with torch.no_grad():
        y[0].clamp_(-0.5, 0.5)
    return y.sin()


def written_through_data(x):
    y = x + 1
    y.data.mul_(3)
    return y.sin()


def given_other_data(x):
    y = x + 1
    y.data = y.data.sign() + 2
    return y.sin()


def written_through_a_detached_alias(x):
    y = x + 1
    z = y.detach()
    z[0] += x[1].exp()
    return y * z


def with_hook(hook):
    def function(x):
        y = x.sin()
        y.register_hook(hook)
        return y * x

    return function


def with_node_hook(x):
    y = x.sin()
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] * 5,))
    return y * x


def with_function_on_a_view(x):
    y = x * 1.7
    RoundInPlace.apply(y[0])
    return y


def with_packing_hooks(x):
    with torch.autograd.graph.saved_tensors_hooks(torch.round, lambda saved: saved):
        return (x * 1.3).sin()


def forces(x, create_graph=True):
    energy = (x.tanh().exp() * F.softplus(x)).sum()
    return x + torch.autograd.grad(energy, x, create_graph=create_graph)[0]


def forces_at_a_new_leaf(x):
    leaf = x.detach().requires_grad_()
    (leaf**3 * x).sum().backward()
    return x * leaf.grad


def recurrent_and_custom(x):
    weights = [torch.linspace(-1, 1, 27).reshape(9, 3), torch.linspace(1, -2, 27).reshape(9, 3)]
    return torch.gru(Reversal.apply(x)[:, None], x[:1, None], weights, False, 1, 0.0, False, False, False)[0]


FUNCTIONS = {
    "reversal": lambda x: Reversal.apply(x.sin()) * x,
    "surrogate": lambda x: SurrogateExp.apply(x * 2).abs(),
    "custom in 64 bits": lambda x: SurrogateExp.apply(x.double()).cumsum(1)[:, x[0].argsort()].float(),
    "detach": lambda x: x + (x.round() - x).detach(),
    "linear hook": with_hook(lambda gradient: gradient.flip(0) * 2),
    "forces without a graph": lambda x: forces(x, create_graph=False),
    "forces of a custom function": lambda x: forces(SurrogateExp.apply(x)),
    "checkpoint": lambda x: checkpoint(lambda x: x.sin().exp(), x, use_reentrant=False),
    "torch.func": lambda x: torch.func.vmap(torch.func.grad(lambda row: row.sin().prod()))(x),
    "kinks": lambda x: x.abs() + x.relu() + x.clamp(0, 1) + F.hardtanh(x) + F.leaky_relu(x) + F.relu6(6 * x) + 1,
    "ties": lambda x: x.max(1).values + x.amax(1) + x.max() + torch.maximum(x[0], x[1])[1:] + x.sort().values[:, 1],
    "ties in a pool": lambda x: F.max_pool2d(x[None], 2, 1) + F.adaptive_max_pool2d(x[None], 1),
    "factorisations": lambda x: torch.linalg.qr(x.T)[1].abs() + torch.linalg.eigvals(x @ x.T).real.sum(),
    "complex": lambda x: (torch.fft.rfft(x) * torch.complex(x[:, :2], x[:, 1:]).conj() + 3j).log().imag,
    "complex and custom": lambda x: SurrogateExp.apply(torch.complex(x, x * x) * (1 + 2j)).imag,
} | {
    function.__name__: function
    for function in (
        *(partly_without_grad, in_inference_mode, clamped_without_grad, written_through_data, given_other_data),
        *(written_through_a_detached_alias, with_node_hook, with_function_on_a_view, forces, forces_at_a_new_leaf),
        recurrent_and_custom,
    )
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_of_both_modes_and_orders_are_torchs(name):
    assert_function_agrees(FUNCTIONS[name], X)


@pytest.mark.parametrize(
    "function",
    [lambda x: (x * 0).norm() + x, lambda x: (x * 0).std() + x, lambda x: F.softplus(x * 200), with_packing_hooks],
    ids=["norm of zero", "deviation of a constant", "overflow", "packing hooks"],
)
def test_first_derivatives_are_torchs(function):
    assert_function_agrees(function, X, ["value", "gradient", "jvp"])


@pytest.mark.parametrize("hook", [lambda g: g.clamp(-0.1, 0.1), lambda g: g + 1, lambda g: g / g.norm()])
def test_a_backward_pass_that_is_not_linear_has_no_forward_mode(hook):
    assert_function_agrees(with_hook(hook), X, ["value", "gradient"])
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jacfwd(interop.translate(with_hook(hook)))(jnp.ones(3))


def test_a_hook_on_a_result_that_is_not_used_does_not_run():
    function = interop.translate(lambda x: (x * 2, with_hook(lambda g: g + 1)(x)))
    assert jax.grad(lambda x: function(x)[0])(1.0) == 2


def test_a_function_that_is_differentiable_once_has_no_second_derivative():
    assert_function_agrees(Once.apply, X, ["value", "gradient", "jvp"])
    with pytest.raises(NotImplementedError, match="no second derivative"):
        jax.hessian(interop.translate(lambda x: Once.apply(x).sum()))(jnp.ones(2))


def test_a_backward_pass_that_cannot_be_translated_raises_only_for_a_derivative():
    function = interop.translate(ThroughNumpy.apply)
    assert function(jnp.ones(())) == 2
    with pytest.raises(NotImplementedError, match="backward pass"):
        jax.grad(function)(1.0)


def test_a_hidden_write_to_a_saved_tensor_raises():
    def function(x):
        y = x.exp()
        y.data.clamp_(max=1)  # the derivative of exp is its result, which torch would take as clamped
        return y

    with pytest.raises(NotImplementedError, match=r"through `\.data`"):
        interop.translate(function)(jnp.ones(2))


def test_hooks_of_modules_and_of_parameters():
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    module[1].register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 3,))
    module[1].register_forward_hook(lambda _, inputs, output: output + 1)
    module[2].weight.register_hook(lambda gradient: gradient.tril())
    assert_module_agrees(module, X)


def test_an_argument_can_be_made_to_require_grad_or_be_written_to():
    def physics(x):
        x.requires_grad = True
        return forces(x)

    assert_close(interop.translate(physics)(interop.to_jax(X)), physics(X.clone()))
    assert_function_agrees(nn.ReLU(inplace=True), X)


def test_an_argument_that_torch_cannot_differentiate_raises_only_if_jax_does():
    loss = interop.translate(lambda x, weight: F.cross_entropy(x, torch.tensor([0, 2]), weight))
    x, weight = interop.to_jax(X), jnp.arange(1.0, 4)
    expected = torch.func.grad(F.cross_entropy)(X, torch.tensor([0, 2]), torch.arange(1.0, 4))
    assert_close(jax.grad(loss)(x, weight), expected)
    with pytest.raises(NotImplementedError, match="not differentiable with respect to argument 'weight'"):
        jax.grad(loss, 1)(x, weight)


def test_a_gradient_penalty_through_common_layers():
    class Penalty(nn.Module):
        def __init__(self):
            super().__init__()
            self.critic = nn.Sequential(
                *(nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2)),
                *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(2, 4), nn.SiLU(), nn.AvgPool2d(2)),
                *(nn.AdaptiveAvgPool2d(2), nn.Flatten(2), nn.LayerNorm(4), nn.Softmax(-1), nn.LSTM(4, 3)),
            )

        def forward(self, x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(self.critic(x)[0].sum(), x, create_graph=True)[0] * 100

    torch.manual_seed(0)
    with torch.backends.mkldnn.flags(enabled=False):
        assert_module_agrees(Penalty(), torch.randn(2, 2, 6, 6))


def test_a_weights_hook_that_needs_the_sum_over_all_calls_raises():
    module = nn.Linear(2, 2)
    module.weight.register_hook(lambda gradient: gradient.clamp(-1, 1))
    model, x = interop.translate(module), jnp.ones(2)
    assert_close(jax.grad(lambda x: model(x).sum())(x), module.weight.sum(0))
    with pytest.raises(NotImplementedError, match="a hook on 'weight' is not linear"):
        jax.grad(lambda weights: model.apply(weights, model.apply(weights, x)).sum())(model.parameters())


def test_forward_mode_does_not_replace_a_functions_own_jvp():
    class WithJvp(Reversal):
        jvp = staticmethod(lambda context, tangent: 7 * tangent)

    assert_function_agrees(WithJvp.apply, X, ["value", "gradient"])
    for transform in (jax.jacfwd, lambda f: jax.jit(jax.jacfwd(f))):
        with pytest.raises(TypeError, match="the `jvp` of WithJvp"):
            transform(interop.translate(WithJvp.apply))(jnp.ones(3))


def test_a_function_can_ask_for_none_for_an_unused_output():
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(context, first, second):
            return 5 * first if second is None else first + second

    function = interop.translate(Pair.apply)
    assert jax.jit(jax.grad(lambda x: function(x)[0]))(1.0) == 5
    assert jax.grad(lambda x: sum(function(x)))(1.0) == 2


def test_a_singular_determinant_has_its_true_gradient():
    """torch gives it with `create_graph`, and zeros without."""
    x = torch.tensor([[1.0, 2], [2, 4]], requires_grad=True)
    (expected,) = torch.autograd.grad(torch.linalg.det(x), x, create_graph=True)
    assert_close(jax.grad(interop.translate(torch.linalg.det))(interop.to_jax(x.detach())), expected)
    assert expected.any()


def test_a_value_that_the_backward_pass_refuses_raises():
    class Solving(Reversal):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return torch.linalg.solve(context.saved_tensors[0].diag(), gradient)

    gradient = jax.grad(interop.translate(lambda x: Solving.apply(x).sum()))
    assert gradient(jnp.array([2.0, 4])).tolist() == [0.5, 0.25]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="singular"):
        gradient(jnp.zeros(2)).block_until_ready()


def test_what_a_functions_backward_pass_reads_is_part_of_the_snapshot():
    class Scaling(Reversal):
        factor = 2
        backward = staticmethod(lambda context, gradient: Scaling.factor * gradient)

    translated = interop.translate(lambda x: Scaling.apply(x))
    Scaling.factor = 3
    with pytest.raises(RuntimeError, match="has changed since it was translated"):
        jax.grad(translated)(1.0)


class Hooked(nn.Module):
    def __init__(self, hook):
        super().__init__()
        self.hook, self.steps, self.last = hook, 0, None

    def forward(self, x):
        y = 2 * x
        y.register_hook(lambda gradient: self.hook(self, gradient))
        return y


def warming_up(module, gradient):
    module.steps += 1
    return gradient if module.steps < 100 else -gradient


def with_momentum(module, gradient):
    last, module.last = module.last, gradient
    return gradient if last is None else gradient + last


@pytest.mark.parametrize("hook", [warming_up, with_momentum])
def test_a_backward_pass_with_state_raises(hook):
    translated = interop.translate(Hooked(hook))
    assert translated(jnp.array(1.0)) == 2
    with pytest.raises(NotImplementedError, match="the backward pass changes an attribute"):
        jax.grad(translated)(1.0)


def test_a_hook_may_keep_the_last_gradient():
    assert jax.grad(interop.translate(Hooked(lambda module, gradient: setattr(module, "last", gradient))))(1.0) == 2


@pytest.mark.parametrize("start", [lambda x: x, lambda x: x.detach().requires_grad_()], ids=["joined", "detached"])
def test_a_backward_pass_may_accumulate_the_gradients_of_weights_itself(start):
    class Recomputing(torch.autograd.Function):
        """As in a reversible network, autograd is not told of the layer's weights."""

        @staticmethod
        def forward(context, x, layer):
            context.input, context.layer = x.detach().requires_grad_(), layer
            return layer(x)

        @staticmethod
        def backward(context, gradient):
            with torch.enable_grad():
                context.layer(context.input).backward(gradient)
            return context.input.grad, None

    class Block(nn.Sequential):
        def forward(self, x):
            return Recomputing.apply(start(self[0](x)), self[1]) + self[1].bias

    assert_module_agrees(Block(nn.Linear(2, 2), nn.Linear(2, 2)), torch.ones(2))
