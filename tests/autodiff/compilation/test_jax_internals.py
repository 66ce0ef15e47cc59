"""JAX's internals serve on the supported versions, and nothing but speed depends on them."""

import numpy as np
import pytest

import autodiff
from autodiff.compilation import jax_internals
from autodiff.compilation.floats import lift_floats


def test_the_self_check_passes():
    assert jax_internals.work()


@pytest.mark.parametrize("name", ["on_calling_thread", "weakly_typed", "without_float_literals", "OuterScalar"])
def test_results_are_right_when_an_internal_is_broken(name, monkeypatch):
    monkeypatch.setattr(jax_internals, name, None)
    monkeypatch.setattr(jax_internals, "work", jax_internals.work.__wrapped__)
    assert not jax_internals.work()
    assert lift_floats(pytest.fail, [1.0]) is None

    settings = {}
    scaled = autodiff.jit(lambda x: x * settings["scale"])
    for settings["scale"] in (1.0, 2.0, 3.0, 4.0):  # the last two would share an executable
        assert scaled(np.ones(2)).tolist() == [settings["scale"]] * 2
