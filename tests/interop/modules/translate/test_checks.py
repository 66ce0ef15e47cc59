"""What a value that torch refuses does: eagerly, compiled, exported and under `checkify`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jax.experimental import checkify

import interop
from tests.interop.modules.translate.comparing import XLA_ERRORS, assert_close


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: F.embedding(i, x), IndexError),
        (lambda x, i: F.cross_entropy(x[:1], i), IndexError),
        (lambda x, i: x * F.one_hot(i, 3), IndexError),
        (lambda x, i: x.index_add(0, i, x[:1]), IndexError),
        (lambda x, i: x * (x > 0)[i << 32], IndexError),
        (lambda x, i: x * (7 // (i + 1)), ZeroDivisionError),
        (lambda x, i: torch.linalg.inv(x + i * x), torch.linalg.LinAlgError),
    ],
)
def test_a_value_that_torch_refuses_raises(function, error):
    translated, x = interop.translate(function), jnp.eye(3)
    assert_close(translated(x, jnp.array([0])), function(torch.eye(3), torch.tensor([0])))
    with pytest.raises(error, match="lambda x, i"):
        translated(x, jnp.array([-1]))
    with pytest.raises(XLA_ERRORS, match=rf"(?s){error.__name__}.*lambda x, i"):
        jax.jit(translated)(x, jnp.array([-1])).block_until_ready()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda p: F.binary_cross_entropy(p, torch.ones(2)), "an input of"),
        (lambda p: torch.multinomial(p, 1), "negative, not finite"),
        (lambda p: torch.bernoulli(p), "a probability of"),
        (lambda p: torch.normal(0, p), "a standard deviation of"),
        (lambda p: torch.poisson(p), "a rate of"),
        (lambda p: torch.distributions.Normal(0, p, validate_args=True).mean, "a parameter of a distribution"),
        (lambda p: torch.distributions.Exponential(1.0, validate_args=True).log_prob(p), "outside the support"),
        (lambda p: F.gaussian_nll_loss(p, p, p), "a variance of"),
        (lambda p: torch._assert_async(p[0] > 0, "my own words") or p, "my own words"),
        (lambda p: torch.linalg.cholesky_ex(p.diag(), check_errors=True).L, "not positive definite"),
        (lambda p: torch.linalg.svdvals(p.sqrt().diag()), "has not converged"),
        (lambda p: F.multi_margin_loss(p[None], p[:1].floor().long()), "out of range"),
        (lambda p: F.max_unpool1d(p[None], p[None].floor().long(), 2), "out of range"),
        (lambda p: F.embedding_bag(torch.arange(2), p.diag(), (p < 0).long()), "the offsets of"),
        (lambda p: p.masked_scatter(p < 0, p[:1]), "more elements than the source"),
        (lambda p: p.repeat_interleave((p > 0).long(), output_size=2), "do not add up"),
    ],
)
def test_torchs_other_checks_of_values_are_made(function, cause):
    translated = functools.partial(interop.translate(function).apply_stateful, {}, {}, jax.random.key(0))
    translated(np.full(2, 0.5, np.float32))
    with pytest.raises((RuntimeError, ValueError, IndexError)) as refused:
        function(torch.full([2], -0.5))
    with pytest.raises((refused.type, IndexError), match=rf"(?s){cause}.*lambda p"):
        translated(np.full(2, -0.5, np.float32))


def test_a_failed_cholesky_factorisation_tells_where():
    matrices = torch.stack([torch.where(torch.arange(5) == row, -1.0, 1).diag() for row in range(6)])
    info = interop.translate(lambda x: torch.linalg.cholesky_ex(x).info)(matrices)
    assert info.tolist() == torch.linalg.cholesky_ex(matrices).info.tolist() == [1, 2, 3, 4, 5, 0]


def test_a_bad_index_that_is_known_when_compiling_raises():
    lookup, bad = interop.translate(lambda x, i: x[i]), jnp.array([3])
    with pytest.raises(XLA_ERRORS, match="out of range"):
        jax.jit(lambda x: lookup(x, bad))(jnp.ones(3)).block_until_ready()


def test_a_bad_index_raises_under_each_transform_and_is_nan_once_exported():
    lookup, x = interop.translate(lambda x, i: x[i].sin()), jnp.ones(3)
    good, bad = jnp.array([0, 2]), jnp.array([0, 3])

    def scanned(x, indices):
        return jax.lax.scan(lambda total, i: (total + lookup(x, i), None), 0.0, indices)[0]

    batched = jax.vmap(lookup, (None, 0))
    for function in (batched, jax.jit(batched), scanned, jax.jit(jax.grad(scanned))):
        assert np.isfinite(function(x, good)).all()
        with pytest.raises((IndexError, *XLA_ERRORS), match="out of range for size 3"):
            function(x, bad).block_until_ready()
    assert "callback" not in jax.jit(lookup).lower(x, good).as_text()
    exported = jax.export.export(jax.jit(lookup))(x, good)
    assert np.isfinite(exported.call(x, good)).all() and np.isnan(exported.call(x, bad)).all()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8], ids=str)
def test_code_that_cannot_raise_needs_a_result_that_shows_a_failure(dtype):
    both, x, bad = interop.translate(lambda x, i: (x[i].to(dtype), x[i])), jnp.ones(3), jnp.array([1, 9])
    for function in (interop.translate(lambda x, i: x[i].to(dtype)), lambda x, i: jax.vmap(both, (None, 0))(x, i)[0]):
        with pytest.raises(NotImplementedError, match=r"cannot raise.*out of range for size 3"):
            jax.export.export(jax.jit(function))(x, bad)
        with pytest.raises(NotImplementedError, match="cannot raise"):
            jax.jit(function).trace(x, bad).lower(lowering_platforms=("tpu",))
        with pytest.raises(XLA_ERRORS, match="out of range"):
            jax.jit(function)(x, bad).block_until_ready()
    assert np.isnan(jax.export.export(jax.jit(both))(x, bad).call(x, bad)[1]).all()


LOOKUP = interop.translate(lambda table, i: table[i])


def decoded(table, i, result):
    """Three steps of greedy decoding, with what `result` takes of the last carry and of the stacked outputs."""

    def step(carry, _):
        logits = LOOKUP(table, carry["token"])
        best = logits.argmax()
        return {"token": best, "logits": logits, "score": carry["score"] + logits[best]}, (best, logits)

    return result(*jax.lax.scan(step, {"token": i, "logits": table[0], "score": 0.0}, length=3))


def looped(table, i, result):
    def step(carry):
        logits = LOOKUP(table, carry[1])
        return carry[0] + 1, logits.argmax(), carry[2] + logits.sum()

    return result(*jax.lax.while_loop(lambda carry: (carry[0] < 3) & (carry[1] != 1), step, (0, i, 0.0)))


def rows_of(table, i):
    return jax.vmap(LOOKUP, (None, 0))(table, jnp.stack([0, i]))


HIDING = {
    "argmax": lambda table, i: LOOKUP(table, i).argmax(),
    "accuracy": lambda table, i: (LOOKUP(table, i) > 0).mean(),
    "cast": lambda table, i: LOOKUP(table, i).astype(int),
    "where": lambda table, i: jnp.where((x := LOOKUP(table, i)) > 0, x, 0),
    "nan_to_num": lambda table, i: jnp.nan_to_num(LOOKUP(table, i)),
    "cond": lambda table, i: jax.lax.cond((x := LOOKUP(table, i)).sum() > 0, lambda: x, lambda: table[0]),
    "confidence": lambda table, i: jax.nn.softmax(LOOKUP(table, i)).max(),
    "hinge": lambda table, i: jnp.maximum(1 - LOOKUP(table, i), 0).mean(),
    "as an index": lambda table, i: table[LOOKUP(jnp.arange(3), i)],
    "integer arithmetic": lambda table, i: LOOKUP(jnp.arange(3), i) * 2,
    "one of two calls": lambda table, i: (LOOKUP(table, i).argmax(), LOOKUP(table, i * 0)),
    "tokens": lambda table, i: decoded(table, i, lambda last, stacked: stacked[0]),
    "overwritten": lambda table, i: decoded(table, i, lambda last, stacked: (stacked[0], last["logits"])),
    "the last step": lambda table, i: decoded(table, i, lambda last, stacked: (stacked[0], stacked[1][-1])),
    "the last row": lambda table, i: jnp.stack([x := LOOKUP(table, i), table[x.argmax()]])[-1],
    "another row": lambda table, i: ((x := rows_of(table, i)).argmax(1), x[0]),
    "only in a carry": lambda table, i: looped(table, i, lambda count, token, score: token),
    "gradient's sign": lambda table, i: jax.grad(lambda table: LOOKUP(table, i).sum())(table) > 0,
}
SHOWING = {
    "both": lambda table, i: ((x := LOOKUP(table, i)).argmax(), x.sum()),
    "softmax": lambda table, i: jax.nn.log_softmax(jax.nn.softplus(jax.nn.leaky_relu(LOOKUP(table, i))))[1:],
    "a layer of JAX's": lambda table, i: (jax.nn.relu(LOOKUP(table, i)) @ table).sum(),
    "a column": lambda table, i: rows_of(table, i)[:, -1],
    "all rows": lambda table, i: ((x := rows_of(table, i)).argmax(1), x.sum()),
    "masked": lambda table, i: jnp.where(table[0] > 0, LOOKUP(table, i), 0),
    "integers": lambda table, i: LOOKUP(jnp.arange(3), i[None])[0],
    "in a branch": lambda table, i: jax.lax.cond(i > 0, lambda: LOOKUP(table, i), lambda: table[0]),
    "stacked": lambda table, i: decoded(table, i, lambda last, stacked: stacked),
    "score": lambda table, i: decoded(table, i, lambda last, stacked: (stacked[0], last["score"])),
    "score of a while_loop": lambda table, i: looped(table, i, lambda *carry: carry),
    "step": lambda table, i: table - jax.grad(jax.checkpoint(lambda table: LOOKUP(table, i).max()))(table),
}


@pytest.mark.parametrize("function", HIDING.values(), ids=HIDING)
def test_a_program_that_would_hide_a_failure_is_not_exported(function):
    with pytest.raises(NotImplementedError, match=r"cannot raise.*out of range for size 3"):
        jax.export.export(jax.jit(function))(jnp.eye(3), jnp.array(2))
    with pytest.raises(XLA_ERRORS, match="out of range"):
        jax.block_until_ready(jax.jit(function)(jnp.eye(3), jnp.array(3)))


@pytest.mark.parametrize("function", SHOWING.values(), ids=SHOWING)
def test_an_exported_program_shows_a_failure(function):
    exported = jax.export.export(jax.jit(function))(jnp.eye(3), jnp.array(2))
    for index, has_failed in ((2, False), (3, True)):
        results = jax.tree.leaves(exported.call(jnp.eye(3), jnp.array(index)))
        assert any(np.any(np.isnan(x) | (x == -(2**31))) for x in results) == has_failed


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("after", [jnp.exp, jax.nn.softmax, jax.nn.logsumexp, lambda x: jax.nn.relu(x) @ x.T])
def test_the_nan_of_a_failed_check_survives_compilation(after, size):
    table, indices = jnp.ones((5, size)), jnp.arange(64)
    for lookup in (LOOKUP, jax.vmap(LOOKUP, (None, 0))):
        exported = jax.export.export(jax.jit(lambda i, lookup=lookup: after(lookup(table, i)[5:])))(indices)
        assert np.isnan(exported.call(indices)).all()


def test_no_mask_in_the_backward_pass_hides_a_failed_check():
    losses = interop.translate(lambda w, label: (F.cross_entropy(w, label), w.argmax(), w * 1j))
    step = jax.grad(lambda w, labels: jax.vmap(losses, (None, 0))(w, labels)[0].sum())
    w, good, bad = jnp.arange(3.0), jnp.array([0, 2]), jnp.array([0, 7])
    exported = jax.export.export(jax.jit(step))(w, good)
    assert_close(exported.call(w, good), 2 * jax.nn.softmax(w) - jnp.array([1, 0, 1]))
    assert np.isnan(exported.call(w, bad)).all()


def test_an_infinite_derivative_stays_in_its_place_beside_a_check():
    lookup, x, i = interop.translate(lambda x, i: x[i]), jnp.ones(2), jnp.array([1, 0])
    seed = jnp.array([jnp.inf, 1])
    assert jax.jit(lambda i: jax.vjp(lambda x: lookup(x, i), x)[1](seed)[0])(i).tolist() == [1, np.inf]
    assert jax.jit(lambda i: jax.jvp(lambda x: lookup(x, i), (x,), (seed,))[1])(i).tolist() == [1, np.inf]


def test_only_an_index_that_can_be_out_of_range_is_checked():
    x = torch.tensor([[1.0, 5, 2], [4, 0, 3]])
    for safe in (
        lambda x: x[:, [2, -2, 0]] > 1,
        lambda x: x[x.long().clamp(0, 1)] > 1,
        lambda x: torch.zeros_like(x, dtype=torch.bool).scatter(1, x.topk(2).indices, True),
        lambda x: x.gather(1, x.argmax(1)[:, None]) > 4,
    ):
        array = jnp.asarray(x.numpy())
        assert jax.export.export(jax.jit(interop.translate(safe)))(array).call(array).tolist() == safe(x).tolist()
    for unsafe in (
        lambda x: x[:, torch.arange(4)],
        lambda x: x[x.argmax(0) + 2],
        lambda x: x[x.argsort(1)],
        lambda x: x[x.long().clamp(0, 2)],
        lambda x: x[x.long().clamp(min=0)],
        lambda x: x[x.flip(0).argmax()],
        lambda x: x[x.long().max()],
        lambda x: x[x.long().sort(0).values],
    ):
        with pytest.raises(IndexError, match="out of"):
            interop.translate(unsafe)(x)


def test_checkify_returns_the_first_failed_check_even_from_exported_code():
    lookup, x = interop.translate(lambda x, i: {"row": x[i]}["row"]), jnp.ones(3)
    is_set = interop.translate(lambda x, i: x[i] > 0)

    def scanned(x, indices):
        checkify.check(indices[0] >= 0, "the user's own")
        return jax.lax.scan(lambda total, i: (total + lookup(x, i), None), 0.0, indices)[0]

    good, bad = jnp.array([0, 2]), jnp.array([0, 3])
    for function in (is_set, jax.vmap(lookup, (None, 0)), jax.grad(scanned)):
        checked = jax.jit(checkify.checkify(function))
        for call in (checked, jax.export.export(checked)(x, good).call):
            error, result = call(x, good)
            assert error.get() is None and np.array_equal(result, function(x, good))
            assert "IndexError: an index of aten.index" in call(x, bad)[0].get()
    assert "the user's own" in checked(x, jnp.array([-1, 3]))[0].get()
