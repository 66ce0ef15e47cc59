import pytest

import interop
from tensor.exchange.frameworks.registry import framework_named


@pytest.fixture(params=["numpy", "torch", "jax", "tensor"])
def target(request):
    return request.param


@pytest.fixture
def convert(target):
    return getattr(interop, f"to_{target}")


@pytest.fixture(params=["internals", "public calls"])
def either_branch(request):
    """Runs a test with the frameworks' private entry points, and again without them."""
    frameworks = [framework_named("torch"), framework_named("jax")]
    assert all(framework.uses_internals for framework in frameworks), "a self-check failed on a supported version"
    for framework in frameworks:
        framework.uses_internals = request.param == "internals"
    yield request.param
    for framework in frameworks:
        framework.uses_internals = True
