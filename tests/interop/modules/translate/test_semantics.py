"""Views, writes, dtypes and constants behave as in torch."""

import copy
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import interop
from tests.interop.modules.translate.comparing import XLA_ERRORS, assert_close, assert_function_agrees

X = torch.linspace(-1, 2, 12).reshape(3, 4)

VIEWS = [
    lambda x: x[1:] if x.ndim and len(x) > 1 else x,
    lambda x: x[..., ::2] if x.ndim else x,
    lambda x: x[-1] if x.ndim else x,
    lambda x: x.transpose(0, -1),
    lambda x: x.reshape(-1),
    lambda x: x.unsqueeze(0),
    lambda x: x.diagonal() if x.ndim > 1 else x,
    lambda x: x.detach(),
    lambda x: x.clone(),
]
WRITES = [
    lambda x, y: x.add_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: x.mul_(-2),
    lambda x, y: x.zero_(),
    lambda x, y: x.masked_fill_(x > 0.7, 3),
    torch.no_grad()(lambda x, y: x.sub_(y)),
]


@pytest.mark.base_only  # it searches our own bookkeeping of views
@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_of_views_and_writes(seed):
    def program(x):
        choices, tensors = iter(np.random.default_rng(seed).integers(1000, size=100).tolist()), [x * 1]

        def pick(items):
            return items[next(choices) % len(items)]

        for _ in range(6):
            tensors += [pick(VIEWS)(pick(tensors)), pick(VIEWS)(pick(tensors[-2:]))]
            pick(WRITES)(pick(tensors), pick(tensors).mean())
        return torch.cat([tensor.reshape(-1) for tensor in tensors])

    assert_function_agrees(program, X, ["value", "gradient"])


def assignments(x):
    y = torch.zeros(3, 4)
    y[x > 0.5] = 2.0
    y[:, x[0] < -0.5] = x[0, 0]
    y[torch.tensor([2, 0]), 1:3] += x[:2, :2]
    y[torch.eye(3, 4, dtype=torch.bool)] *= x[:, 0]
    torch.add(x[0].detach(), 1, out=y.detach()[1])
    return y


def reshaped_in_place(x):
    y = x * 2
    y.t_().unsqueeze_(0)
    y[0, 1] += 1
    return y


def parts_of_a_complex_tensor(x):
    z = torch.complex(x, x)
    z.imag[0] = x[1].exp()
    torch.view_as_real(z)[2] *= 2
    return (z * z).real


def constants_in_python(x):
    lengths = torch.arange(5)[2:].cumsum(0)
    scale = np.sqrt(lengths.numpy()).sum() if lengths.max() > 3 else 0
    return x[:, : lengths[0]].repeat_interleave(lengths, 0) * float(scale) + lengths.tolist()[1]


def copies(x):
    made = torch.tensor(array := np.ones(4, np.float32))
    array[0] = 5
    return copy.deepcopy(x.detach()) * made.add_(1) + x * (x * 150).to(torch.int8)


def masked_infinite_slope(x):
    return x.clamp(min=0).sqrt() + torch.polar(x, x).real + 1


@pytest.mark.parametrize(
    "function",
    [
        assignments,
        reshaped_in_place,
        parts_of_a_complex_tensor,
        constants_in_python,
        copies,
        masked_infinite_slope,
    ],
)
def test_writes_and_constants(function):
    assert_function_agrees(function, X, ["value", "gradient"])


DTYPES = torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.bfloat16, torch.float16, torch.float32


@pytest.mark.parametrize("first", DTYPES)
def test_type_promotion(first):
    def function(x):
        x = x.to(first)
        others = [*[x.flip(0).to(dtype) for dtype in DTYPES], *[x[-1].to(dtype) for dtype in DTYPES[3:]], 3, 0.1]
        return [[x + y, x * y, x / y, x > y, torch.where(x > 1, x, y)] for y in others], x.sum(), x.cumsum(0), x.sin()

    x = torch.tensor([0.0, 0.1, 1, 7, 100])
    with jax.enable_x64(True):
        results = interop.translate(function)(interop.to_jax(x))
    for ours, theirs in zip(jax.tree.leaves(results), jax.tree.leaves(function(x)), strict=True):
        assert f"torch.{ours.dtype}" == str(theirs.dtype)
        assert_close(ours, theirs, torch.finfo(theirs.dtype).eps if theirs.is_floating_point() else 0)


def test_integer_division_and_powers():
    def function(x, y):
        return x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x**y, (x << 2) ^ y, x.float() // y

    x, y = torch.tensor([-7, 7, -1, 1, -1, 6]), torch.tensor([2, -2, -3, 100, 65, 3])
    for ours, theirs in zip(interop.translate(function)(*interop.to_jax((x, y))), function(x, y), strict=True):
        assert ours.tolist() == theirs.tolist()


def test_bfloat16_is_accumulated_in_float32():
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(2048, 64), nn.LayerNorm(64), nn.Softmax(-1)).bfloat16(), torch.rand(2, 2048)
    result = interop.translate(module)(interop.to_jax(x.bfloat16()))
    assert result.dtype == jnp.bfloat16
    assert_close(result, module(x.bfloat16()), 2**-7)
    assert interop.translate(torch.sum)(jnp.ones(4096, jnp.bfloat16)) == 4096


def test_autocast_counts_inside_the_function_and_not_around_it():
    inside = interop.translate(torch.autocast("cpu", torch.bfloat16)(lambda x: x @ x))
    assert inside(jnp.eye(2)).dtype == jnp.bfloat16
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert jax.grad(interop.translate(lambda x: (x @ x).sum()))(jnp.eye(2) * 1.001)[0, 0] == np.float32(2.002)


@pytest.mark.filterwarnings("error")
def test_64_bit_intermediates_without_x64():
    def precise(x):
        wide = x.double()
        hashed = (x * 1000).long() * 2654435761 % 4
        solved = torch.linalg.solve(wide @ wide.T + torch.eye(3), wide)
        return (((wide + 1e10) - 1e10).gather(1, hashed) * solved + torch.fft.fft(wide).real).float()

    assert not jax.config.jax_enable_x64
    assert_function_agrees(precise, X)
    translated = jax.checkpoint(interop.translate(precise))

    def twice(x):
        return jax.lax.scan(lambda x, _: (translated(x), None), x, length=2)[0].sum()

    expected = torch.func.grad(lambda x: precise(precise(x)).sum())(X)
    assert_close(jax.vmap(jax.grad(twice))(interop.to_jax(X)[None])[0], expected)


def test_a_result_that_needs_64_bits():
    with pytest.raises(TypeError, match="float64"):
        interop.translate(lambda x: x.double())(jnp.ones(2))
    large = interop.translate(lambda x: x << 31)
    with pytest.raises(OverflowError, match="64 bits"):
        large(jnp.array([0, 3]))
    with pytest.raises(XLA_ERRORS, match="64 bits"):
        jax.jit(large)(jnp.array([0, 3])).block_until_ready()


def test_an_array_that_is_passed_twice_is_one_tensor():
    x = jnp.ones(2)
    translated = interop.translate(lambda a, b: a * b if a is b else a + b)
    assert translated(x, x).tolist() == [1, 1] and translated(x, x + 0).tolist() == [2, 2]
    assert jax.grad(lambda x: translated(x, x).sum())(3 * x).tolist() == [6, 6]
    with pytest.raises(NotImplementedError, match="passed twice"):
        interop.translate(lambda a, b: a.add_(1) + b)(x, x)


def test_a_row_that_a_tensor_selects_cannot_miss_a_write():
    def writes_to_source(x, i):
        row = x[i]
        x.mul_(2)
        return row

    assert interop.translate(lambda x, i: x[i])(jnp.eye(2), jnp.array(-1)).tolist() == [0, 1]
    for function in (writes_to_source, lambda x, i: x[i].mul_(2) + x):
        with pytest.raises(NotImplementedError, match="a row that a tensor has selected"):
            interop.translate(function)(jnp.eye(2), jnp.array(1))


def test_strict_promotion_in_jax_does_not_reach_torch_code():
    translated = interop.translate(lambda x, i: (F.layer_norm(x + x[0], [3]).abs() * i).sum())
    x, i = jnp.eye(3), jnp.arange(3)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        strict = jax.grad(translated)(x, i)
    assert_close(strict, jax.grad(translated)(x, i))


def test_whole_quotients_are_exact():
    def function(x):
        return (x / 41).floor(), x.div(41, rounding_mode="trunc"), (x.long() / x[0].long()).long(), x.histc(8, 41, 369)

    x = torch.arange(1.0, 9) * 41
    for ours, theirs in zip(interop.translate(function)(interop.to_jax(x)), function(x), strict=True):
        assert ours.tolist() == theirs.tolist()


def written_by_numpy(x):
    tensor = torch.from_numpy(array := np.ones(3, np.float32))
    array[0] = 5
    return x * tensor


def written_behind_numpy(x):
    array = (tensor := torch.ones(3)).numpy()
    tensor.add_(1)
    return x * float(array[0])


def branching(x):
    return x if x.sum() > 0 else -x


def swallowing(x):
    try:
        return x * x.max().item()
    except Exception:
        return x


def reseeding(x):
    with torch.random.fork_rng():
        torch.manual_seed(123)
        return x + torch.rand(3)


OUTSIDE = torch.zeros(3)


@torch.library.custom_op("translation_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


opaque.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (branching, "_local_scalar_dense.*reads a tensor's values", "x.sum() > 0"),
        (swallowing, "reads a tensor's values", "x.max().item()"),
        (lambda x: torch.tensor(x.tolist()), "tolist", "x.tolist()"),
        (lambda x: torch.tensor([x[0], x[1]]), "reads a tensor's values", "torch.tensor([x[0]"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "numpy", "x.detach().numpy()"),
        (lambda x: np.from_dlpack(x.detach()), "__dlpack__", "np.from_dlpack"),
        (lambda x: x[x > 0], "aten.index.*depends on the values", "x[x > 0]"),
        (lambda x: x.nonzero(), "aten.nonzero", "x.nonzero()"),
        (lambda x: opaque(x), "translation_tests.opaque.*no translation", "opaque(x)"),
        (lambda x: OUTSIDE[1:].add_(x[0]), "writes to a tensor from outside", "OUTSIDE[1:].add_"),
        (lambda x: x + torch.rand(3, generator=torch.Generator()), "generator of its own", "torch.rand(3"),
        (written_by_numpy, "NumPy has written to", "x * tensor"),
        (written_behind_numpy, "NumPy shares", "tensor.add_(1)"),
        (lambda x: torch.from_numpy(np.ones(3)).add_(x), "NumPy shares", "add_(x)"),
        (reseeding, "a seed or a generator of its own", "x + torch.rand(3)"),
        (lambda x: x * np.random.rand(), "generator of NumPy or Python", "jnp.ones(3)"),
        (lambda x: x * random.random(), "generator of NumPy or Python", "jnp.ones(3)"),
        (lambda x: x * np.random.default_rng().random(), "without a seed", "jnp.ones(3)"),
    ],
)
def test_what_cannot_be_translated_names_the_op_the_line_and_the_way_out(function, cause, line):
    with pytest.raises(NotImplementedError, match=cause) as caught:
        interop.translate(function)(jnp.ones(3))
    assert all(part in str(caught.value) for part in (__file__, line, "interop.torch_function"))
    assert not OUTSIDE.any()


def test_a_bridge_inside_the_function_raises():
    with pytest.raises(NotImplementedError):
        interop.translate(lambda x: interop.jax_function(jnp.sin)(x))(jnp.ones(3))
