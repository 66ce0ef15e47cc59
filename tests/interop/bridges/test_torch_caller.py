"""JAX functions called from torch give what the same functions give in torch."""

import gc
import weakref
from collections import namedtuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, vmap
from torch.testing import assert_close

import interop
from interop import jax_function, torch_function
from interop.bridges.core import bridge
from interop.bridges.torch import private


def native(x, w):
    return torch.sum(torch.tanh(x @ w) ** 3)


bridged = jax_function(lambda x, w: jnp.sum(jnp.tanh(x @ w) ** 3))


def backward(f, x, w):
    x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
    (3 * f(x, w)).backward()
    return x.grad, w.grad


def backward_twice(f, x, w):
    x = x.clone().requires_grad_()
    y = f(x, w)
    y.backward(retain_graph=True)
    y.backward()
    return x.grad


def third_derivative(f, x, w):
    x = x.clone().requires_grad_()
    y = f(x, w)
    for _ in range(3):
        (y,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    return y


def dual(f, x, w):
    with torch.no_grad(), forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()), w)))


def checkpointed(f, x, w):
    return backward(lambda x, w: torch.utils.checkpoint.checkpoint(f, x, w, use_reentrant=False), x, w)


TRANSFORMS = {
    "value": lambda f, x, w: f(x, w),
    "backward": backward,
    "backward twice": backward_twice,
    "third derivative": third_derivative,
    "forward mode": dual,
    "checkpoint": checkpointed,
    "functional hessian": lambda f, x, w: torch.autograd.functional.hessian(f, (x, w)),
    "grad": lambda f, x, w: grad(f, (0, 1))(x, w),
    "vmap": lambda f, x, w: vmap(f, (0, None))(x, w),
    "vmap on a later axis": lambda f, x, w: vmap(f, (None, 1))(x, w),
    "vmap of grad": lambda f, x, w: vmap(grad(f, 1), (0, None))(x, w),
    "grad of vmap": lambda f, x, w: grad(lambda w: vmap(f, (0, None))(x, w).sum())(w),
    "backward of vmap": lambda f, x, w: backward(lambda x, w: vmap(f, (0, None))(x, w).sum(), x, w),
    "jacrev": lambda f, x, w: jacrev(f)(x, w),
    "jacfwd": lambda f, x, w: jacfwd(f)(x, w),
    "hessian": lambda f, x, w: hessian(f)(x, w),
    "jacrev of jacfwd": lambda f, x, w: jacrev(jacfwd(f))(x, w),
    "jacfwd of jacfwd": lambda f, x, w: jacfwd(jacfwd(f))(x, w),
    "constant under grad": lambda f, x, w: grad(lambda s: s * f(x, w))(torch.ones(())),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transform(transform):
    x, w = torch.randn(2, 3), torch.randn(3, 2)
    assert_close(transform(bridged, x, w), transform(native, x, w), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["value", "backward", "forward mode"])
def test_without_torchs_private_check(name, monkeypatch):
    assert private.under_transform is not private.assume_transform
    monkeypatch.setattr(private, "under_transform", private.assume_transform)
    test_transform(TRANSFORMS[name])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    x, w = torch.randn(2, 3), torch.randn(3, 2, requires_grad=True)
    with mode():
        y = bridged(x, w)
        assert_close(y, native(x, w))
    assert not y.requires_grad


def test_complex_gradients_follow_torch():
    f = jax_function(lambda z, r: jnp.exp(z * r) * jnp.conj(z))
    z = torch.randn(3, dtype=torch.complex128, requires_grad=True)
    r = torch.randn(3, dtype=torch.float64, requires_grad=True)
    with jax.enable_x64(True):
        assert torch.autograd.gradcheck(f, (z, r), check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(f, (z, r), fast_mode=True)


def test_input_zeroed_on_the_next_line():
    f = jax_function(lambda x: x @ x @ x)
    for _ in range(3):
        x = torch.ones(256, 256)
        y = f(x)
        x.zero_()
        assert y.eq(256**2).all()


def test_writing_to_an_output_reaches_nothing_else():
    x = torch.ones(16, requires_grad=True)
    same, exponential = jax_function(lambda x: (x, jnp.exp(x)))(x)
    loss = exponential.sum()
    same.detach().zero_(), exponential.detach().zero_()
    loss.backward()
    assert x.eq(1).all()
    assert_close(x.grad, x.exp())


def test_weight_changed_before_backward():
    x, w = torch.randn(2, 3, requires_grad=True), torch.randn(3, 2)
    y = bridged(x, w)
    w.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


@pytest.mark.parametrize("view", [lambda array: array, interop.to_jax], ids=["numpy", "jax"])
def test_closures_array_changed_before_backward(view):
    source, x = torch.full((16,), 2.0).numpy(), torch.ones(16, requires_grad=True)
    weight = view(source)
    y = jax_function(lambda x: x * weight)(x)
    source[:] = 0
    y.sum().backward()
    assert_close(x.grad, y)


def test_nests_keywords_integers_and_static_values():
    @jax_function
    def f(params, *, labels, power, name):
        scores = params["w"] ** power
        return {"loss": scores[labels].sum(), "best": [scores.argmax()], "name": name}

    w = torch.tensor([1.0, 3.0, 2.0], requires_grad=True)
    result = f({"w": w}, labels=torch.tensor([0, 2]), power=2, name="run")
    result["loss"].backward()
    assert_close(w.grad, torch.tensor([2.0, 0.0, 4.0]))
    assert_close(result["best"], [torch.tensor(1)])
    assert result["name"] == "run"
    assert f({"w": w}, labels=torch.tensor([0, 2]), power=3, name="run")["loss"] == 9


def test_an_unused_output_adds_no_nan():
    x = torch.zeros(2, requires_grad=True)
    jax_function(lambda x: (2 * x, jnp.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_jax_control_flow_and_custom_rules():
    @jax.custom_vjp
    def doubled_gradient(x):
        return x

    doubled_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (2 * cotangent,))

    def f(x):
        x, _ = jax.lax.scan(lambda carry, _: (jax.checkpoint(jnp.sin)(carry), None), x, length=3)
        return jax.lax.cond(x[0] > 0, doubled_gradient, jnp.cos, x).sum()

    x = torch.tensor([0.5, 1.0], requires_grad=True)
    jax_function(f)(x).backward()
    np.testing.assert_allclose(x.grad, jax.grad(f)(jnp.array([0.5, 1.0])), rtol=1e-6)


def test_jax_keys_and_numpy_constants_come_along():
    f = jax_function(lambda key, x, scale: x * scale * jax.random.bernoulli(key, 0.5, x.shape))
    for seed in (0, 1):
        x = torch.ones(32, requires_grad=True)
        f(jax.random.key(seed), x, np.float32(2)).sum().backward()
        np.testing.assert_array_equal(x.grad, 2 * jax.random.bernoulli(jax.random.key(seed), 0.5, (32,)))


def test_traced_once_per_signature_in_a_bounded_cache(monkeypatch):
    monkeypatch.setattr(bridge, "MAX_SIGNATURES", 2)
    traces = []
    f = jax_function(lambda x: traces.append(x.shape) or x * 2)
    for size in (1, 1, 2, 1, 3, 1, 2):
        f(torch.ones(size, requires_grad=True)).sum().backward()
        f(torch.ones(size))
    assert traces == [(1,), (2,), (3,), (2,)]


def test_forward_pass_runs_once():
    runs = []
    f = jax_function(lambda x: jax.debug.callback(runs.append, 1) or jnp.sin(x))
    f(torch.ones(2, requires_grad=True)).sum().backward()
    assert len(runs) == 1


def test_a_dropped_forward_pass_is_freed():
    gc.collect()
    x, w = torch.randn(2, 3, requires_grad=True), torch.randn(3, 2)
    bridged(x, w)
    before = len(jax.live_arrays())
    for _ in range(20):
        bridged(x, w)
    assert len(jax.live_arrays()) == before
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_equinox_model_trains_with_torch_optim():
    model = interop.to_torch(eqx.nn.MLP(2, 1, 8, 1, key=jax.random.key(0)), copy=True)
    weights = [leaf.requires_grad_() for leaf in jax.tree.leaves(model) if isinstance(leaf, torch.Tensor)]
    predict = jax_function(lambda model, x: jax.vmap(model)(x))
    optimizer, x = torch.optim.Adam(weights, 0.05), torch.randn(32, 2)
    losses = []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append(torch.nn.functional.mse_loss(predict(model, x), x[:, :1] - x[:, 1:]))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 50


def test_float64_is_refused_without_x64():
    with pytest.raises(BufferError, match="x64"):
        jax_function(jnp.sin)(torch.ones(2, dtype=torch.float64))


def test_exception_reaches_the_caller():
    with pytest.raises(TypeError, match="contracting dimensions"):
        bridged(torch.ones(2, 3), torch.ones(2, 3))


@pytest.mark.parametrize("use", [lambda x, w: x * interop.to_jax(w), lambda x, w: torch_function(lambda x: x * w)(x)])
def test_captured_tensor_that_needs_a_gradient(use):
    w = torch.full((2,), 2.0, requires_grad=True)
    f = jax_function(lambda x: use(x, w))
    with pytest.raises(RuntimeError, match="closure"):
        f(torch.ones(2))
    with torch.no_grad():
        assert f(torch.ones(2)).tolist() == [2, 2]
        w.add_(1)
        assert f(torch.ones(2)).tolist() == [3, 3]


def test_captured_tensor_that_is_detached():
    w = torch.full((2,), 2.0, requires_grad=True)
    assert jax_function(lambda x: x * interop.to_jax(w.detach()))(torch.ones(2)).tolist() == [2, 2]


def test_captured_tracer():
    with pytest.raises(TypeError, match="closure"):
        jax.grad(lambda w: jax.jit(lambda w: jax_function(lambda x: x * w)(torch.ones(())))(w))(1.0)


def test_tracer_among_torch_arguments():
    with pytest.raises(TypeError, match="jax is following"):
        jax.grad(lambda w: bridged(torch.ones(2, 3), w))(jnp.ones((3, 2)))


def compiled(f):
    return torch.compile(f, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("name", ["value", "backward"])
def test_compile(name):
    x, w = torch.randn(2, 3), torch.randn(3, 2)
    f = compiled(lambda x, w: bridged(2 * x, w).sin())
    assert_close(TRANSFORMS[name](f, x, w), TRANSFORMS[name](lambda x, w: native(2 * x, w).sin(), x, w))


def test_compile_with_torch_func_inside():
    x, w = torch.randn(2, 3), torch.randn(3, 2)
    assert_close(compiled(vmap(grad(bridged), (0, None)))(x, w), vmap(grad(native), (0, None))(x, w))


def test_compile_with_torch_inside_jax():
    f, x, w = compiled(jax_function(torch_function(native))), torch.randn(2, 3), torch.randn(3, 2)
    assert_close(backward(f, x, w), backward(native, x, w))


def test_tracers_that_would_freeze_the_result_are_refused():
    with pytest.raises(NotImplementedError, match="cannot record"):
        torch.func.linearize(jax_function(jnp.sin), torch.ones(2))


@pytest.mark.needs("torch", "2.13")
def test_each_compiled_wrapper_gives_its_own_result():
    for factor in range(10):  # more than Dynamo's limit of recompilations
        f = jax_function(lambda x, factor=factor: {"scaled": x * factor, "best": x.argmax()})
        assert_close(compiled(f)(torch.ones(2)), {"scaled": torch.full((2,), float(factor)), "best": torch.tensor(0)})


def test_compile_on_many_shapes():
    f = compiled(lambda x, w: bridged(x, w) + 1)
    for rows in range(2, 14):
        x, w = torch.randn(rows, 3), torch.randn(3, 2)
        assert_close(backward(f, x, w), backward(native, x, w), rtol=1e-4, atol=1e-5)


def test_many_small_inputs_beside_one_whose_residuals_are_recomputed():
    def chain(library, large, *small):
        y = library.tanh(large * small[0].sum())
        return (library.exp(-y * y) * library.sqrt(abs(large))).mean() * sum((x * x).sum() for x in small)

    inputs = [torch.randn(shape, requires_grad=True) for shape in [(5000,), (), (2, 3), (0,), (4,), (1, 1)]]
    results = [jax_function(lambda *arrays: chain(jnp, *arrays))(*inputs), chain(torch, *inputs)]
    assert_close(*[(y, torch.autograd.grad(y, inputs)) for y in results], rtol=1e-4, atol=1e-5)


@jax.custom_vjp
def custom_max(x):
    return x.max(1)


custom_max.defvjp(
    lambda x: (x.max(1), (x, x.max(1, keepdims=True))),
    lambda saved, cotangent: (jnp.where(saved[0] == saved[1], cotangent[:, None], 0),),
)


@pytest.mark.parametrize("shape", [(5, 7), (100, 131)])
@pytest.mark.parametrize("largest", [custom_max, jax.jit(custom_max)], ids=["plain", "jitted"])
def test_a_custom_rule_finds_the_maximum_among_its_residuals(largest, shape):
    f = jax_function(lambda x, y: largest(jnp.sin(x) * y + x / 3).sum())
    for _ in range(5):
        x, y = torch.randn(shape, requires_grad=True), torch.randn(shape, requires_grad=True)
        expected = (x.sin() * y + x / 3).amax(1).sum()
        assert_close(torch.autograd.grad(f(x, y), (x, y)), torch.autograd.grad(expected, (x, y)))


@pytest.mark.parametrize(
    "largest", [lambda x: x.max(1), lambda x: jnp.where(x - x.max(1, keepdims=True) >= 0, x, 0)], ids=["max", "mask"]
)
def test_the_backward_pass_finds_the_maximum_of_the_forward_pass(largest):
    x, y = torch.randn(100, 131, requires_grad=True), torch.randn(100, 131)
    actual = jax_function(lambda x, y: largest(y / jnp.sqrt(x * x + 1)).sum())(x, y)
    expected = (y / torch.sqrt(x * x + 1)).amax(1).sum()
    assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(expected, x))


def test_none_passes_into_and_out_of_a_compiled_call():
    f = jax_function(lambda x, masks, scale=1: {"y": x * (2 if masks[0] is scale is None else 0), "loss": None})
    is_whole = torch.__version__ >= "2.13"  # torch 2.10 breaks the graph at a result that is a dict
    result = torch.compile(lambda x: f(x, [None], scale=None), fullgraph=is_whole, backend="aot_eager")(torch.ones(1))
    assert result["y"].item() == 2
    assert result["loss"] is None


Batch = namedtuple("Batch", "x mask")


def test_none_in_a_named_tuple_of_a_compiled_call():
    f = jax_function(lambda batch: batch.x * (2 if batch.mask is None else 0))
    assert torch.compile(lambda x: f(Batch(x, None)), fullgraph=True, backend="aot_eager")(torch.ones(1)).item() == 2
