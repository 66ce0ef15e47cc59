"""A fixture that runs a test with the fast paths, and again with the plain kernels alone."""

import pytest

from tensor.fastpaths import table


@pytest.fixture(params=["fast", "plain"])
def both_ways(request):
    table.register(without=tuple(table.GROUPS) if request.param == "plain" else ())
    yield request.param
    table.register()
