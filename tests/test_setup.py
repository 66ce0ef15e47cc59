"""The guards of setup.py, which runs here with a compiler that does nothing."""

import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from tests.isolation import ROOT

BUILD = """
import runpy, sys, Cython.Build, setuptools.command.build_ext as command
Cython.Build.cythonize = lambda extensions, **options: extensions
command.build_ext.run = lambda self: None
sys.argv[0] = "setup.py"
runpy.run_path("setup.py", run_name="__main__")
"""


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "tensor").mkdir()
    for name in ("setup.py", "tensor/built.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("__init__.py", "compiled.py", "compiled.pxd", "plain.py"):
        (tmp_path / "tensor" / name).touch()
    return tmp_path


def build(checkout, *options, prelude=""):
    command = [sys.executable, "-c", prelude + BUILD, "build_ext", *options]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


@pytest.mark.parametrize(("option", "folder"), [("--inplace", "tensor"), ("--build-lib=lib", "lib/tensor")])
def test_the_extension_of_a_module_that_is_no_longer_compiled_is_removed(checkout, option, folder):
    (checkout / folder).mkdir(parents=True, exist_ok=True)
    wanted, orphan = [checkout / folder / (name + EXTENSION_SUFFIXES[0]) for name in ("compiled", "plain")]
    wanted.touch()
    orphan.touch()
    finished = build(checkout, option)
    assert finished.returncode == 0, finished.stderr
    assert wanted.exists() and not orphan.exists()


def test_the_build_stops_if_the_patch_no_longer_applies(checkout):
    prelude = "from Cython.Compiler.Code import UtilityCode\n"
    prelude += "UtilityCode.load_cached('ListCompAppendAndDecref', 'Optimize.c').impl = ''"
    assert "update or delete patch_cython" in build(checkout, prelude=prelude).stderr
