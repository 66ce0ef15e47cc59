import pytest

from tests.isolation import run_python


@pytest.mark.base_only
def test_a_short_soak_has_right_values_and_flat_memory():
    finished = run_python("-m", "tests.proof.soak", "50000")
    assert finished.returncode == 0, finished.stdout + finished.stderr
