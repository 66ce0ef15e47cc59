"""torch functions called from JAX give what the same functions give in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as functional

from interop import jax_function, to_jax, torch_function
from interop.bridges.core import receipts
from interop.bridges.jax import private as jax_private
from interop.bridges.torch import private
from tests.interop.bridges.graphs import counting_graphs

SMALL, LARGE = 4, 1 << 15  # inputs are copied below a size, and copy-on-write above it
X = jnp.array([[0.3, -0.2, 0.5], [0.1, 0.7, -0.4]])
W = jnp.array([[0.5, 1.0], [-1.0, 0.2], [0.3, 0.8]])


def assert_close(actual, expected):
    jax.tree.map(lambda a, e: np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-5), actual, expected)


def native(x, w):
    return jnp.sum(jnp.tanh(x @ w) ** 3)


bridged = torch_function(lambda x, w: torch.sum(torch.tanh(x @ w) ** 3))
# Reading a value rules out torch.vmap, so rows run one by one.
row_by_row = torch_function(lambda x, w: torch.sum(torch.tanh(x @ w) ** 3) if x.sum() < 100 else x.sum())


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda carry, row: (carry + f(row * carry, w), None), 1.0, x)[0]


def rows(f):
    return jax.vmap(f, (0, None))


TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: jax.grad(f, (0, 1)),
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (x * 2, w + 1)),
    "hessian": jax.hessian,
    "jacrev of jacfwd": lambda f: jax.jacrev(jax.jacfwd(f), 1),
    "jacfwd of jacfwd": lambda f: jax.jacfwd(jax.jacfwd(f)),
    "third derivative": lambda f: lambda x, w: jax.grad(jax.grad(jax.grad(lambda s: f(s * x, w))))(1.0),
    "vmap": lambda f: jax.vmap(f, (None, 1)),
    "vmap of grad": lambda f: rows(jax.grad(f, 1)),
    "grad of vmap": lambda f: jax.grad(lambda x, w: rows(f)(x, w).sum(), 1),
    "grad of vmap of grad": lambda f: jax.grad(lambda x, w: (rows(jax.grad(f))(x, w) ** 2).sum(), 1),
    "grad of scan": lambda f: jax.grad(scanned(f), (0, 1)),
    "hessian of scan": lambda f: jax.hessian(scanned(f)),
    "grad of checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
    "grad of cond": lambda f: jax.grad(lambda x, w: jax.lax.cond(x[0, 0] > 0, f, lambda x, w: x.sum(), x, w)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name):
    transform = TRANSFORMS[name]
    expected = jax.jit(transform(native))(X, W)
    assert_close(jax.jit(transform(bridged))(X, W), expected)
    if "vmap" in name or name == "hessian":
        assert_close(jax.jit(transform(row_by_row))(X, W), expected)
    if "scan" not in name:
        assert_close(transform(bridged)(X, W), expected)


def test_integer_labels_without_x64():
    logits, labels = X, jnp.array([2, 0])
    expected = jax.value_and_grad(lambda z: -jax.nn.log_softmax(z)[jnp.arange(2), labels].mean())(logits)
    loss = jax.value_and_grad(torch_function(functional.cross_entropy))
    assert_close(loss(logits, labels), expected)
    assert_close(jax.jit(loss)(logits, labels), expected)


def test_rows_stay_apart():
    assert_close(jax.vmap(torch_function(lambda x: x - x.mean()))(X), X - X.mean(axis=1, keepdims=True))


def test_complex_gradients_follow_jax():
    z = jnp.array([1 + 2j, 0.5 - 1j])
    for transform in (jax.grad, lambda f: lambda z: jax.jvp(jax.grad(f), (z,), (z * 1j,))):
        ours = transform(lambda z: jnp.real(torch_function(lambda z: z.exp() * z.conj())(z) * 1j).sum())
        assert_close(jax.jit(ours)(z), transform(lambda z: jnp.real(jnp.exp(z) * z.conj() * 1j).sum())(z))


def test_nests_keywords_integers_and_static_values():
    @torch_function
    def f(params, *, power):
        return (params["w"] ** power).sum(), {"best": params["w"].argmax(), "note": None}

    gradient, extra = jax.jit(jax.grad(lambda params: f(params, power=2), has_aux=True))({"w": W})
    assert_close(gradient, {"w": 2 * W})
    assert extra == {"best": 1, "note": None}
    assert extra["best"].dtype == jnp.int32


def test_traced_python_number():
    assert jax.grad(torch_function(lambda scale, x: (scale * x).sum()))(2.0, jnp.ones(3)) == 3


def test_bfloat16():
    gradient = jax.jit(jax.grad(torch_function(lambda x: (x * x).sum())))(jnp.ones(3, jnp.bfloat16))
    assert (gradient.dtype, gradient.tolist()) == (jnp.bfloat16, [2, 2, 2])


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("write", [torch.relu_, lambda x: torch.from_numpy(np.maximum(x.numpy(), 0, out=x.numpy()))])
def test_in_place_callee_leaves_the_callers_array(write, size):
    f, x = torch_function(write), -jnp.ones(size)
    for run in (f, f, jax.jit(f)):
        assert run(x).sum() == 0
        assert x.sum() == -size


@pytest.mark.parametrize("size", [LARGE, 5 << 20])
def test_in_place_write_on_a_path_that_was_not_seen(size):
    f, x = jax.jit(torch_function(lambda x: x.relu_() if x[0] < 0 else x * 1)), -jnp.ones(size)
    assert f(x).sum() == 0
    assert x.sum() == -size


def test_in_place_callee_has_a_gradient():
    assert jax.grad(lambda x: torch_function(torch.relu_)(x).sum())(jnp.array([-1.0, 1.0])).tolist() == [0, 1]


def test_output_is_no_view_of_the_callees_state():
    state = torch.ones(16)
    f = torch_function(lambda x: state)
    results = [f(X), f(X)]
    state.zero_()
    assert [result.sum() for result in results] == [16, 16]


@pytest.mark.needs("torch", "2.13")
def test_large_inputs_are_not_copied():
    addresses = []
    f = torch_function(lambda x: (x.sin().sum(), addresses.append(x.const_data_ptr()))[0])
    x = jnp.ones(LARGE)
    for run in (f, jax.jit(f), jax.jit(jax.grad(f))):
        run(x), run(x)
        assert addresses[-1] == x.unsafe_buffer_pointer()


def test_saved_input_survives_the_reuse_of_its_buffer():
    f = torch_function(lambda x: x.reshape(2, -1).T[1:].sin().sum())

    def loss(f, x):
        return jax.lax.scan(lambda total, step: (total + f(x * step), None), 0.0, jnp.arange(3.0))[0]

    x = jnp.linspace(0, 1, LARGE)
    expected = jax.grad(lambda x: loss(lambda x: jnp.sin(x.reshape(2, -1).T[1:]).sum(), x))(x)
    assert_close(jax.jit(jax.grad(lambda x: loss(f, x)))(x), expected)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad])
def test_input_that_the_callee_starts_to_keep(transform):
    kept, keeps = [], []
    f = torch_function(lambda x: (keeps and kept.append(x)) or x.sum())
    run = jax.jit(lambda x: transform(f)(x + 1))
    run(jnp.zeros(LARGE))
    keeps.append(True)
    for value in range(3):
        run(jnp.full(LARGE, float(value))).block_until_ready()
    assert [tensor.mean().item() for tensor in kept] == [1, 2, 3]


def test_forward_pass_runs_once():
    runs = []
    step = jax.jit(jax.value_and_grad(torch_function(lambda x: runs.append(1) or x.sin().sum())))
    step(X)
    runs.clear()
    jax.block_until_ready(step(X))
    assert runs == [1]


def test_graphs_without_a_backward_pass_do_not_pile_up():
    f, graphs = counting_graphs()
    forward = jax.jit(lambda x: jax.vjp(f, x))
    _, first_pull_back = forward(X)
    for _ in range(2 * receipts.MAX_KEPT_GRAPHS):
        jax.block_until_ready(forward(X))
    assert graphs.alive() == receipts.MAX_KEPT_GRAPHS
    assert_close(first_pull_back(X)[0], 2 * X)


def test_op_without_a_meta_kernel():
    @torch.library.custom_op("bridge_tests::repeat", mutates_args=())
    def repeat(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.tile(x.numpy(), 2))

    assert_close(jax.jit(torch_function(repeat))(X), jnp.tile(X, 2))


@pytest.mark.parametrize(
    "fn", [torch.linalg.cholesky, lambda a: torch.from_numpy(np.linalg.cholesky(a.numpy()))], ids=["torch", "numpy"]
)
def test_function_that_rejects_most_values(fn):
    matrix = W @ W.T + jnp.eye(3)
    assert_close(jax.jit(torch_function(fn))(matrix), jnp.linalg.cholesky(matrix))


def test_callee_that_uses_autograd():
    def slope(x):
        x.requires_grad_()
        return torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0].sum()

    assert_close(jax.jit(torch_function(slope))(X), jnp.cos(X).sum())
    assert_close(jax.jit(jax.grad(torch_function(slope)))(X), -jnp.sin(X))


def test_second_derivative_of_attention():
    def attend(q):
        return functional.scaled_dot_product_attention(*[q[None, None]] * 3).square().sum()

    expected = jax.hessian(lambda q: jnp.sum((jax.nn.softmax(q @ q.T / 3**0.5) @ q) ** 2))(X)
    assert_close(jax.hessian(torch_function(attend))(X), expected)


def test_shape_that_depends_on_the_data():
    positives = torch_function(lambda x: x[x > 0])
    for x in (X, -X):
        assert_close(positives(x), x[x > 0])
        assert_close(jax.grad(lambda x: positives(x).sum())(x), (x > 0) * 1.0)
    for use in (positives, lambda x: x * len(positives(x))):
        with pytest.raises(Exception, match="cannot depend on the data"):
            jax.block_until_ready(jax.jit(use)(X[:1]))


def test_python_result_that_depends_on_the_data():
    total = torch_function(lambda x: (x, x.sum().item()))
    assert [total(jnp.full(2, value))[1] for value in (1.0, 2.0)] == [2, 4]
    with pytest.raises(Exception, match="only arrays can vary"):
        jax.block_until_ready(jax.jit(total)(jnp.full(2, 3.0)))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("fn", [lambda x: x.double(), lambda x: x.long() + 2**40])
def test_result_that_does_not_fit_without_x64(fn, wrap):
    with pytest.raises(Exception, match="x64"):
        jax.block_until_ready(wrap(torch_function(fn))(X))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: jax.jit(jax.grad(f))])
def test_exception_reaches_the_caller_who_carries_on(wrap):
    def picky(x):
        if x.sum() < 0:
            raise ValueError("only positive sums")
        return functional.dropout(x).sum()

    f = wrap(torch_function(picky))
    with pytest.raises(Exception, match="only positive sums"):
        jax.block_until_ready(f(-X))
    assert jnp.isfinite(f(X)).all()


@pytest.mark.parametrize("fn", [lambda x: x.sum().item(), lambda x: torch.tensor(float(x.detach().sum()))])
def test_result_made_from_a_python_number_has_no_gradient(fn):
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        jax.grad(torch_function(fn))(X)


def test_result_computed_outside_torch_has_no_gradient():
    f = torch_function(lambda x: torch.from_numpy(x.detach().numpy() ** 2).sum())
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        jax.grad(f)(X)
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        jax.jvp(f, (X,), (X,))


@pytest.mark.parametrize("decorate", [torch.autograd.function.once_differentiable, torch.no_grad()])
def test_backward_pass_that_cannot_be_differentiated(decorate):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @decorate
        def backward(ctx, cotangent):
            return 2 * ctx.saved_tensors[0] * cotangent

    f = torch_function(lambda x: (Square.apply(x) + x**3).sum())
    assert_close(jax.grad(f)(X), 2 * X + 3 * X**2)
    for transform in (jax.hessian, jax.jacfwd):
        with pytest.raises(Exception, match="SquareBackward cannot be differentiated"):
            jax.block_until_ready(transform(f)(X))


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("is_kept", [True, False])
def test_weight_changed_before_the_backward_pass(size, is_kept):
    weight = torch.ones(size)
    _, pull_back = jax.vjp(torch_function(lambda x: (x * weight).sum()), jnp.ones(size))
    if not is_kept:
        pull_back(1.0)
    weight.mul_(2)
    with pytest.raises(RuntimeError, match=r"in ?place"):
        pull_back(1.0)


def test_rerun_that_gives_another_result():
    f = torch_function(lambda x: x * torch.from_numpy(np.random.default_rng().random(3, np.float32)))
    y, pull_back = jax.jit(lambda x: jax.vjp(f, x))(jnp.ones(3))
    assert_close(pull_back(jnp.ones(3))[0], y)
    with pytest.raises(RuntimeError, match="another result"):
        pull_back(jnp.ones(3))


def test_without_torchs_engine(monkeypatch):
    assert private.backward_function() is private.engine_backward
    monkeypatch.setattr(private, "backward_function", lambda: private.public_backward)
    assert_close(jax.grad(bridged)(X, W), jax.grad(native)(X, W))


@pytest.mark.parametrize("has_spare_clients", [True, False])
def test_jax_inside_torch_inside_jit(has_spare_clients, monkeypatch):
    assert jax_private.can_make_clients()
    monkeypatch.setattr(jax_private, "can_make_clients", lambda: has_spare_clients)
    constant = to_jax(torch.ones(3, 2))

    def inner(x, w):
        return native(jax.checkpoint(lambda x, key: x * jax.random.uniform(key))(x, jax.random.key(0)), w + constant)

    assert_close(jax.jit(jax.grad(torch_function(jax_function(inner))))(X, W), jax.grad(inner)(X, W))
