"""What `make dist` built, and the repository itself, each installed into a fresh environment."""

import sys
import zipfile

import pytest

from tests.install.environments import Environment
from tests.isolation import ROOT

PINS = {"torch": ["torch==2.13.0"], "jax": []}  # a newer torch comes with gigabytes of CUDA
# From the newest down, so that the wheel first meets the NumPy that it was built against.
NUMPY_SERIES = [*(["2.6", "2.5"] if sys.version_info >= (3, 12) else []), "2.4", "2.3", "2.2", "2.1"]


@pytest.fixture
def wheel():
    (built,) = (ROOT / "dist").glob("*.whl")
    return built


@pytest.mark.wheel
def test_the_wheel_is_portable_small_and_whole(wheel):
    assert "manylinux" in wheel.name
    assert wheel.stat().st_size < 5_000_000
    packed = set(zipfile.ZipFile(wheel).namelist())
    for package in ("tensor", "autodiff", "interop"):
        files = [file for file in (ROOT / package).rglob("*.*") if file.suffix not in (".so", ".pyc")]
        assert {file.relative_to(ROOT).as_posix() for file in files} <= packed
    assert {name.partition("/")[0] for name in packed if "tensorferry" not in name} == {"tensor", "autodiff", "interop"}


@pytest.mark.wheel
def test_the_wheel_alone_on_each_numpy(wheel, tmp_path):
    environment = Environment(tmp_path)
    environment.install(wheel)
    environment.check_types()
    for series in NUMPY_SERIES:
        environment.install(wheel, f"numpy=={series}.*")
        environment.run_user_program(())
        environment.check_command(())


@pytest.mark.install
@pytest.mark.parametrize("framework", PINS)
def test_the_wheel_with_one_framework(wheel, tmp_path, framework):
    environment = Environment(tmp_path)
    environment.install(f"{wheel}[{framework},testing]", *PINS[framework])
    environment.run_user_program((framework, "testing"))
    environment.check_command((framework,))
    environment.check_types(framework)


@pytest.mark.install
def test_the_last_commit_installs_from_git(tmp_path):
    environment = Environment(tmp_path)
    environment.install(f"git+{ROOT.as_uri()}")
    environment.run_user_program(())
    environment.check_command(())
