"""With some extras absent, what is installed works, and what is not names its extra."""

import pytest

from tests.install.environments import Environment


@pytest.mark.base_only
@pytest.mark.parametrize("extras", [("torch", "testing"), ("jax",), ()], ids=["torch", "jax", "numpy"])
def test_one_framework_alone(tmp_path, extras):
    environment = Environment(tmp_path)
    environment.borrow_packages(extras)
    environment.run_user_program(extras)
    environment.check_command(extras, environment.python, "-m", "interop")


@pytest.mark.wheel
def test_the_types_that_a_user_sees(tmp_path):
    """On the base set, `make lint` checks the same scripts against the source."""
    environment = Environment(tmp_path)
    environment.borrow_packages(("torch", "jax", "testing"))
    environment.check_types("torch", "jax", "both")
