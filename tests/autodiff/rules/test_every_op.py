"""Every op's first and second derivatives, in both modes, against finite differences and against torch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import autodiff
import interop
import tensor
from autodiff.rules.table import RULES
from tensor.engine.operators import all_primitives
from tests.tensor.fastpaths.switch import both_ways  # noqa: F401
from tests.tensor.ops.catalogue import RECIPES
from tests.tensor.ops.references import torch_namespace

STEP = 1e-6
CASES = [(recipe, kind) for recipe in RECIPES.values() for kind in "fc" if kind in recipe.kinds]


def test_every_primitive_has_a_rule_or_is_declared_to_have_none():
    assert [name for name, primitive in all_primitives().items() if primitive not in RULES] == []


def loss_of(call, xp):
    """A real number that weighs each element of each result differently, and is not linear in it."""

    def loss(*operands):
        rng = np.random.default_rng(1)
        total = sum(xp.real(xp.sum(operand)) for operand in operands) * 0
        for result in call.run(xp, operands):
            if xp.isdtype(result.dtype, ("real floating", "complex floating")):
                weights = xp.asarray(rng.normal(size=(2, *result.shape)) + 1j * rng.normal(size=(2, *result.shape)))
                total = total + xp.real(xp.sum(weights[0] * result + weights[1] * result * result))
        return total

    return loss


def inner(first, second):
    return sum(np.vdot(one, other).real for one, other in zip(first, second, strict=True))


def central_difference(function, operands, directions):
    ahead, behind = (
        interop.to_numpy(
            function(*[tensor.asarray(x + step * along) for x, along in zip(operands, directions, strict=True)])
        )
        for step in (STEP, -STEP)
    )
    return [(one - other) / (2 * STEP) for one, other in zip(ahead, behind, strict=True)]


def torch_derivatives(call, operands, directions):
    """The gradient, and the product of the Hessian with `directions`."""
    leaves = [torch.tensor(operand, requires_grad=True) for operand in operands]
    gradients = torch.autograd.grad(loss_of(call, torch_namespace)(*leaves), leaves, create_graph=True)
    slope = sum((g.conj() * torch.tensor(along)).real.sum() for g, along in zip(gradients, directions, strict=True))
    products = torch.autograd.grad(slope + sum(leaf.real.sum() for leaf in leaves) * 0, leaves)
    return interop.to_numpy((gradients, products))


def assert_close(results, expected, tolerance):
    results = interop.to_numpy(results)
    for result, wanted in zip(results, expected, strict=True):
        atol = tolerance * np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=atol, equal_nan=False, strict=True)


@pytest.mark.base_only  # the rules are made of ops, whose values every set checks
@pytest.mark.usefixtures("both_ways")
@pytest.mark.parametrize(("recipe", "kind"), CASES, ids=[f"{recipe.name}-{kind}" for recipe, kind in CASES])
@settings(max_examples=6)
@given(data=st.data())
def test_derivatives(recipe, kind, data):
    call = data.draw(recipe.calls())
    rng = np.random.default_rng(0)
    operands = call.operands("float64" if kind == "f" else "complex128", rng)
    directions, others = (
        [np.asarray(rng.normal(size=x.shape) + (kind == "c" and 1j * rng.normal(size=x.shape))) for x in operands]
        for _ in range(2)
    )
    primals, everything = [tensor.asarray(operand) for operand in operands], tuple(range(len(operands)))
    loss = loss_of(call, tensor)
    gradient = autodiff.grad(loss, everything)

    def slope(*point):
        return autodiff.jvp(loss, point, directions)[1]

    def slope_by_reverse_mode(*point):
        return sum(
            tensor.real(tensor.sum(g * along.conj())) for g, along in zip(gradient(*point), directions, strict=True)
        )

    gradients = interop.to_numpy(gradient(*primals))
    assert_close([slope(*primals)], [np.float64(inner(gradients, directions))], 1e-9)
    assert_close([slope(*primals)], central_difference(lambda *point: [loss(*point)], operands, directions), 1e-5)

    products = interop.to_numpy(autodiff.grad(slope_by_reverse_mode, everything)(*primals))
    assert_close(products, central_difference(gradient, operands, directions), 1e-5)
    assert_close(autodiff.jvp(gradient, primals, directions)[1], products, 1e-9)
    assert_close(autodiff.grad(slope, everything)(*primals), products, 1e-9)
    assert_close([autodiff.jvp(slope, primals, others)[1]], [np.float64(inner(products, others))], 1e-9)

    if kind not in recipe.torch_lacks and all(operand.size for operand in operands):
        torch_gradients, torch_products = torch_derivatives(call, operands, directions)
        assert_close(gradients, torch_gradients, 1e-9)
        assert_close(products, torch_products, 1e-9)
