"""Every op's values, on each backend, against NumPy; and against torch for floats under 32 bits."""

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import interop
import tensor
from tensor.engine import storage
from tests.tensor.fastpaths.switch import both_ways  # noqa: F401
from tests.tensor.ops.calls import DTYPES_OF_KIND
from tests.tensor.ops.catalogue import RECIPES
from tests.tensor.ops.references import numpy_namespace, torch_namespace

LAYOUTS = {
    "compact": lambda x: x,
    "transposed": lambda x: x.T.copy().T,
    "reversed": lambda x: x[::-1].copy()[::-1] if x.ndim else x,
}


def recipes(condition=lambda recipe: True):
    chosen = [recipe for recipe in RECIPES.values() if condition(recipe)]
    return pytest.mark.parametrize("recipe", chosen, ids=[recipe.name for recipe in chosen])


def numpy_results(call, operands):
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in call.run(numpy_namespace, operands)]


def assert_same(results, expected):
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        tolerance = 200 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        scale = np.abs(wanted).max(initial=1) if tolerance else 0
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale, strict=True)


@recipes()
@settings(max_examples=12)
@given(data=st.data())
def test_values_are_numpys_and_compact_and_aligned(recipe, both_ways, data):  # noqa: F811
    # The recipe of svd multiplies by a transposed array, and NumPy's own product takes that layout.
    transposing = ("einsum", "linalg.cholesky", *(["linalg.svd"] if both_ways == "plain" else []))
    call = data.draw(recipe.calls())
    lay_out = LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))]
    for dtype in recipe.dtypes():
        operands = call.operands(dtype, np.random.default_rng(0))
        tensors = [tensor.asarray(lay_out(operand.copy())) for operand in operands]
        results = call.run(tensor, tensors)

        assert_same([interop.to_numpy(result) for result in results], numpy_results(call, operands))
        assert_same([interop.to_numpy(x) for x in tensors], operands)
        if isinstance(call.function, str):  # only operators, indexing and NumPy's names give scalars
            assert not any(result._is_scalar for result in results)
        if not recipe.is_view:
            assert not any(interop.shares_memory(result, x) for result in results for x in tensors)
            with jax.enable_x64():
                if lay_out is LAYOUTS["compact"] and not recipe.name.startswith(transposing):
                    assert interop.explain(results, to="jax").zero_copy
                for result in map(interop.to_numpy, results):  # JAX shares only row-major memory
                    axes_in_memory = np.argsort([-stride for stride in result.strides])
                    assert interop.explain(result.transpose(axes_in_memory), to="jax").zero_copy


@pytest.mark.usefixtures("both_ways")
@recipes(lambda recipe: "f" in recipe.kinds and "f" not in recipe.torch_lacks)
@settings(max_examples=3)
@given(data=st.data())
def test_narrow_floats_are_torchs_float32_results_rounded(recipe, data):
    call = data.draw(recipe.calls(empty=False))
    for dtype in (torch.bfloat16, torch.float16):
        operands = [torch.from_numpy(values).to(dtype) for values in call.operands("float32", np.random.default_rng(0))]
        results = call.run(tensor, [tensor.asarray(operand) for operand in operands])
        expected = call.run(torch_namespace, [operand.float() for operand in operands])
        for result, wanted in zip(interop.to_torch(results), expected, strict=True):
            assert result.dtype == (dtype if wanted.dtype == torch.float32 else wanted.dtype)
            tolerance = 2 * torch.finfo(dtype).eps * max([1, *wanted.flatten().to(torch.complex64).abs().tolist()])
            is_exact = not (wanted.is_floating_point() or wanted.is_complex())
            torch.testing.assert_close(result.to(wanted.dtype), wanted, rtol=0, atol=0 if is_exact else tolerance)


@recipes(lambda recipe: recipe.has_static_shape)
@settings(max_examples=2)
@given(data=st.data())
def test_values_are_the_same_under_jit(recipe, data):
    call = data.draw(recipe.calls())
    dtype = data.draw(st.sampled_from(recipe.dtypes()[::-1]))
    operands = call.operands(dtype, np.random.default_rng(0))

    results = autodiff.jit(lambda *arrays: call.run(tensor, arrays))(*map(tensor.asarray, operands))
    assert_same(interop.to_numpy(results), numpy_results(call, operands))


@recipes()
@settings(max_examples=4)
@given(data=st.data())
def test_values_are_the_same_in_a_producers_namespace(recipe, data):
    """torch on the CPU stands in for a library that owns memory on a GPU."""

    def in_torch(values):
        return storage.on_producer(tensor.asarray(torch.from_numpy(values.copy())))

    call = data.draw(recipe.calls())
    for kind in recipe.kinds:
        operands = call.operands({"i": "int32"}.get(kind, DTYPES_OF_KIND[kind][-1]), np.random.default_rng(0))
        results = call.run(tensor, [in_torch(operand) for operand in operands], in_torch)
        assert all(storage.is_on_producer(result) for result in results)
        assert_same([interop.to_numpy(result) for result in results], numpy_results(call, operands))
